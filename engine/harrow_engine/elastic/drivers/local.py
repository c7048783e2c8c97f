"""Blades as processes on the server's own machine.

A blade's output file is locked for as long as the blade holds it open. That tells a later server whether the blade
still lives, which its process id cannot: the number may have passed to a stranger.
"""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from harrow_engine.elastic.drivers.launcher import Launch, LauncherError
from harrow_engine.elastic.drivers.output import blade_log
from harrow_engine.settings.elastic import JobState

STOP_SECONDS = 10


class LocalProcesses:
    check_seconds = 0.1

    def __init__(self, folder: Path, outlive_server: bool) -> None:
        self.folder, self.outlive_server = folder, outlive_server
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    async def submit(self, launch: Launch) -> str:
        # With -P, a file in the user's folder cannot stand in for a module.
        command = [sys.executable, "-P", "-m", "harrow_blade", *launch.flags]
        try:
            with blade_log(self.folder, launch.name).open("ab") as output:
                fcntl.flock(output, fcntl.LOCK_EX)
                self._children[launch.name] = subprocess.Popen(
                    command if self.outlive_server else [*command, "--exit-with-parent"],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=os.environ | {"HARROW_URL": launch.url, "HARROW_TOKEN": launch.token},
                    start_new_session=True,
                )
        except OSError as error:
            raise LauncherError(f"cannot start a process: {error}") from None
        return str(self._children[launch.name].pid)

    async def states(self, jobs: dict[str, str]) -> dict[str, JobState]:
        return {name: "running" if self._lives(name) else "ended" for name in jobs}

    async def cancel(self, name: str, job: str) -> None:
        self._stop(name, int(job))

    def stop_all(self) -> None:
        """End the blades that this server started, and their commands."""
        children = list(self._children.items())
        for name, child in children:
            self._stop(name, child.pid)
        for _, child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(STOP_SECONDS)
            child.kill()

    def _stop(self, name: str, pid: int) -> None:
        if self._lives(name):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGQUIT)  # SIGTERM would let its commands finish
                os.kill(pid, signal.SIGCONT)

    def _lives(self, name: str) -> bool:
        if child := self._children.get(name):
            if child.poll() is None:
                return True
            del self._children[name]
        try:
            with blade_log(self.folder, name).open("rb") as output:
                fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
