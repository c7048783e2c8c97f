"""One attempt's output, from when it is printed until the engine has logged it.

Bytes pass through three stages, oldest first: the window, which is all that may be in flight; a temporary file; and
the tail. The tail fills only when the log has reached its cap, or there is no room further on. It then loses its
oldest bytes, and a line in the log says how many.
"""

import os
import tempfile
import threading
import time
from typing import IO

WINDOW_BYTES = 2**20
SPILL_BYTES = 256 * 2**20
TAIL_BYTES = 2**20
PATIENCE_SECONDS = 3  # a command is slowed down to the engine's pace, but does not wait for one that is away


class OutputQueue:
    def __init__(self, cap: int | None, spill_folder: str | None) -> None:
        self._spill_folder = spill_folder
        self._tail_limit = min(TAIL_BYTES, cap // 2) if cap else TAIL_BYTES
        self._head_room = cap - self._tail_limit if cap else 2**62  # how much more may leave the tail
        self._lock = threading.Lock()
        self._window, self._tail = bytearray(), bytearray()
        self._confirmed = self._sent = self._dropped = 0
        self._spill: IO[bytes] | None = None
        self._spill_start = self._spill_end = 0
        self._closed = self._engine_away = self._mid_line = False

    def write(self, data: bytes) -> None:
        self._wait_for_room(len(data))
        self._append(data)

    def write_note(self, text: str) -> None:
        self._append(b"\n" * self._mid_line + f"[harrow: {text}]\n".encode(errors="replace"))

    def _wait_for_room(self, size: int) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._tail and self._head_room and len(self._tail) + size > self._tail_limit and not self._engine_away:
            time.sleep(0.002)
            self._engine_away = time.monotonic() > deadline

    def _append(self, data: bytes) -> None:
        with self._lock:
            if self._closed:
                return
            self._mid_line = not data.endswith(b"\n")
            self._tail += data
            self._advance()
            if (excess := len(self._tail) - self._tail_limit) > 0:
                self._dropped += excess
                del self._tail[:excess]

    def close(self) -> int:
        """Returns the size of the whole output, as the engine will have it."""
        with self._lock:
            self._closed = True
            if self._tail or self._dropped:
                self._mark_gap()
                self._head_room = len(self._tail)
                self._advance()
            return self._confirmed + len(self._window) + self._spill_end - self._spill_start + len(self._tail)

    def take(self) -> tuple[int, bytes]:
        """The offset and bytes to send next."""
        with self._lock:
            offset, data = self._sent, bytes(self._window[self._sent - self._confirmed :])
            self._sent += len(data)
            return offset, data

    def confirm(self, size: int) -> None:
        with self._lock:
            count = min(size - self._confirmed, len(self._window))
            if count <= 0:
                return
            del self._window[:count]
            self._confirmed += count
            self._sent = max(self._sent, self._confirmed)
            self._engine_away = False
            self._unspill()
            self._advance()

    def rewind(self) -> None:
        self._sent = self._confirmed

    def discard(self) -> None:
        if self._spill:
            self._spill.close()

    def _advance(self) -> None:
        if not self._head_room:
            return
        room = 0 if self._spill_end else WINDOW_BYTES - len(self._window)
        if self._dropped:
            if room < 4096:
                return
            self._mark_gap()
        ready = self._tail[: self._head_room]
        self._window += ready[:room]
        moved = len(ready) if len(ready) <= room else room + self._write_spill(ready[room:])
        del self._tail[:moved]
        self._head_room -= moved

    def _mark_gap(self) -> None:
        if self._dropped:
            why = "the blade had no room for them" if self._head_room else "the log reached its size limit"
            self._tail[:0] = f"\n[harrow: {self._dropped} bytes of output were dropped here: {why}]\n".encode()
            self._dropped = 0

    def _write_spill(self, data: bytearray) -> int:
        """Returns how much of it found room."""
        if self._spill_end >= SPILL_BYTES:
            return 0
        try:
            if not self._spill:
                self._spill = tempfile.TemporaryFile(dir=self._spill_folder, buffering=0)  # noqa: SIM115
            written = os.pwrite(self._spill.fileno(), data, self._spill_end)
        except OSError:
            return 0
        self._spill_end += written
        return written

    def _unspill(self) -> None:
        if self._spill and self._spill_end:
            data = os.pread(self._spill.fileno(), WINDOW_BYTES - len(self._window), self._spill_start)
            self._window += data
            self._spill_start += len(data)
            if self._spill_start == self._spill_end:
                self._spill_start = self._spill_end = 0
                self._spill.truncate(0)
