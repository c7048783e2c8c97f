"""What this machine has. Where there is no /proc, as on macOS, the facts that come from it are absent."""

import os
import re
import sys

# Where this Python is installed. In the self-contained runtime, these two files are there too.
INSTALL_FOLDER = os.path.dirname(os.path.dirname(sys.executable))
LOADER = "ld.so"
BUNDLED_CERTIFICATES = "ca-certificates.crt"  # for images that have none


def read(path: str) -> bytes:
    """A file of the kernel's, or nothing if this system lacks it or its process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def kilobyte_field(path: str, name: bytes) -> int:
    """In bytes, or 0."""
    found = re.search(name + rb":\s*(\d+) kB", read(path))
    return int(found[1]) * 1024 if found else 0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> int:
    return kilobyte_field("/proc/meminfo", b"MemAvailable") or total_memory()


def free_disk() -> int:
    root = os.statvfs("/")  # any other folder could be a dead network mount
    return root.f_bavail * root.f_frsize


def load() -> float:
    try:
        return os.getloadavg()[0] / (os.cpu_count() or 1)
    except OSError:
        return 0.0
