"""Following jobs to their end: with bars on a terminal, and with a line now and then elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

from harrow.client import Client, has_ended
from harrow.errors import HarrowError
from harrow.quantities import counted
from harrow_cli.output import clean, note, write_log
from harrow_cli.selection import label
from harrow_cli.views import trouble

if TYPE_CHECKING:
    from harrow.replies import Manifest

    Show = Callable[[Manifest], None]

LOOK_SECONDS = 0.3
LINE_SECONDS = 5
SHOWN_FAILURES = 3
SHOWN_LINES = 20
TAIL_BYTES = 2**20


def follow(
    client: Client, jids: Sequence[int], timeout: float | None = None, go_on: Callable[[], bool] = lambda: True
) -> list[Manifest]:
    """The jobs once all have ended, or as they are when `go_on` says to stop."""
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    jobs: dict[int, Manifest] = {}
    unfinished = list(jids)

    def look(jid: int) -> Manifest:
        wait = LOOK_SECONDS if jid == unfinished[0] and jid in jobs else 0
        return client.patiently(lambda: client.job(jid, wait=wait), deadline)

    with _bars() if sys.stderr.isatty() else _lines() as show:
        while unfinished and (not jobs or go_on()):
            if jobs and time.monotonic() > deadline:
                first = jobs[unfinished[0]]
                raise HarrowError(
                    f"{label(first)} is still {first['status']['phase']} after {timeout:g} s, and goes on"
                )
            for jid in unfinished:
                jobs[jid] = look(jid)
                show(jobs[jid])
            unfinished = [jid for jid in unfinished if not has_ended(jobs[jid])]
    return list(jobs.values())


def _activity(job: Manifest) -> str:
    tasks = job["status"]["tasks"]
    parts = [f"{tasks[state]:,} {word}" for state, word in (("active", "running"), ("error", "failed")) if tasks[state]]
    if not tasks["active"] and not has_ended(job) and (cause := trouble(job)):
        parts.append(cause)
    return ", ".join(parts)


@contextmanager
def _lines() -> Iterator[Show]:
    began = time.monotonic()
    last: dict[int, tuple[float, str]] = {}

    def show(job: Manifest) -> None:
        done = "{done:,} of {total:,} done".format_map(job["status"]["tasks"])
        line = f"{label(job)}: {', '.join(filter(None, [done, _activity(job)]))}"
        when, before = last.get(job["status"]["jid"], (began - LINE_SECONDS + 2, ""))
        if line != before and time.monotonic() - when > LINE_SECONDS and not has_ended(job):
            last[job["status"]["jid"]] = time.monotonic(), line
            note(line)

    yield show


@contextmanager
def _bars() -> Iterator[Show]:
    from rich import progress
    from rich.console import Console

    bars: dict[int, progress.TaskID] = {}
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(30),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[activity]}", markup=False),
        console=Console(stderr=True, emoji=False),
        refresh_per_second=4,
    ) as display:

        def show(job: Manifest) -> None:
            jid, tasks = job["status"]["jid"], job["status"]["tasks"]
            if jid not in bars:
                bars[jid] = display.add_task(clean(label(job)), activity="")
            display.update(bars[jid], total=tasks["total"], completed=tasks["done"], activity=clean(_activity(job)))

        yield show


def report(client: Client, job: Manifest) -> bool:
    """Say how it ended, with the end of the first failed tasks' logs. Returns whether it succeeded."""
    jid, phase, tasks = job["status"]["jid"], job["status"]["phase"], job["status"]["tasks"]
    for task in islice(client.tasks(jid, state="error", page=SHOWN_FAILURES), min(tasks["error"], SHOWN_FAILURES)):
        note("")
        note(f"Task {task['tid']} ({task['title']}) failed: {task['reason']}")
        tail = b"".join(client.log(jid, task["tid"], last_bytes=TAIL_BYTES))
        write_log(last_lines(tail, SHOWN_LINES)[-8000:] + b"\n", err=True)
    if phase == "Succeeded":
        note(f"{label(job)} succeeded: {counted(tasks['total'], 'task')} done")
    elif phase == "Failed":
        blocked = f", {tasks['blocked']:,} could not start" if tasks["blocked"] else ""
        note(f"{label(job)} failed: {trouble(job)}, {tasks['done']:,} done{blocked}")
    return bool(phase == "Succeeded")


def wait_and_report(client: Client, jids: Sequence[int], timeout: float | None) -> None:
    failed = [job["status"]["jid"] for job in follow(client, jids, timeout) if not report(client, job)]
    if failed:
        note(f"Next: `harrow get errors {failed[0]}`, `harrow logs {failed[0]} TID`, then `harrow retry {failed[0]}`.")
        sys.exit(1)


def last_lines(text: bytes, count: int) -> bytes:
    return b"\n".join(text.split(b"\n")[-count - text.endswith(b"\n") :])
