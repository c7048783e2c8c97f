"""One command from start to end, in a worker's thread: launch it, follow it, and leave no process of it behind."""

import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from harrow_blade import memory
from harrow_blade.attempt import TIMED_OUT, WENT_SILENT, Attempt
from harrow_blade.command import Command, LaunchError
from harrow_blade.family import Family, send
from harrow_blade.messages import Cause
from harrow_blade.settings import Settings
from harrow_blade.spawn import Spawner

TICK_SECONDS = 0.2  # how often a worker looks at limits, stop orders and progress
READ_BYTES = 2**16
UNKILLABLE_SECONDS = 30  # after SIGKILL a process runs no more of its own code, so its slot need not wait for ever

# Each signal, and how long the processes get to act on it.
Steps = tuple[tuple[int, float], ...]
_STOP: Steps = ((signal.SIGTERM, 4), (signal.SIGKILL, UNKILLABLE_SECONDS))
_INTERRUPT: Steps = ((signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGKILL, UNKILLABLE_SECONDS))
_TIDY: Steps = ((0, 0.2), (signal.SIGTERM, 2), (signal.SIGKILL, UNKILLABLE_SECONDS))  # a `tee` may still be writing


class Execution:
    def __init__(
        self, attempt: Attempt, command: Command, settings: Settings, family: Family, oom: memory.OomCounter
    ) -> None:
        self._attempt, self._command, self._settings, self._family, self._oom = attempt, command, settings, family, oom
        self._poller = select.poll()
        self._open: list[int] = []
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._unwritten = command.stdin
        self._pid = self._sampled_peak = self._ticks = 0
        self._exit_fd = self._stdin_fd = -1
        self._code: int | None = None
        self._usage: resource.struct_rusage | None = None
        self._heard_at = 0.0  # when it last printed

    def run(self, spawner: Spawner, worker: int) -> None:
        attempt, command = self._attempt, self._command
        kills_before = self._oom.read()
        try:
            self._launch(spawner, worker)
            cause = self._follow()
            if self._code is None:
                self._end(_INTERRUPT if command.interrupt_first else _STOP)
            else:
                self._end(_TIDY)
            self._drain()
        except Exception:
            attempt.kill()
            raise
        finally:
            self._family.groups[worker] = attempt.group = 0
            for fd in self._open:
                os.close(fd)
        attempt.percent = command.reader.percent
        code, cause, message = self._judge(cause, kills_before)
        if command.matched_line:
            message = f"{message}. {command.matched_line}" if message else command.matched_line
        if usage := self._usage:
            peak = memory.true_peak(usage, self._sampled_peak)
            attempt.finish(code, cause, message, usage.ru_utime + usage.ru_stime, peak)
        else:
            attempt.finish(code, cause, message)
            os.waitpid(self._pid, 0)

    def _launch(self, spawner: Spawner, worker: int) -> None:
        command = self._command
        try:
            stdin = self._input_pipe() if command.stdin else None
            stderr = self._output_pipe(command.on_output)
            stdout = self._output_pipe(command.on_stdout) if command.separate_stdout else stderr
            self._pid = spawner.spawn(command, stdin, stdout, stderr)
        except OSError as error:
            raise LaunchError(f"Cannot start {command.argv[0]!r}: {error.strerror}") from None
        self._family.groups[worker] = self._attempt.group = self._pid
        self._attempt.launched = True
        if self._attempt.result:  # the launch hung for so long that the attempt was ended without it
            self._attempt.kill()
        if self._settings.in_pod:
            memory.prefer_as_victim(self._pid)
        if sys.platform == "linux":
            with suppress(OSError, AttributeError):  # before Linux 5.3
                self._exit_fd = os.pidfd_open(self._pid)
                self._open.append(self._exit_fd)
                self._poller.register(self._exit_fd, select.POLLIN)
        # With a pidfd the write ends stay open here, which spares the thread one waking. Without, the end of the
        # output is the hint that the command has ended.
        if self._exit_fd < 0:
            for fd in {stdout, stderr}:
                self._close(fd)

    def _output_pipe(self, consume: Callable[[bytes], None]) -> int:
        reader, writer = os.pipe()
        self._open += reader, writer
        self._readers[reader] = consume
        self._poller.register(reader, select.POLLIN)
        return writer

    def _input_pipe(self) -> int:
        reader, self._stdin_fd = os.pipe()
        self._open += reader, self._stdin_fd
        os.set_blocking(self._stdin_fd, False)
        self._poller.register(self._stdin_fd, select.POLLOUT)
        return reader

    def _close(self, fd: int) -> None:
        self._open.remove(fd)
        os.close(fd)

    def _follow(self) -> Cause | None:
        """Until the command ends, or must be ended. Returns why it must."""
        attempt, run = self._attempt, self._attempt.run
        began = self._heard_at = time.monotonic()
        tick_at = began + TICK_SECONDS
        while True:
            hinted = self._exit_fd < 0 and not self._readers
            self._pump(min((time.monotonic() - self._heard_at) / 2, TICK_SECONDS) if hinted else TICK_SECONDS)
            if self._code is not None:
                return None
            now = time.monotonic()
            if attempt.stopping:
                return "stopped"
            if now < tick_at:
                continue
            tick_at = now + TICK_SECONDS / 2
            self._tick()
            if now - began > (run.get("max_seconds") or float("inf")):
                return "timeout"
            if now - self._heard_at > (run.get("max_silence_seconds") or float("inf")):
                return "silence"
            if now > self._command.kill_at:
                return None

    def _tick(self) -> None:
        attempt = self._attempt
        if attempt.percent != self._command.reader.percent:
            attempt.percent = self._command.reader.percent
            attempt.announce()
        if self._ticks < 5 or self._ticks % 25 == 0:
            self._sampled_peak = max(self._sampled_peak, memory.sample_peak(self._pid))
        self._ticks += 1

    def _pump(self, seconds: float) -> bool:
        """Wait that long at most, and deal with what happens. Returns whether anything did."""
        if due := self._attempt.announce_at:
            if (left := due - time.monotonic()) > 0:
                seconds = min(seconds, left)
            else:
                self._attempt.announce()
        events = self._poller.poll(seconds * 1000)
        self._attempt.stuck_seconds = 0
        for fd, _ in events:
            if consume := self._readers.get(fd):
                if data := os.read(fd, READ_BYTES):
                    consume(data)
                    self._heard_at = time.monotonic()
                else:
                    self._poller.unregister(fd)
                    self._readers.pop(fd)(b"")
            elif fd == self._exit_fd:
                self._poller.unregister(fd)
                self._reap()
            else:
                self._unwritten = self._unwritten[os.write(fd, self._unwritten) :]
                if not self._unwritten:
                    self._poller.unregister(fd)
                    self._close(fd)
        if self._exit_fd < 0 and self._code is None:
            self._reap()
        return bool(events)

    def _reap(self) -> None:
        pid, status, usage = os.wait4(self._pid, 0 if self._exit_fd >= 0 else os.WNOHANG)
        if pid:
            self._code, self._usage = os.waitstatus_to_exitcode(status), usage

    def _survivors(self) -> list[int]:
        found = self._family.survivors(self._pid, self._attempt.mark)
        if self._code is None and -self._pid not in found:  # it moved to another group
            found.append(self._pid)
        return found

    def _end(self, steps: Steps) -> None:
        for number, seconds in steps:
            deadline, signalled = time.monotonic() + seconds, set()
            while survivors := self._survivors():
                if time.monotonic() > deadline:
                    break
                for target in survivors:
                    if target not in signalled or number == signal.SIGKILL:
                        signalled.add(target)
                        send(target, number)
                self._pump(0.01)
            else:
                return
        self._attempt.note(f"A process is still there {UNKILLABLE_SECONDS} s after SIGKILL; is a mount dead?")

    def _drain(self) -> None:
        for _ in range(32):  # more than a pipe holds; a writer that escaped must not hold the slot
            if not self._pump(0):
                break
        for consume in self._readers.values():
            consume(b"")

    def _judge(self, cause: Cause | None, kills_before: bytes) -> tuple[int, Cause | None, str]:
        run = self._attempt.run
        code = -signal.SIGKILL if self._code is None else self._code
        if cause == "timeout":
            return TIMED_OUT, cause, f"It ran past its limit of {run['max_seconds']:g} s"
        if cause == "silence":
            return WENT_SILENT, cause, f"It printed nothing for {run['max_silence_seconds']:g} s"
        if cause:
            return int(code), cause, ""
        # A script whose child was killed may exit with any code, but in a pod that it has to itself the kill is its.
        killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
        alone_in_pod = self._settings.in_pod and run["slots"] >= self._settings.slots
        if code and (killed or alone_in_pod) and self._oom.claim(kills_before):
            return int(code), "memory", "The kernel killed it for lack of memory"
        return self._command.conclude(int(code))
