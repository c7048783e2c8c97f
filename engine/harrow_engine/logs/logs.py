"""Where logs are, and what each batch adds to them."""

import errno
import glob
import json
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from harrow_engine.logs.attempt_log import HELD_BYTES, TAIL_BYTES, AttemptLog
from harrow_engine.logs.backlog import NO_ANSWER, Backlog, Writing
from harrow_engine.logs.condition import Condition, Level, assess
from harrow_engine.logs.losses import Losses
from harrow_engine.logs.volume import NoRoom, Room, Volume
from harrow_engine.state.job import Attempt

REFUSAL_SECONDS = 60  # how long the farm is warned after a write was refused

# As opposed to trouble with one file.
_VOLUME_TROUBLE = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ESTALE, errno.EIO, errno.EACCES
_CODE = re.compile("%([ujt])")


def fill_template(template: str, owner: object, jid: object, tid: object) -> str:
    return _CODE.sub(lambda code: str({"u": owner, "j": jid, "t": tid}[code[1]]), template)


class Logs:
    def __init__(self, data: Path, template: str) -> None:
        self._folder, self._template = str(data), template
        self.volume = Volume(data / os.path.dirname(_CODE.split(template)[0]), data)
        self.condition = Condition(Level.FINE, "", Room())  # `watch_logs` keeps it up to date
        self.pending: dict[Attempt, Writing] = {}
        self.dropped_bytes = 0
        self.confirm_lead: Callable[[], None] = lambda: None  # the writer's, since the database cannot fence a file
        self._losses = Losses()
        self.losses = self._losses.to_record  # for the engine to put on each job's record
        self._running: dict[Attempt, AttemptLog] = {}
        self._backlog = Backlog(self._write, self._losses.note)
        # The thread that writes changes these.
        self._holding: dict[Attempt, AttemptLog] = {}
        self._tail_bytes = TAIL_BYTES
        self._refusal = "", 0.0  # and until when it counts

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

    def add(self, attempt: Attempt, offset: int, data: bytes) -> None:
        self._writing(attempt).pieces.append((offset, data))

    def end(self, attempt: Attempt) -> None:
        """A silent success leaves no file."""
        if attempt.outcome == "succeeded" and not attempt.output_size and attempt not in self._running:
            return
        writing = self._writing(attempt)
        writing.footer = _footer(attempt)
        if attempt.output_size:  # so that the log says if its last bytes are missing
            writing.pieces.append((attempt.output_size, b""))
        del self._running[attempt]

    def retry(self) -> None:
        """Have the next batch try again with what is held, since an attempt may print nothing more for hours."""
        for attempt in list(self._holding):
            if attempt in self._running:
                self._writing(attempt)

    def sum_up_losses(self) -> None:
        self._losses.sum_up()

    @property
    def refusal(self) -> str:
        """Why the volume lately refused a write although it seemed fit for one."""
        why, until = self._refusal
        if self._backlog.stalled:
            return NO_ANSWER
        return why if time.monotonic() < until else ""

    def _writing(self, attempt: Attempt) -> Writing:
        if not (writing := self.pending.get(attempt)):
            if not (log := self._running.get(attempt)):
                job = attempt.job
                name = f"attempt {attempt.number} of J{job.jid}/T{attempt.tid}"
                path = self.path(job.owner, job.jid, attempt.tid)
                log = self._running[attempt] = AttemptLog(
                    path, _header(attempt), name, attempt.adopted, self.confirm_lead
                )
            writing = self.pending[attempt] = Writing(log)
        return writing

    def write(self, writings: dict[Attempt, Writing]) -> None:
        """For the writer's thread. It empties `writings`, and notes in `losses` what it could not store."""
        if not writings:
            return
        if self.volume.holds_store and self._backlog.is_empty:  # if it hangs, nothing can be committed anyway
            self._write(writings)
        else:
            self._backlog.write(writings)

    def _write(self, writings: dict[Attempt, Writing]) -> None:
        room = self.volume.measure()
        for attempt in list(writings):
            writing = writings.pop(attempt)
            log = writing.log
            for offset, data in writing.pieces:
                if offset > log.received and log.held:  # what came before a gap cannot be held across it
                    self._store(attempt, log, room)
                log.add(offset, data)
            self._store(attempt, log, room, writing.footer)
            if log.held and not writing.footer:
                self._holding[attempt] = log
                self._share_memory()
            else:
                self._holding.pop(attempt, None)
            self._trim(attempt, log, 0 if writing.footer else self._tail_bytes)
        if len(self._holding) * TAIL_BYTES <= HELD_BYTES:
            self._tail_bytes = TAIL_BYTES

    def _store(self, attempt: Attempt, log: AttemptLog, room: Room, footer: bytes = b"") -> None:
        try:
            if footer:
                log.close(room, footer, failed=attempt.outcome != "succeeded")
            else:
                log.store(room, self._tail_bytes)
        except OSError as error:
            log.why = error.strerror or str(error)
            log.incomplete |= bool(footer)
            unforeseen = error.errno in _VOLUME_TROUBLE and not isinstance(error, NoRoom) and not room.error
            if unforeseen and assess(self.volume.measure(), "", was_warned=False).level < Level.LOSING:
                self._refusal = log.why, time.monotonic() + REFUSAL_SECONDS

    def _share_memory(self) -> None:
        while len(self._holding) * self._tail_bytes > HELD_BYTES:
            self._tail_bytes //= 2
            for attempt, log in self._holding.items():
                self._trim(attempt, log, self._tail_bytes)

    def _trim(self, attempt: Attempt, log: AttemptLog, keep: int) -> None:
        log.keep_last(keep)
        self.dropped_bytes, log.dropped = self.dropped_bytes + log.dropped, 0
        if log.incomplete and not log.reported:
            log.reported = True
            self._losses.note(attempt, log.why)


def _header(attempt: Attempt) -> bytes:
    job, earlier = attempt.job, 0
    origin = job.spec.spooled and job.spec.spooled.attributes.get("spoolhost")
    who = f"{job.owner}@{origin or 'harrow'} on {attempt.blade.name}"
    with suppress(Exception):  # the job may have no usable task graph
        # Attempts are numbered across a task's commands, and each earlier command has taken one.
        earlier = attempt.command.cid - job.commands(attempt.tid)[0].cid
    what = f"/J{job.jid}/T{attempt.tid}/C{attempt.command.cid}.{max(1, attempt.number - earlier)}"
    return f"====[{_local(int(attempt.started))} {what}/{who} ]====\n\n".encode(errors="replace")


def _footer(attempt: Attempt) -> bytes:
    when, code, footer = _local(int(attempt.ended or 0)), "none" if attempt.code is None else attempt.code, "\n"
    if attempt.outcome != "succeeded":
        argv = attempt.command.argv
        with suppress(Exception):  # the job may have no usable task graph
            argv = attempt.job.quoted_argv(attempt.tid, attempt.command)
        reason = attempt.reason.replace("\n", " ")
        footer += f"[{when} {reason}, rc={code} {json.dumps(argv, ensure_ascii=False)}]\n"
    return f"{footer}====[{when} process complete, exit code: {code}]====\n".encode(errors="replace")


@lru_cache(maxsize=1024)  # thousands of tasks can fail in one second
def _local(seconds: int) -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(seconds))
