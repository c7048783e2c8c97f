"""Task logs: one file for each task, to which every attempt appends, in Tractor's layout.

Output is written at its offset within the attempt, so what a blade sends twice is stored once.
"""

import errno
import glob
import json
import logging
import mmap
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harrow.errors import Unavailable
from harrow_engine.state.job import Attempt

log = logging.getLogger(__name__)

_VOLUME_TROUBLE = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ESTALE  # as opposed to trouble with one file
_CODE = re.compile("%([ujt])")


@dataclass(slots=True)
class Writing:
    """What one batch adds to one attempt's log."""

    path: str
    header: bytes
    pieces: deque[tuple[int | None, bytes]] = field(default_factory=deque)  # with offsets; None is the end
    last: bool = False


def fill_template(template: str, owner: object, jid: object, tid: object) -> str:
    return _CODE.sub(lambda code: str({"u": owner, "j": jid, "t": tid}[code[1]]), template)


class Logs:
    def __init__(self, data: Path, template: str) -> None:
        self._folder, self._template = str(data), template
        self.pending: dict[Attempt, Writing] = {}
        self._starts: dict[Attempt, int] = {}  # where each attempt's output begins; the writer's thread owns this
        self._incomplete: set[Attempt] = set()
        self.losses: deque[tuple[Attempt, str]] = deque()  # for the engine to put on each job's record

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
            # Attempts are numbered across a task's commands, and each earlier command has taken one.
            earlier = attempt.command.cid - job.commands(attempt.tid)[0].cid
            what = f"/J{job.jid}/T{attempt.tid}/C{attempt.command.cid}.{max(1, attempt.number - earlier)}"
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
        """For the writer's thread. What is written leaves `writings`, so that the rest can be tried again.

        A full volume raises Unavailable, and blades keep their output until there is room. Trouble with one file
        holds up nothing, and is noted in `losses`.
        """
        for attempt, writing in list(writings.items()):
            try:
                self._write(attempt, writing)
            except OSError as error:
                if error.errno in _VOLUME_TROUBLE:
                    raise Unavailable(f"the volume of the logs: {error.strerror}") from None
                if attempt not in self._incomplete:
                    self._incomplete.add(attempt)
                    log.error("cannot write %s: %s", writing.path, error)
                    which = f"attempt {attempt.number} of task {attempt.tid}"
                    self.losses.append((attempt, f"the log of {which} is incomplete: {error.strerror}"))
            del writings[attempt]
            if writing.last:
                self._starts.pop(attempt, None)
                self._incomplete.discard(attempt)

    def _write(self, attempt: Attempt, writing: Writing) -> None:
        if attempt not in self._starts and not os.path.isdir(folder := os.path.dirname(writing.path)):
            os.makedirs(folder, exist_ok=True)
        file = os.open(writing.path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            if attempt not in self._starts:
                self._starts[attempt] = self._begin(file, writing.header, resumed=attempt.adopted)
            while writing.pieces:
                offset, data = writing.pieces[0]
                if offset is None:
                    _append(file, data)
                else:
                    _write_at(file, data, self._starts[attempt] + offset)
                writing.pieces.popleft()
        finally:
            os.close(file)

    def _begin(self, file: int, header: bytes, resumed: bool) -> int:
        size = os.fstat(file).st_size
        if resumed and size:
            with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as content:
                # From the seconds on, since the rest of the time reads differently in another time zone.
                unique = header[header.index(b" /J") - 2 :]
                if (found := content.rfind(unique)) >= 0:
                    return found + len(unique)
        return _append(file, (b"\n" if size else b"") + header)


def _write_at(file: int, data: bytes, offset: int) -> None:
    """A disk that fills up takes a part without complaint, and refuses only the next write."""
    written = 0
    while written < len(data):
        written += os.pwrite(file, data[written:], offset + written)


def _append(file: int, data: bytes) -> int:
    """Wholly or not at all. Returns the new size."""
    size = os.fstat(file).st_size
    try:
        _write_at(file, data, size)
    except OSError:
        os.ftruncate(file, size)
        raise
    return size + len(data)


def _local(seconds: float) -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(seconds))
