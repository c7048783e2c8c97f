"""What `apply`, `submit` and `run` are given: manifests, Tractor scripts, or a command."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import click

from harrow.building import new_job
from harrow.errors import HarrowError, Invalid
from harrow.frames import parse_frames
from harrow.manifests import read_documents
from harrow.resources import Job, Resource, parse_resource
from harrow_cli.output import note

_SCRIPT = re.compile(rb"\A(\xef\xbb\xbf)?\s*(##AlfredToDo|(#[^\n]*\n\s*)*+Job\s+[-\\])")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(frames?|frame_(?:start|end|step))(?::0?([0-9]{1,2})d?)?\}", re.IGNORECASE)


@dataclass
class Document:
    place: str  # for errors: the file and, if it has several, which document
    resource: Resource


@dataclass
class Script:
    place: str
    content: bytes
    name: str = ""
    changes: dict[str, Any] = field(default_factory=dict)  # to the job's spec


@contextmanager
def named(place: str) -> Iterator[None]:
    """Put the place in front of any refusal."""
    try:
        yield
    except HarrowError as error:
        if place and error.status in (403, 409, 413, 422):
            raise type(error)(f"{place}: {error}") from None
        raise


def read_files(files: Sequence[str]) -> list[Document | Script]:
    """`-` is standard input. Every document is checked, so that nothing is sent if one is bad."""
    found: list[Document | Script] = []
    for file in files:
        try:
            with click.open_file(file, "rb") as stream:
                content = stream.read()
        except OSError as error:
            raise Invalid(f"cannot read {file}: {error.strerror}") from None
        source = "standard input" if file == "-" else file
        if file.lower().endswith(".alf") or _SCRIPT.match(content):
            found.append(Script(source, content))
            continue
        if not (manifests := read_documents(content, source)):
            raise Invalid(f"{source}: it holds no manifest")
        for number, manifest in enumerate(manifests, 1):
            place = f"{source}, document {number}" if len(manifests) > 1 else source
            with named(place):
                found.append(Document(place, parse_resource(manifest)))
    return found


def in_order(documents: Sequence[Document]) -> list[Document]:
    """As written, except that tiers, pools, branches and limits come first, and a job after those that it waits for."""
    jobs = [(it, it.resource) for it in documents if isinstance(it.resource, Job)]
    numbers = {job.name: number for number, (_, job) in enumerate(jobs)}
    awaited = {
        number: [numbers[name] for name in job.spec.after_jobs if numbers.get(name, number) != number]
        for number, (_, job) in enumerate(jobs)
    }
    graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(awaited, ()))
    for number, others in awaited.items():
        graph.add(number, *others)
    try:
        ordered = [jobs[number][0] for number in graph.static_order()]
    except CycleError as error:
        cycle = [jobs[number] for number in error.args[1][::-1]]
        names = " waits for ".join(job.name for _, job in cycle)
        raise Invalid(f"{cycle[0][0].place}: spec.afterJobs: a cycle: {names}") from None
    return [it for it in documents if not isinstance(it.resource, Job)] + ordered


def job_for_command(command: Sequence[str], frames: str | None, chunk: int | None) -> Document:
    """A shell would run `$(FRAME)`, so here it is spelled `{frame}`."""
    argv = [_PLACEHOLDER.sub(lambda it: f"$({it[1].upper()}{f':{it[2]}' if it[2] else ''})", word) for word in command]
    step: dict[str, Any] = {"name": "main", "command": argv, "frames": frames, "chunk": chunk}
    try:
        job = Job.parse(new_job(Path(command[0]).name, {"steps": [step], "workingDir": os.getcwd()}))
    except Invalid as error:
        message = re.sub(r"\$\((FRAME\w*)\)", lambda it: f"{{{it[1].lower()}}}", str(error))
        message = re.sub(r"spec\.steps\[0\]\.(?=frames|chunk)", "--", message).replace("spec.steps[0].", "")
        raise Invalid(message.replace("the step has no frames", "there is no --frames")) from None
    if frames and (count := sum(map(len, parse_frames(frames)))) > 1 and "FRAME" not in " ".join(argv):
        note(
            f"Warning: the command is the same for all {count:,} frames. "
            "Put {frame} or {frame:4} in it, unless it reads FRAME from its environment."
        )
    return Document("", job)
