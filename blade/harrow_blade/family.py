"""Every process that the blade's commands start, as the supervisor and the agent both see them.

A command leads a process group. On Linux a descendant that leaves the group is found too: once its parent has gone it
is a child of the supervisor, and its environment says which attempt it came from.
"""

import glob
import mmap
import os
import signal
import time
from contextlib import suppress

from harrow_blade import machine

MARK = "HARROW_ATTEMPT_ID"
MOST_WORKERS = 4096


def send(pid: int, number: int) -> bool:
    """Signal a process, or with a negative pid a group. False if there is none."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _mark_of(pid: int) -> str:
    variables = "\0" + os.fsdecode(machine.read(f"/proc/{pid}/environ"))
    return variables.partition(f"\0{MARK}=")[2].partition("\0")[0]


def _start_time(pid: int) -> int:
    fields = machine.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[19]) if fields else 0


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

    def survivors(self, group: int, mark: str) -> list[int]:
        """What is left of one attempt, as targets for `send`. Unmarked orphans fall to the last one running."""
        found = [-group] if send(-group, 0) else []
        for pid in self._children() - self._others:
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == group:
                    continue
                its_mark = _mark_of(pid)
                if its_mark == mark or (not its_mark and self._only_ours and set(self.groups) <= {0, group}):
                    found.append(pid)
        return found

    def kill_marked(self, marks: set[str]) -> None:
        """For the agent, when the supervisor may have gone. Its orphans then went to the agent's new parent."""
        began, deadline = _start_time(os.getpid()), time.monotonic() + 2
        while time.monotonic() < deadline:
            targets = [-group for group in self.groups if group]
            for listing in glob.glob(f"/proc/{os.getppid()}/task/*/children"):
                siblings = map(int, machine.read(listing).split())
                targets += [pid for pid in siblings if _start_time(pid) >= began and _mark_of(pid) in marks]
            if not targets:
                return
            for target in targets:
                send(target, signal.SIGKILL)
            time.sleep(0.005)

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
