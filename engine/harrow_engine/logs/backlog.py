"""Writing logs on a thread of their own, so that a mount that hangs holds up commits only for a few seconds."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from harrow_engine.logs.attempt_log import HELD_BYTES, TAIL_BYTES, AttemptLog
from harrow_engine.state.job import Attempt

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 5
MOST_WAITING = 20_000  # logs
FEW_WAITING = 100  # after a stall, commits wait for logs again once no more are left
NO_ANSWER = "the volume of the logs does not answer"
_PIECE_BYTES = 100  # what a piece takes in memory besides its data

Piece = tuple[int, bytes]  # some output, after its offset


@dataclass(slots=True)
class Writing:
    """What one batch adds to one attempt's log."""

    log: AttemptLog
    pieces: list[Piece] = field(default_factory=list)
    footer: bytes = b""

    def shorten(self, keep: int) -> None:
        """Down to so many bytes of its start and of its end, once it has grown to twice that."""
        if sum(len(data) + _PIECE_BYTES for _, data in self.pieces) > 4 * keep:
            start = [(offset, data[:count]) for offset, data, count in _first(self.pieces, keep)]
            end = [
                (offset + len(data) - count, data[len(data) - count :])
                for offset, data, count in _first(reversed(self.pieces), keep)
            ]
            self.pieces = start + end[::-1]


def _first(pieces: Iterable[Piece], size: int) -> Iterator[tuple[int, bytes, int]]:
    """The pieces that fit in so much memory, each with how many of its bytes do."""
    for offset, data in pieces:
        yield offset, data, min(size, len(data))
        if (size := size - len(data) - _PIECE_BYTES) <= 0:
            return


class Backlog:
    def __init__(self, write: Callable[[dict[Attempt, Writing]], None], lose: Callable[[Attempt, str], None]) -> None:
        """`write` takes each entry out as it gets to it. `lose` is told of a log that is given up."""
        self._write, self._lose = write, lose
        self._waiting: dict[Attempt, Writing] = {}
        self._taken: dict[Attempt, Writing] | None = None
        self._keep = TAIL_BYTES
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self.stalled = False

    @property
    def is_empty(self) -> bool:
        return not self._waiting and self._taken is None

    def write(self, writings: dict[Attempt, Writing]) -> None:
        """It returns once they are written, or the volume has stalled. Then they wait in memory for it to answer."""
        with self._changed:
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="logs", daemon=True)
                self._thread.start()
            self._add(writings)
            self._changed.notify()
            if self.stalled:
                self._shorten(writings)
            else:
                self.stalled = not self._wait()
        writings.clear()

    def _wait(self) -> bool:
        """Seconds are counted one by one, so that a server that was frozen does not blame the volume."""
        idle, left = 0, len(self._waiting)
        while not self._changed.wait_for(lambda: self.is_empty, 1):
            before, left = left, len(self._taken or ())
            if (idle := idle + 1 if left == before else 1) >= PATIENCE_SECONDS:
                return False
        return True

    def _add(self, writings: dict[Attempt, Writing]) -> None:
        for attempt, writing in writings.items():
            if earlier := self._waiting.get(attempt):
                earlier.pieces += writing.pieces
                earlier.footer = writing.footer
            elif not self.stalled or len(self._waiting) < MOST_WAITING or writing.log.received:  # or it is begun
                self._waiting[attempt] = writing
            elif writing.footer:
                self._lose(attempt, NO_ANSWER)

    def _shorten(self, writings: dict[Attempt, Writing]) -> None:
        """Those that have just grown, or all of them once their share of memory has shrunk."""
        keep = min(TAIL_BYTES, HELD_BYTES // 4 >> len(self._waiting).bit_length())
        for attempt in writings.keys() & self._waiting.keys() if keep == self._keep else self._waiting:
            self._waiting[attempt].shorten(keep)
        self._keep = keep

    def _run(self) -> None:
        while True:
            with self._changed:
                self._taken = None
                self.stalled &= len(self._waiting) > FEW_WAITING
                if not self._waiting:
                    self._changed.notify()
                    self._changed.wait_for(lambda: self._waiting)
                taken = self._taken = self._waiting
                self._waiting = {}
            try:
                self._write(taken)
            except Exception:
                log.exception("cannot write %d logs", len(taken) + 1)
