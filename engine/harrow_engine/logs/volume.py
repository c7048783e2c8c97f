"""How much of their volume the logs may take.

As free space falls it passes four marks. At the first the farm is warned. Below the second each log has an allowance,
which shrinks faster than the room does, so the loudest are cut first and many loud tasks still leave room for quiet
ones. Below the third only the ends of logs are stored. The last is the reserve, which is the store's.
"""

import errno
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

BLOCK_BYTES = 4096
LEAST_ALLOWANCE = 2048  # with its header and footer, such a log takes one block
MOST_RESERVE = 2**30  # besides a share of the store's size
MOST_LOW = 2 * 2**30
MOST_RESERVED_FILES = 256
MOST_LOW_FILES = 50_000
NO_ROOM = "the volume of the logs is short of room"
NO_FILES = "the volume of the logs is short of inodes"
_PLENTY = 2**62


class NoRoom(OSError):
    """The volume might take it, but the logs may not."""

    def __init__(self, why: str = NO_ROOM) -> None:
        super().__init__(errno.ENOSPC, why)


@dataclass(slots=True)
class Room:
    """One measurement, less what has been written since. A volume that cannot be measured sets no limit."""

    size: int = 0
    free: int = 0
    left: int = _PLENTY  # bytes until only the ends of logs are stored
    low: int = 1  # with fewer bytes left, logs have an allowance
    for_ends: int = 0  # how far below zero the ends of logs may take `left`
    files: int = _PLENTY  # that may still be made
    low_files: int = 0
    error: str = ""

    @property
    def allowance(self) -> int:
        return max(LEAST_ALLOWANCE, max(0, self.left) ** 2 // (16 * self.low))

    def share(self, offset: int) -> int:
        """How many bytes an attempt may add to its log from this offset in its output."""
        return max(0, min(self.left, self.allowance - offset), self.left - self.low)

    def is_ample_for(self, size: int) -> bool:
        """Whether a cut log may go on. That takes more room than staying whole, or it would be cut again at once."""
        return self.left >= 2 * self.low or size <= min(self.left, self.allowance)

    def has(self, cost: int, is_end: bool) -> bool:
        return not cost or cost <= self.left + self.for_ends * is_end

    def take(self, size: int, more: int, is_end: bool) -> None:
        """Count the blocks that a file of this size needs for more bytes, or raise NoRoom."""
        cost = (-size // BLOCK_BYTES - -(size + more) // BLOCK_BYTES) * BLOCK_BYTES
        if not self.has(cost, is_end):
            raise NoRoom
        self.left -= cost


class Volume:
    def __init__(self, folder: Path, data: Path) -> None:
        """`folder` is the one that holds every log, and need not exist yet."""
        self._folders, self._data = [str(it) for it in (folder, *folder.parents)], data
        self._store: int | None = None  # its size, if the data folder is on this volume
        self._store_seen = float("-inf")

    @property
    def holds_store(self) -> bool:
        """Whether SQLite was on this volume when it was last measured."""
        return bool(self._store)

    def measure(self) -> Room:
        """From any thread."""
        try:
            folder, found = self._nearest()
        except OSError as error:
            return Room(error=error.strerror or str(error))
        size, free = found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize
        room = Room(size, free)
        if found.f_flag & os.ST_RDONLY:
            room.error = os.strerror(errno.EROFS)
            return room
        if size:  # some file systems count neither bytes nor files
            room.low = max(1, min(size // 10, MOST_LOW))
            room.for_ends = room.low // 8
            room.left = free - self._reserve(folder, size) - room.for_ends
        if found.f_files:
            room.files = found.f_favail - min(found.f_files // 5, MOST_RESERVED_FILES)
            room.low_files = min(found.f_files // 5, MOST_LOW_FILES)
        return room

    def _nearest(self) -> tuple[str, os.statvfs_result]:
        for folder in self._folders[:-1]:
            with suppress(FileNotFoundError):
                return folder, os.statvfs(folder)
        return self._folders[-1], os.statvfs(self._folders[-1])

    def _reserve(self, folder: str, size: int) -> int:
        if (now := time.monotonic()) > self._store_seen + 1:
            self._store, self._store_seen = self._store_size(folder), now
        if self._store is None:  # a little all the same, since two volumes can draw on one pool
            return min(size // 50, MOST_RESERVE)
        # A larger store makes larger transactions, as when it purges or migrates.
        return min(size // 5, MOST_RESERVE) + self._store // 4

    def _store_size(self, folder: str) -> int | None:
        with suppress(OSError):
            if os.stat(folder).st_dev != self._data.stat().st_dev:
                return None
            return (self._data / "harrow.db").stat().st_size
        return 0  # PostgreSQL, which may well be on this disk too
