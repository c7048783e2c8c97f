"""Carries out the planner's plans in a simulation: blades connect after as long as the last real one took."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count
from math import inf

from harrow.resources import Resource
from harrow_engine.elastic.demand import buckets_for
from harrow_engine.elastic.planner import Planner, Tasker
from harrow_engine.elastic.sizes import Bucket, elastic_buckets, elastic_pools
from harrow_engine.farm import blades, resources
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import Farm
from harrow_engine.forecast.live import Live
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.job import Job

LAUNCH_SECONDS = 5  # for a bucket in which no launch has been timed


class VirtualDriver:
    def __init__(self, farm: Farm, live: Live) -> None:
        self.farm, self.planner, self.launch_seconds = farm, Planner(farm), live.launch_seconds
        self.taskers = {tasker.name: replace(tasker) for tasker in live.taskers}
        self.failing = dict(live.failing)
        self._reached: Counter[Bucket] = Counter()  # a failing bucket can have as many blades as it has now
        self._vacated: defaultdict[Bucket, list[str]] = defaultdict(list)  # hosts, where the next blades land
        self._serials = count()

    def change(self, resource: Resource) -> None:
        """Blades that it makes out of date are replaced, and their successors are taken to start."""
        before = self._makeups()
        resources.put(self.farm, resource)
        changed = {bucket for bucket, makeup in self._makeups().items() if makeup != before.get(bucket)}
        self.failing = {bucket: why for bucket, why in self.failing.items() if bucket not in changed}
        for tasker in self.taskers.values():
            tasker.outdated |= tasker.bucket in changed

    def _makeups(self) -> dict[Bucket, object]:
        pools = elastic_pools(self.farm.policy)
        return {
            bucket: (capacity, pools[bucket.pool].template, pools[bucket.pool].wrapper)
            for bucket, capacity in elastic_buckets(self.farm.policy).items()
        }

    def begin(self) -> None:
        for tasker in list(self.taskers.values()):
            if tasker.name in self.farm.blades:
                self._reached[tasker.bucket] += not tasker.leaving
            elif tasker.bucket in self.failing:
                del self.taskers[tasker.name]
            else:
                self._launch(tasker)

    def scale(self) -> None:
        for bucket, plan in self.planner.plan(self.taskers.values()).items():
            launch = plan.launch
            if bucket in self.failing:
                launch = min(launch, self._reached[bucket] - len(plan.states))
            for name in *plan.retire, *plan.lost:
                self._send_away(name)
            for _ in range(launch):
                self._launch(Tasker(f"forecast/{next(self._serials)}", bucket, self.farm.now()))

    def failure_for(self, job: Job) -> str:
        """What keeps the blades that it waits for from starting, if anything does."""
        for lane in job.lanes.values():
            for bucket, misfit in buckets_for(self.farm, lane.cohort):
                if not misfit and bucket in self.failing:
                    return f"the blades of pool {bucket} fail to start: {self.failing[bucket]}"
        return ""

    def _send_away(self, name: str) -> None:
        blade = self.farm.blades.get(name)
        if blade and blade.connected and blade.attempts:
            return
        bucket = self.taskers.pop(name).bucket
        self.farm.timers.at(self.farm.now(), _nothing)  # its going may make room for another
        if blade:
            self._vacated[bucket].append(blade.host.name)
            blades.remove(self.farm, blade, Result(None, "evicted"))

    def _launch(self, tasker: Tasker) -> None:
        self.taskers[tasker.name] = tasker
        seconds = self.launch_seconds.get(tasker.bucket, LAUNCH_SECONDS)
        self.farm.timers.at(self.farm.now() + seconds, self._join, tasker)

    def _join(self, tasker: Tasker) -> None:
        (pool, size), capacity = tasker.bucket, elastic_buckets(self.farm.policy).get(tasker.bucket)
        if capacity and tasker.name in self.taskers:
            vacated = self._vacated[tasker.bucket]
            host = vacated.pop(0) if vacated else tasker.name
            blade = blades.join(self.farm, BladeFacts(tasker.name, host, capacity, pool=pool, size=size), {})
            blade.heard = inf  # it never falls silent


def _nothing() -> None:
    pass
