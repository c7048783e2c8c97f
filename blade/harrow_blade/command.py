"""What to start for an attempt, and what to make of its output and exit code."""

import threading

from harrow_blade.attempt import Attempt
from harrow_blade.checks import OUTPUT_MISSING, PATTERN_MATCHED, ErrorPatterns, OutputFiles
from harrow_blade.directives import DirectiveReader
from harrow_blade.family import MARK
from harrow_blade.messages import Cause
from harrow_blade.owners import Account
from harrow_blade.settings import Settings


class LaunchError(Exception):
    """The command cannot start. The text is for its owner."""


class FolderError(LaunchError):
    """The working folder cannot be entered."""


class Gpus:
    """Gives each attempt devices of its own. They are free again once it has a result."""

    def __init__(self, settings: Settings) -> None:
        self._holders: dict[str, Attempt | None] = dict.fromkeys(settings.devices)
        self._hide_from_others = settings.gpus is not None
        self._lock = threading.Lock()

    def assign(self, attempt: Attempt) -> str | None:
        """The value for CUDA_VISIBLE_DEVICES, or None to leave it alone."""
        wanted = attempt.run.get("gpus")
        if not wanted:
            return "" if self._hide_from_others else None
        with self._lock:
            free = [device for device, holder in self._holders.items() if not holder or holder.result][:wanted]
            if len(free) < wanted:
                raise LaunchError(f"The command needs {wanted} GPU(s), and this blade has {len(free)} free")
            self._holders.update(dict.fromkeys(free, attempt))
        return ",".join(free)


class Command:
    """A native job's command: the argv runs as it is, and all of its output is logged."""

    stdin = b""
    separate_stdout = False
    runs_without_folder = False
    kill_at = float("inf")  # when to end a process that has declared its exit code but lingers
    interrupt_first = False

    def __init__(self, attempt: Attempt, settings: Settings, devices: str | None) -> None:
        run = attempt.run
        if not run["argv"]:
            raise LaunchError("The command is empty")
        self.attempt = attempt
        self.argv = [*settings.wrapper, *run["argv"]]
        self.folder = run.get("cwd") or None
        self.reader = DirectiveReader()
        self.account: Account | None = None
        self.variables: dict[str, str] = {}  # on top of those that the blade inherited
        if self.folder and self.folder.startswith("/"):
            self.variables["PWD"] = self.folder
        if settings.owners is not None:
            owner = run["owner"]
            self.account = settings.owners.get(owner)
            if not self.account:
                raise LaunchError(f"This blade runs commands as their owner, and {owner!r} is not in its owners file")
            self.variables.update(USER=owner, LOGNAME=owner, HOME=self.account.home)
        self.variables.update(run["env"])
        self.variables[MARK] = attempt.mark
        if devices is not None:
            self.variables["CUDA_VISIBLE_DEVICES"] = devices
        self._outputs = OutputFiles(run["outputs"], self.folder) if run.get("outputs") else None
        try:
            self._patterns = ErrorPatterns(run["fail_on"]) if run.get("fail_on") else None
        except ValueError as error:
            raise LaunchError(f"The failOn pattern {error}") from None

    def on_output(self, data: bytes) -> None:
        """Empty data is the end."""
        self.attempt.write(self.reader.feed(data))
        if self._patterns:
            self._patterns.feed(data)

    def on_stdout(self, data: bytes) -> None:
        """Gets standard output when `separate_stdout` is set."""
        self.on_output(data)

    def conclude(self, code: int) -> tuple[int, Cause | None, str]:
        """The code, cause and message to report for a command that ended by itself."""
        if code == 0 and self.matched_line:
            return PATTERN_MATCHED, "pattern", ""
        if code == 0 and self._outputs and (complaint := self._outputs.complaint()):
            return OUTPUT_MISSING, "output", complaint
        return code, None, ""

    @property
    def matched_line(self) -> str:
        """Worth telling however the command ended: it is often why it hung or crashed."""
        return self._patterns.complaint if self._patterns else ""
