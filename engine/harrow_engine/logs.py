"""Task logs: one file for each task, to which every attempt appends, in Tractor's layout.

Output is written at its offset within the attempt, so what a blade sends twice is stored once.
"""

import glob
import json
import logging
import mmap
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harrow_engine.state.job import Attempt

log = logging.getLogger(__name__)

_CODE = re.compile("%([ujt])")


@dataclass(slots=True)
class Writing:
    """What one batch adds to one attempt's log."""

    path: str
    header: bytes
    pieces: list[tuple[int | None, bytes]] = field(default_factory=list)  # with offsets; None is the end
    last: bool = False


def fill_template(template: str, owner: object, jid: object, tid: object) -> str:
    return _CODE.sub(lambda code: str({"u": owner, "j": jid, "t": tid}[code[1]]), template)


class Logs:
    def __init__(self, data: Path, template: str) -> None:
        self._folder, self._template = str(data), template
        self._opened = time.time()
        self.pending: dict[Attempt, Writing] = {}
        self._starts: dict[Attempt, int] = {}  # where each attempt's output begins; the writer's thread owns this

    def path(self, owner: str, jid: int, tid: int) -> str:
        return os.path.join(self._folder, fill_template(self._template, owner, jid, tid))

    def highest_jid(self) -> int:
        """Among the logs on disk, so that a new store reuses no number whose logs are still there."""
        head, _, tail = self._template.partition("%j")
        stem = head + "%j" + tail.split("/")[0]
        shape = re.compile(fill_template(re.escape(stem), ".*", "([0-9]{1,16})", "[0-9]+"))
        found = glob.iglob(fill_template(glob.escape(stem), "*", "*", "*"), root_dir=self._folder, include_hidden=True)
        return max((int(match[1]) for match in map(shape.fullmatch, found) if match), default=0)

    def remove(self, owner: str, jid: int, tids: Iterable[int]) -> None:
        """Only the files of these tasks, and then any folder that was the job's alone."""
        for path in (self.path(owner, jid, tid) for tid in tids):
            with suppress(FileNotFoundError):
                os.remove(path)
            if "%j" in os.path.dirname(self._template):
                with suppress(OSError):
                    os.rmdir(os.path.dirname(path))

    def add(self, attempt: Attempt, offset: int | None, data: bytes) -> None:
        if attempt not in self.pending:
            job = attempt.job
            origin = job.spec.spooled and job.spec.spooled.attributes.get("spoolhost")
            who = f"{job.owner}@{origin or 'harrow'} on {attempt.blade.name}"
            what = f"/J{job.jid}/T{attempt.tid}/C{attempt.command.cid}.{attempt.number}"
            header = f"====[{_local(attempt.started)} {what}/{who} ]====\n\n"
            self.pending[attempt] = Writing(self.path(job.owner, job.jid, attempt.tid), header.encode())
        self.pending[attempt].pieces.append((offset, data))

    def end(self, attempt: Attempt) -> None:
        """A silent success leaves no file."""
        succeeded = attempt.outcome == "succeeded"
        if succeeded and not attempt.output_size:
            return
        when, code, footer = _local(attempt.ended or 0), "none" if attempt.code is None else attempt.code, "\n"
        if not succeeded:
            argv = json.dumps(attempt.job.launch(attempt.tid, attempt.command)[0], ensure_ascii=False)
            footer += f"[{when} {attempt.reason}, rc={code} {argv}]\n"
        self.add(
            attempt, attempt.output_size, f"{footer}====[{when} process complete, exit code: {code}]====\n".encode()
        )
        self.pending[attempt].last = True

    def write(self, writings: dict[Attempt, Writing]) -> None:
        """For the writer's thread. A log that cannot be written holds up no render."""
        for attempt, writing in writings.items():
            try:
                self._write(attempt, writing)
            except OSError as error:
                log.error("cannot write %s: %s", writing.path, error)
            if writing.last:
                self._starts.pop(attempt, None)

    def _write(self, attempt: Attempt, writing: Writing) -> None:
        if attempt not in self._starts and not os.path.isdir(folder := os.path.dirname(writing.path)):
            os.makedirs(folder, exist_ok=True)
        file = os.open(writing.path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            if attempt not in self._starts:
                self._starts[attempt] = self._begin(file, writing.header, resumed=attempt.started < self._opened)
            for offset, data in writing.pieces:
                os.pwrite(file, data, os.fstat(file).st_size if offset is None else self._starts[attempt] + offset)
        finally:
            os.close(file)

    def _begin(self, file: int, header: bytes, resumed: bool) -> int:
        size = os.fstat(file).st_size
        if resumed and size:
            with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as content:
                # Without the time, which reads differently if the server's time zone has changed.
                unique = header[header.index(b" /J") :]
                if (found := content.rfind(unique)) >= 0:
                    return found + len(unique)
        return size + os.pwrite(file, (b"\n" if size else b"") + header, size)


def _local(seconds: float) -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(seconds))
