"""The injected clock, and what is due at which time."""

import heapq
from collections.abc import Callable
from itertools import count

Clock = Callable[[], float]


class Timers:
    """A timer is never cancelled: its callback checks whether it still applies."""

    def __init__(self, clock: Clock) -> None:
        self.now = clock
        self._due: list[tuple[float, int, Callable[..., object], tuple[object, ...]]] = []
        self._serials = count()

    def at(self, time: float, callback: Callable[..., object], *arguments: object) -> None:
        heapq.heappush(self._due, (time, next(self._serials), callback, arguments))

    @property
    def next(self) -> float | None:
        return self._due[0][0] if self._due else None

    def run_due(self) -> None:
        now = self.now()
        while self._due and self._due[0][0] <= now:
            _, _, callback, arguments = heapq.heappop(self._due)
            callback(*arguments)
