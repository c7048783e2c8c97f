"""A farm on a virtual clock, whose tasks succeed after their estimated time and whose blades start when asked."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from math import inf

from harrow_engine import why
from harrow_engine.elastic.planner import Planner, Tasker
from harrow_engine.elastic.sizes import Bucket, elastic_buckets
from harrow_engine.farm import attempts, blades
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import Farm
from harrow_engine.forecast.durations import Durations
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.settings import Settings
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.job import Attempt, Job, Key

HORIZON_SECONDS = 365 * 86400
MOST_ATTEMPTS = 250_000
LAUNCH_SECONDS = 5  # for a bucket in which no launch has been timed
THINGS_PER_EVENT = 20  # a look at so many jobs or blades costs about as much as one dispatch


@dataclass
class Live:
    """What the server knows that is not in the store."""

    connected: set[str] = field(default_factory=set)
    leaving: set[str] = field(default_factory=set)
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    progress: dict[Key, int] = field(default_factory=dict)
    taskers: list[Tasker] = field(default_factory=list)
    launch_seconds: dict[Bucket, float] = field(default_factory=dict)
    failing: set[Bucket] = field(default_factory=set)  # whose launches are taken to go on failing


class Simulation:
    """Fill `farm`, then `run`."""

    def __init__(self, settings: Settings, now: float, live: Live) -> None:
        self.now, self.live = now, live
        self.farm = Farm(settings, lambda: self.now)
        self.planner = Planner(self.farm)
        self.taskers = {tasker.name: tasker for tasker in live.taskers}
        self.waits: defaultdict[Job, Counter[Obstacle]] = defaultdict(Counter)  # milliseconds, for jobs with deadlines
        self.cut_short = False
        self._serials = count()

    def run(self, durations: Durations, pessimism: int) -> None:
        """`pessimism` is 1 for every estimate's upper end, -1 for its lower end, and 0 for the estimate itself."""
        farm, horizon, started = self.farm, self.now + HORIZON_SECONDS, 0

        def expect(attempt: Attempt) -> None:
            estimate = durations.of(attempt.job, attempt.tid, attempt.command)
            seconds, elapsed = estimate.seconds * estimate.doubt**pessimism, self.now - attempt.started
            if elapsed and 10 <= (percent := self.live.progress.get(attempt.key, 0)) < 100:
                seconds = elapsed * 100 / percent
            # One that is overdue is taken to be near its end.
            left = 0 if attempt.stopping is not None else max(seconds - elapsed, elapsed / 10)
            farm.timers.at(self.now + left, self._end, attempt)

        self._connect()
        for blade in farm.blades.values():
            for attempt in blade.attempts.values() if blade.connected else ():
                expect(attempt)
        elastic, urgent = bool(elastic_buckets(farm.policy)), [job for job in farm.unfinished if job.spec.deadline]
        unexamined, since = inf, self.now
        waiting: dict[Job, Obstacle] = {}
        while farm.unfinished and self.now < horizon and started < MOST_ATTEMPTS:
            for attempt in attempts.dispatch(farm):
                expect(attempt)
                started += 1
            farm.changes, unexamined = Changes(), unexamined + THINGS_PER_EVENT
            size = len(urgent) + elastic * (len(farm.unfinished) + len(self.taskers))
            if size and (unexamined >= size or not farm.index.running):
                if elastic:
                    self._scale()
                for job, obstacle in waiting.items():
                    self.waits[job][obstacle] += round(1000 * (self.now - since))
                found = ((job, next(why.obstacles(farm, job), None)) for job in urgent if job.ended is None)
                unexamined, waiting, since = 0, {job: first[0] for job, first in found if first}, self.now
            replan = self.planner.next_change if self.planner.next_change > self.now else inf
            self.now = max(self.now, min(inf if farm.timers.next is None else farm.timers.next, replan, horizon))
        self.cut_short = started >= MOST_ATTEMPTS

    def _connect(self) -> None:
        for name, blade in self.farm.blades.items():
            if name in self.live.connected:
                blade.connected, blade.heard, blade.metrics = True, inf, self.live.metrics.get(name, {})
            blade.retiring = name in self.live.leaving
        self.farm.index.reconsider(self.farm.blades.values())
        for tasker in self.taskers.values():
            if tasker.name not in self.farm.blades:
                self._launch(tasker)

    def _end(self, attempt: Attempt) -> None:
        blades.report(self.farm, attempt.blade, attempt.key, Result(0, "" if attempt.stopping is None else "stopped"))

    def _scale(self) -> None:
        for bucket, plan in self.planner.plan(self.taskers.values()).items():
            for name in *plan.retire, *plan.lost:
                blade = self.farm.blades.get(name)
                if not (blade and blade.connected and blade.attempts):
                    del self.taskers[name]
                    self.farm.timers.at(self.now, _nothing)  # its going may make room for another
                    if blade:
                        blades.remove(self.farm, blade, Result(None, "evicted"))
            for _ in range(0 if bucket in self.live.failing else plan.launch):
                tasker = Tasker(f"forecast/{next(self._serials)}", bucket, self.now)
                self.taskers[tasker.name] = tasker
                self._launch(tasker)

    def _launch(self, tasker: Tasker) -> None:
        if tasker.bucket not in self.live.failing:
            self.farm.timers.at(
                self.now + self.live.launch_seconds.get(tasker.bucket, LAUNCH_SECONDS), self._join, tasker
            )

    def _join(self, tasker: Tasker) -> None:
        (pool, size), capacity = tasker.bucket, elastic_buckets(self.farm.policy).get(tasker.bucket)
        if capacity and tasker.name in self.taskers:
            blades.join(self.farm, BladeFacts(tasker.name, tasker.name, capacity, pool=pool, size=size), {}).heard = inf


def _nothing() -> None:
    pass
