"""The farm's clocks, what is due at which time, and how long one stretch of work may take."""

import heapq
import time
from collections.abc import Callable, Iterator
from itertools import count

Clock = Callable[[], float]
Slice = Callable[[], bool]  # says whether a stretch of work has used up its time

STEP_SECONDS = 0.5  # two readings of the clocks never differ by this much unless one was set


def steady_clock() -> Clock:
    """Return a clock that starts at the time of day, and takes no notice when that is set."""
    offset = time.time() - time.monotonic()
    return lambda: time.monotonic() + offset


def endless() -> Slice:
    """Begin a slice that never ends, for a farm that nobody waits for."""
    return lambda: False


def lasting(seconds: float) -> Slice:
    """Begin a slice of so many real seconds."""
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() > end


class Timers:
    """Callbacks that are due by the steady clock. None is ever cancelled: each checks whether it still applies.

    Delays and time-outs go by `steady`. Dates, which people write and read, go by `now`. The two agree until the
    machine's clock is set.
    """

    def __init__(self, clock: Clock) -> None:
        self.steady = clock
        self.skew = 0.0  # how far the date is ahead of the steady clock
        self._due: list[tuple[float, int, Callable[..., object], tuple[object, ...]]] = []
        self._serials = count()

    def now(self) -> float:
        return self.steady() + self.skew

    def set_date(self, date: float) -> bool:
        """Follow the machine's clock. Returns whether it had stepped, which outdates every timer made by `on`."""
        if stepped := abs(step := date - self.now()) > STEP_SECONDS:
            self.skew += step
        return stepped

    def at(self, time: float, callback: Callable[..., object], *arguments: object) -> None:
        """Call back at a time of the steady clock."""
        heapq.heappush(self._due, (time, next(self._serials), callback, arguments))

    def after(self, seconds: float, callback: Callable[..., object], *arguments: object) -> None:
        self.at(self.steady() + seconds, callback, *arguments)

    def on(self, date: float, callback: Callable[..., object], *arguments: object) -> None:
        """Call back once a date has come."""
        self.at(date - self.skew + (0.001 if self.skew else 0), callback, *arguments)  # rounding must not make it early

    @property
    def next(self) -> float | None:
        return self._due[0][0] if self._due else None

    def take_due(self) -> Iterator[tuple[Callable[..., object], tuple[object, ...]]]:
        """Remove and yield the callbacks that are due, each with its arguments."""
        now = self.steady()
        while self._due and self._due[0][0] <= now:
            yield heapq.heappop(self._due)[2:]
