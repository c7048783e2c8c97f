"""A farm on a virtual clock, whose tasks succeed after their estimated time."""

import time
from collections import Counter, defaultdict
from math import inf

from harrow_engine import why
from harrow_engine.elastic.sizes import elastic_buckets
from harrow_engine.farm import blades, faults, turn
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import Farm
from harrow_engine.forecast.driver import VirtualDriver
from harrow_engine.forecast.durations import Durations
from harrow_engine.forecast.live import Live
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.settings import Settings
from harrow_engine.state.job import Attempt, Job

HORIZON_SECONDS = 365 * 86400
# Planning, and asking why jobs wait, look at the whole farm. That is too slow to do after every event.
EVENTS_PER_LOOK = 30
THINGS_PER_EVENT = 10  # one more event for so many jobs or blades
STALEST_LOOK = 0.01  # as a part of the time that has been simulated, or else a second
# Idle blades that grow old and are replaced would take a year of looks, so these thin out while no task starts or ends.
QUIET_PAUSE = 0.05  # as a part of how long that has been


class Simulation:
    """Fill `farm`, then `run`."""

    def __init__(self, settings: Settings, now: float, live: Live) -> None:
        self.began, self.now, self.live = now, now, live
        self.farm = Farm(settings, lambda: self.now)
        self.driver = VirtualDriver(self.farm, live)
        self.waits: defaultdict[Job, Counter[Obstacle]] = defaultdict(Counter)  # milliseconds, for jobs with deadlines
        self.cut_short = False
        self._waiting: dict[Job, Obstacle] = {}  # at the last look
        self._looked = self._quiet_since = now

    def run(self, durations: Durations, pessimism: int, budget: float) -> None:
        """`pessimism` is 1 for every estimate's upper end, -1 for its lower end, and 0 for the estimate itself.

        It is cut short after `budget` real seconds.
        """
        farm, horizon, stop_at = self.farm, self.now + HORIZON_SECONDS, time.monotonic() + budget

        def expect(attempt: Attempt) -> None:
            estimate = durations.of(attempt.job, attempt.tid, attempt.command)
            seconds, elapsed = estimate.seconds * estimate.doubt**pessimism, self.now - attempt.started
            if elapsed and 10 <= (percent := self.live.progress.get(attempt.key, 0)) < 100:
                seconds = elapsed * 100 / percent
            # One that is overdue is taken to be near its end.
            left = 0 if attempt.stopping is not None else max(seconds - elapsed, elapsed / 10)
            farm.timers.at(self.now + left, self._end, attempt)

        def next_event() -> float:
            return horizon if farm.timers.next is None else min(farm.timers.next, horizon)

        self._connect()
        for blade in farm.blades.values():
            for attempt in blade.attempts.values() if blade.connected else ():
                expect(attempt)
        elastic, urgent = bool(elastic_buckets(farm.policy)), [job for job in farm.unfinished if job.spec.deadline]
        unexamined = inf
        while farm.unfinished and self.now < horizon:
            if time.monotonic() >= stop_at:
                self.cut_short = True
                break
            for attempt in turn.dispatch(farm):
                expect(attempt)
                self._quiet_since = self.now
            farm.changes, unexamined = Changes(), unexamined + 1
            size = len(urgent) + elastic * (len(farm.unfinished) + len(self.driver.taskers))
            stale = next_event() - self._looked > max(1, STALEST_LOOK * (self.now - self.began))
            due = size and (unexamined >= EVENTS_PER_LOOK + size / THINGS_PER_EVENT or stale or not farm.index.running)
            if due and self.now >= self._earliest_look():
                due, unexamined = False, 0
                if elastic:
                    self.driver.scale()
                self._note_waits(urgent)
            look = max(self.now if due else self.driver.planner.next_change, self._earliest_look())
            self.now = max(self.now, min(next_event(), look if look > self.now else inf))

    def _earliest_look(self) -> float:
        return self._looked + QUIET_PAUSE * (self._looked - self._quiet_since)

    def _connect(self) -> None:
        for name, blade in self.farm.blades.items():
            if name not in self.live.cut_off:
                blade.connected, blade.heard, blade.metrics = True, inf, self.live.metrics.get(name, {})
            blade.retiring = name in self.live.leaving
        self.farm.index.reconsider(self.farm.blades.values())
        self.driver.begin()
        for jid, cause in self.live.set_aside.items():
            if job := self.farm.jobs.get(jid):
                faults.set_aside(self.farm, job, cause, to_blame=False)

    def _end(self, attempt: Attempt) -> None:
        self._quiet_since = self.now
        blades.report(self.farm, attempt.blade, attempt.key, Result(0, "" if attempt.stopping is None else "stopped"))

    def _note_waits(self, urgent: list[Job]) -> None:
        for job, obstacle in self._waiting.items():
            self.waits[job][obstacle] += round(1000 * (self.now - self._looked))
        found = ((job, next(why.obstacles(self.farm, job), None)) for job in urgent if job.ended is None)
        self._waiting, self._looked = {job: first[0] for job, first in found if first}, self.now
