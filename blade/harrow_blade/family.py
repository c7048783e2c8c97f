"""Every process that the blade's commands start, as the supervisor and the agent both see them.

A command leads a process group. On Linux a descendant that leaves the group is found too: once its parent has gone it
is a child of the supervisor, and its environment says which attempt it came from.
"""

import mmap
import os
import signal
import time
from contextlib import suppress

from harrow_blade import machine

MARK = b"HARROW_ATTEMPT_ID"
MOST_WORKERS = 16384


def send(pid: int, number: int) -> bool:
    """Signal a process, or with a negative pid a group. False if there is none."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Family:
    """Made in the supervisor, before the agent is forked."""

    def __init__(self) -> None:
        # The process group that each worker runs, in memory that the supervisor can read after the agent's death.
        self.groups = memoryview(mmap.mmap(-1, 4 * MOST_WORKERS)).cast("i")
        self._children_file: int | None = None
        with suppress(OSError):
            self._children_file = os.open("/proc/thread-self/children", os.O_RDONLY)
        self._others = self._children()  # as after `Xvfb & exec harrow blade`
        self._only_ours = not self._others

    def add_agent(self) -> None:
        self._others.add(os.getpid())

    def survivors(self, group: int, mark: bytes) -> list[int]:
        """What is left of one attempt, as targets for `send`. Unmarked orphans fall to the last one running."""
        found = [-group] if send(-group, 0) else []
        for pid in self._children() - self._others:
            with suppress(ProcessLookupError):
                its_group = os.getpgid(pid)
                if its_group == group:
                    continue
                variables = machine.read(f"/proc/{pid}/environ").split(b"\0")
                if MARK + b"=" + mark in variables or (self._only_ours and self._is_stray(group, variables)):
                    found.append(pid)
        return found

    def _is_stray(self, group: int, variables: list[bytes]) -> bool:
        unmarked = not any(variable.startswith(MARK + b"=") for variable in variables)
        return unmarked and not any(other and other != group for other in self.groups)

    def kill_all(self) -> None:
        """For the supervisor, once the agent has gone."""
        for group in filter(None, self.groups):
            send(-group, signal.SIGKILL)
        deadline = time.monotonic() + 2
        while (orphans := self._children() - self._others) and time.monotonic() < deadline:
            for pid in orphans:
                send(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
            time.sleep(0.005)

    def _children(self) -> set[int]:
        if self._children_file is None:
            return set()
        try:
            return set(map(int, os.pread(self._children_file, 4096, 0).split(b" ")[:-1]))
        except OSError:  # the supervisor was killed
            return set()
