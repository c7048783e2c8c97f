"""What the blade holds of one attempt until the engine acknowledges it. A worker writes it and the loop reads it."""

import signal
import threading
import time
from collections.abc import Callable

from harrow_blade.family import send
from harrow_blade.messages import Cause, Expansion, FromBlade, Result, Run
from harrow_blade.output import OutputQueue
from harrow_blade.settings import Settings

LAUNCH_FAILED, TIMED_OUT, WENT_SILENT = 20002, 10111, 10112
LOST_TRACK = -223

GATHER_SECONDS, GATHER_BYTES = 0.01, 4096

# How long a worker may be stuck in a file system before the attempt is ended without it.
STUCK_SECONDS = 300
STUCK_SECONDS_WHEN_ENDING = 5


class Attempt:
    def __init__(self, run: Run, settings: Settings, on_news: Callable[["Attempt"], None]) -> None:
        self.run, self.key = run, run["key"]
        self.mark = "{}/{}/{}".format(*self.key)  # in the environment of all its processes
        self.output = OutputQueue(run.get("max_output"), settings.spill_folder)
        self.started_at = time.monotonic()
        self.launched = self.stopping = False
        self.group = 0  # the command's process group, while it has one
        self.stuck_seconds = 0  # the loop counts it up, and a worker that gets on resets it
        self.announce_at = 0.0  # when output that is being gathered must go, if there is any
        self.percent: int | None = None
        self.result: Result | None = None
        self._expansions: list[Expansion] = []
        self._on_news = on_news
        self._finishing = threading.Lock()
        self._announced = self.result_sent = False
        self._percent_sent: int | None = None
        self._expansions_sent = 0

    def announce(self) -> None:
        self.announce_at = 0.0
        if not self._announced:
            self._announced = True
            self._on_news(self)

    def write(self, data: bytes) -> None:
        """A little output waits a moment for more, or for the result, since each frame costs the engine a turn."""
        if data:
            self.output.write(data)
            if len(data) >= GATHER_BYTES:
                self.announce()
            elif not self.announce_at:
                self.announce_at = time.monotonic() + GATHER_SECONDS

    def note(self, text: str) -> None:
        """Put a line of the blade's own in the log."""
        self.output.write_note(text)
        self.announce()

    def expand(self, script: bytes, siblings: bool) -> None:
        number = len(self._expansions)
        if not self.result:
            self._expansions.append(
                {"type": "expansion", "key": self.key, "number": number, "siblings": siblings, "script": script}
            )
            self.announce()

    def finish(
        self, code: int, cause: Cause | None = None, message: str = "", cpu_seconds: float = 0, peak_memory: int = 0
    ) -> None:
        """Only the first call counts."""
        if not self._finishing.acquire(blocking=False):
            return
        if message and cause in (None, "launch"):
            self.output.write_note(message)
        result: Result = {
            "type": "result",
            "key": self.key,
            "code": code,
            "seconds": time.monotonic() - self.started_at,
            "cpu_seconds": cpu_seconds,
            "peak_memory": peak_memory,
            "output_size": self.output.close(),
        }
        if cause:
            result["cause"] = cause
        if message:
            result["message"] = message.encode(errors="replace").decode()[:2000]
        self.result = result
        self.announce()

    def kill(self) -> None:
        if group := self.group:
            send(-group, signal.SIGKILL)

    def check_worker(self, now: float) -> None:
        """Called once a second. Ends the attempt if its worker is stuck, as on a dead mount."""
        self.stuck_seconds += 1
        if self.announce_at:
            self.announce()
        if self.result or self.stuck_seconds < STUCK_SECONDS_WHEN_ENDING:
            return
        what = "a file that it named" if self.launched else "its working folder or program"
        message = f"The command was stuck for {self.stuck_seconds} s on {what}; is a mount dead?"
        cause: Cause | None
        if self.stopping:
            code, cause = -int(signal.SIGKILL), "stopped"
        elif now - self.started_at > (self.run.get("max_seconds") or float("inf")):
            code, cause = TIMED_OUT, "timeout"
        elif self.stuck_seconds > (self.run.get("max_silence_seconds") or float("inf")):
            code, cause = WENT_SILENT, "silence"
        elif self.stuck_seconds >= STUCK_SECONDS:
            code, cause = (LOST_TRACK, None) if self.launched else (LAUNCH_FAILED, "launch")
        else:
            return
        self.stopping = True
        self.kill()
        self.finish(code, cause, message)

    def rewind(self) -> None:
        """After a reconnect, send again all that the engine has not confirmed."""
        self.output.rewind()
        self._percent_sent, self._expansions_sent, self.result_sent = None, 0, False
        self.announce()

    def collect(self, messages: list[FromBlade]) -> int:
        """Add the next messages that the engine lacks, and return about how many bytes they take."""
        self._announced = False
        result = self.result  # read first: all else is complete once it is set
        if self._expansions_sent < len(self._expansions):
            expansion = self._expansions[self._expansions_sent]
            self._expansions_sent += 1
            messages.append(expansion)
            self.announce()
            return len(expansion["script"]) + 100
        offset, data = self.output.take()
        if data:
            messages.append({"type": "output", "key": self.key, "offset": offset, "data": data})
        if (percent := self.percent) is not None and percent != self._percent_sent:
            self._percent_sent = percent
            messages.append({"type": "progress", "key": self.key, "percent": percent})
        if result and not self.result_sent and offset + len(data) == result["output_size"]:
            self.result_sent = True
            messages.append(result)
        return len(data) + 300
