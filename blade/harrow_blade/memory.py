"""How much memory a command took, and whether the kernel killed it for that."""

import os
import re
import resource
import sys
import time
from contextlib import suppress

from harrow_blade import machine

_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024
_COUNTING_ERROR = 2**20  # the kernel's counts of resident pages are approximate


def sample_peak(pid: int) -> int:
    return machine.kilobyte_field(f"/proc/{pid}/status", b"VmHWM")


def true_peak(usage: resource.struct_rusage, sampled: int) -> int:
    """Linux starts a child's peak at its parent's size. Up to that size only a sample tells, and 0 is "too small"."""
    peak = usage.ru_maxrss * _RUSAGE_UNIT
    if sys.platform != "linux":
        return peak
    floor = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RUSAGE_UNIT + _COUNTING_ERROR
    return peak if peak > floor else sampled


def prefer_as_victim(pid: int) -> None:
    """When the pod runs out of memory, the kernel should kill a command and not the blade."""
    for _ in range(5):
        try:
            with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
                file.write(b"1000")
            return
        except PermissionError:  # until its exec is complete, the child is as private as the blade
            time.sleep(0.0001)
        except OSError:
            return


class OomCounter:
    """The kernel counts kills for the whole control group, so each one is blamed on one attempt only."""

    def __init__(self) -> None:
        self._file: int | None = None
        self._blamed = 0
        for path in _counter_paths():
            with suppress(OSError):
                self._file = os.open(path, os.O_RDONLY)
                break

    def read(self) -> bytes:
        return b"" if self._file is None else os.pread(self._file, 512, 0)

    def claim(self, reading_at_start: bytes) -> bool:
        """Whether a process has been killed since then, for which no other attempt took the blame."""
        known = max(_kills(reading_at_start), self._blamed)
        if _kills(self.read()) <= known:
            return False
        self._blamed = known + 1
        return True


def _kills(reading: bytes) -> int:
    found = re.search(rb"^oom_kill (\d+)", reading, re.MULTILINE)
    return int(found[1]) if found else 0


def _counter_paths() -> list[str]:
    """For version 1, then 2. A container may see its own group at the root, whatever path /proc gives."""
    groups = os.fsdecode(machine.read("/proc/self/cgroup"))
    first = [*re.findall(r"(?m)^\d+:memory:(.*)", groups), ""]
    second = [*re.findall(r"(?m)^0::(.*)", groups), ""]
    return [
        *(f"/sys/fs/cgroup/memory{group}/memory.oom_control" for group in first),
        *(f"/sys/fs/cgroup{group}/memory.events" for group in second),
    ]
