"""Which tasks of a job a command means: by their tids, or by step and frames."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import click

from harrow.errors import Invalid
from harrow.frames import Chunks, parse_frames

MAX_TIDS = 400_000  # what fits in one request


def parse_tids(words: Sequence[str]) -> list[int]:
    """Such as `3 7,9 20-40`."""
    tids: list[int] = []
    for item in " ".join(words).replace(",", " ").split() or [""]:
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", item)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise click.UsageError(f"cannot read {item!r} as tasks; write 3 7 20-40. Several jobs are written 7,8")
        if len(tids) + len(span) > MAX_TIDS:
            raise click.UsageError(f"name at most {MAX_TIDS:,} tasks at once")
        tids += span
    return tids


def tids_of(job: dict[str, Any], step: str | None, frames: str | None) -> list[int]:
    """The tasks of a step, or those that hold some frames, or both."""
    steps = job["spec"].get("steps", [])
    if step is not None and step not in (names := [it["name"] for it in steps]):
        raise Invalid(f"it has no step {step}; it has {', '.join(names[:20]) or 'only tasks'}")
    tids: dict[int, None] = {}
    first = 1
    for each in steps:
        chunks = Chunks(each["frames"], each.get("chunk", 1)) if "frames" in each else None
        count = len(chunks) if chunks else 1
        if step in (None, each["name"]):
            indexes = range(count) if frames is None else _holding(chunks, frames) if chunks else ()
            tids.update(dict.fromkeys(first + index for index in indexes))
        first += count
    if not tids:
        raise Invalid(f"no task has the frames {frames}")
    return list(tids)


def _holding(chunks: Chunks, frames: str) -> Iterator[int]:
    for run in parse_frames(frames):
        spans = [sorted((run[0], run[-1]))] if abs(run.step) == 1 else ([it, it] for it in islice(run, MAX_TIDS))
        for low, high in spans:
            for indexes in chunks.holding(low, high):
                yield from indexes
