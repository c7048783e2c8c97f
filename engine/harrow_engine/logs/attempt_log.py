"""One attempt's part of a log file.

It is only added to, so a reader can follow it by byte ranges. Output that cannot be stored is held, and only the last
of it is kept. A mark in the log then says how much is missing, and at which byte of the output the log goes on. So the
file alone tells a new server where it stands, and what a blade sends twice is stored once.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from harrow_engine.logs.volume import BLOCK_BYTES, NO_FILES, NO_ROOM, NoRoom, Room

TAIL_BYTES = 64 * 2**10  # the most that is kept of the end of a cut log
LEAST_TAIL_BYTES = 4096
HELD_BYTES = 32 * 2**20  # in memory, for the ends of all cut logs together
_SCAN_BYTES = 2**20
_LONGEST_FOOTER = 4 * 2**20  # it quotes the command
_TO_FOLLOW = "; its end will follow"
_REST_OF_MARK = re.compile(rf"([0-9]+)\)({_TO_FOLLOW})?\]\n".encode())
_FOOTER = re.compile(rb"\n(\[[0-9/]+ [0-9:]+ .*\]\n)?====\[[0-9/]+ [0-9:]+ process complete, exit code: \S+\]====\n\Z")


class AttemptLog:
    """For one thread at a time. Offsets count the attempt's output, and places count the file."""

    def __init__(self, path: str, header: bytes, name: str, resumed: bool, confirm_lead: Callable[[], None]) -> None:
        self.path, self.header, self._name, self._confirm_lead = path, header, name, confirm_lead
        self.held = bytearray()  # the output just before `received` that is not in the file
        self.received = 0
        self.dropped = 0  # bytes, since the owner last cleared it
        self.why = ""  # the latest reason why output had to be held
        self.incomplete = self.reported = False
        self._maybe_begun = resumed
        self._size: int | None = None  # of the file, as it was left
        self._place = 0  # where the next byte goes
        self._stored = 0  # the offset up to which the file has the output, or says that it is missing
        self._dropped_to = 0
        self._begun = self._says_cut = False

    @property
    def _held_from(self) -> int:
        return self.received - len(self.held)

    @property
    def _is_cut(self) -> bool:
        return self._says_cut or self._held_from > self._stored

    def add(self, offset: int, data: bytes) -> None:
        if offset > self.received:
            self.keep_last(0)
            self.received = offset
        self.held += memoryview(data)[self.received - offset :]
        self.received = max(self.received, offset + len(data))

    def keep_last(self, count: int) -> None:
        if (excess := len(self.held) - count) > 0:
            self.held = self.held[excess:]  # a copy, so that the memory is given back
            self._drop_up_to(self._held_from)

    def _drop_up_to(self, offset: int) -> None:
        if (count := offset - max(self._stored, self._dropped_to)) > 0:
            self.dropped, self._dropped_to, self.incomplete = self.dropped + count, offset, True

    def store(self, room: Room, tail_bytes: int) -> None:
        """Write as much of what is held as there is room for, and say in the log if some will be dropped."""
        if self._says_cut and not room.is_ample_for(self.received):
            return
        file = self._open(room, is_end=False)
        try:
            if count := self._share(room):
                self._put(file, room, count)
            if self.held:
                self.why = NO_ROOM
            if not self._says_cut and (self._is_cut or len(self.held) > tail_bytes):
                mark = self._mark(f"the log is cut here: {NO_ROOM}", self._stored, _TO_FOLLOW)
                self._write(file, room, self._opening() + mark, is_end=self._begun)
                self._begun = self._says_cut = True
        finally:
            os.close(file)

    def close(self, room: Room, footer: bytes, failed: bool) -> None:
        """Write the rest, or else its end, or else the footer alone."""
        file = self._open(room, is_end=failed)
        try:
            count = self._share(room)
            try:
                if count == len(self.held):
                    return self._put(file, room, count, footer, failed)
                if count:
                    self._put(file, room, count)
                self.why = NO_ROOM
            except OSError as error:
                self.why = error.strerror or str(error)
            self.keep_last(min(max(LEAST_TAIL_BYTES, room.allowance // 2), TAIL_BYTES))
            with suppress(OSError):
                return self._put(file, room, len(self.held), footer, failed)
            self.keep_last(0)
            return self._put(file, room, 0, footer, failed)
        finally:
            os.close(file)

    def _share(self, room: Room) -> int:
        if self._is_cut and not room.is_ample_for(self.received):
            return 0
        return min(len(self.held), room.share(self._held_from))

    def _opening(self) -> bytes:
        return b"" if self._begun else b"\n" * bool(self._place) + self.header

    def _mark(self, text: str, offset: int, rest: str = "") -> bytes:
        return b"\n" * (not self._says_cut) + f"[harrow: {text} ({self._name}, byte {offset}){rest}]\n".encode()

    def _put(self, file: int, room: Room, count: int, footer: bytes = b"", failed: bool = False) -> None:
        """Move the first `count` bytes of what is held to the file."""
        lead, start = self._opening(), self._held_from
        if self._is_cut:
            self.why = self.why or "the server could not keep all of it"
            lead += self._mark(f"{start - self._stored} bytes of output were dropped here: {self.why}", start)
        text, is_end = b"".join((lead, self.held[:count], footer)), bool(footer) and (failed or self._begun)
        count = min(count, self._write(file, room, text, is_end, None if footer else len(lead) + 1) - len(lead))
        self._drop_up_to(start)
        del self.held[:count]
        self._stored, self._begun, self._says_cut = start + count, True, False

    def _write(self, file: int, room: Room, text: bytes, is_end: bool, at_least: int | None = None) -> int:
        """Wholly or not at all, unless `at_least` so many bytes will do. Returns how many were written."""
        room.take(self._place, len(text), is_end)
        written = 0
        try:
            while written < len(text):  # a disk that fills up takes a part, and refuses only the next write
                written += os.pwrite(file, memoryview(text)[written:], self._place + written)
        except OSError:
            if at_least is None or written < at_least:
                if written:
                    os.ftruncate(file, self._place)
                    self._size = self._place
                raise
        self._place += written
        size, self._size = self._size or 0, self._place
        if size > self._place:
            os.ftruncate(file, self._place)
        return written

    def _open(self, room: Room, is_end: bool) -> int:
        may_create = room.files > 0 and room.has(BLOCK_BYTES, is_end)
        flags = os.O_RDWR | os.O_CREAT * may_create
        try:
            file = os.open(self.path, flags, 0o644)
        except FileNotFoundError:
            if not may_create:
                raise NoRoom(NO_ROOM if room.files > 0 else NO_FILES) from None
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            room.files -= 2  # the job's folder, and perhaps the owner's
            file = os.open(self.path, flags, 0o644)
        try:
            size = os.fstat(file).st_size
            self._confirm_lead()  # or a server that was frozen would add its bytes after those of its successor
            room.files -= not size
            self._find_place(file, size)
        except Exception:
            os.close(file)
            raise
        return file

    def _find_place(self, file: int, size: int) -> None:
        """The file may come from an earlier server, or someone may have emptied or removed it to make room."""
        if self._size is None or size < self._size:
            self._place, self._stored, self._begun, self._says_cut = size, 0, False, False
            if self._maybe_begun:
                self._read_place(file, size)
            del self.held[: max(0, self._stored - self._held_from)]
            self.received = max(self.received, self._stored)
        elif size > self._size:
            self._place = size
        self._size, self._maybe_begun = size, True

    def _read_place(self, file: int, size: int) -> None:
        # From the seconds on, since the rest of the time reads differently in another time zone.
        header, mark = self.header[self.header.index(b" /J") - 2 :], f" ({self._name}, byte ".encode()
        if not (found := _find_last(file, size, header, mark)):
            return
        place, offset = found[0] + len(found[1]), 0
        if found[1] == mark and (rest := _REST_OF_MARK.match(os.pread(file, 100, place))):
            place, offset, self._says_cut = place + rest.end(), int(rest[1]), bool(rest[2])
            self.why, self.reported = NO_ROOM, True
        # The server that wrote a footer died before the result was committed, so the footer will come again.
        if os.pread(file, 6, size - 6) == b"]====\n":
            start = max(place, size - _LONGEST_FOOTER)
            if footer := _FOOTER.search(os.pread(file, size - start, start)):
                self._place = start + footer.start()
        self._stored, self._begun = offset + self._place - place, True


def _find_last(file: int, size: int, *needles: bytes) -> tuple[int, bytes] | None:
    """Whichever comes last in the file, and its place. A mapped file on a stale mount would kill the process."""
    overlap = max(map(len, needles))
    for start in reversed(range(0, size, _SCAN_BYTES)):
        block = os.pread(file, _SCAN_BYTES + overlap, start)
        place, needle = max((block.rfind(needle), needle) for needle in needles)
        if place >= 0:
            return start + place, needle
    return None
