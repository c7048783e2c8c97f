"""Decides, for each bucket, how many blades to start and which to take away. No I/O.

A *tasker* is a blade as its driver knows it, from the request to its end, connected or not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from harrow.resources.pool import Blades
from harrow_engine.elastic.demand import Demand, elastic_pools, estimate
from harrow_engine.elastic.sizes import Bucket, sizes_of
from harrow_engine.farm import attempts, blades
from harrow_engine.farm.farm import Farm
from harrow_engine.scheduler import rules
from harrow_engine.state.blade import Blade
from harrow_engine.state.capacity import UNBOUNDED, Capacity
from harrow_engine.why import summary

HOST_MEMORY_SECONDS = 3600

TaskerState = Literal["starting", "idle", "busy", "draining", "sick"]


@dataclass
class Tasker:
    name: str  # the name under which its blade connects
    bucket: Bucket
    requested: float
    outdated: bool = False  # started from an older spec of its pool
    leaving: bool = False  # already told to go
    failed: bool = False  # it will never connect


@dataclass
class Trouble:
    """Why a bucket's launches fail."""

    reason: str
    message: str
    repeats: int
    since: float
    retry_at: float
    spec: Blades | None


@dataclass
class Plan:
    launch: int = 0
    keep: list[str] = field(default_factory=list)
    retire: list[str] = field(default_factory=list)  # these get nothing new; end each without costing a running task
    lost: list[str] = field(default_factory=list)  # end these at once
    slow: list[str] = field(default_factory=list)  # these have taken long to connect
    states: dict[str, TaskerState] = field(default_factory=dict)
    ready_tasks: int = 0
    owners: int = 0
    reason: str = ""  # why no more are launched, although tasks are ready
    trouble: Trouble | None = None


class Planner:
    def __init__(self, farm: Farm) -> None:
        self.farm = farm
        self.plans: dict[Bucket, Plan] = {}  # the latest
        self.troubles: dict[Bucket, Trouble] = {}
        self.next_change = float("inf")  # when the last plan goes stale even if nothing happens
        self._hosts: defaultdict[str, dict[str, float]] = defaultdict(dict)  # by pool: when each was last seen
        self._seen: dict[Bucket, tuple[Blades, Capacity]] = {}  # what the last blade from a spec really had

    def launch_failed(self, bucket: Bucket, reason: str, message: str) -> Trouble:
        """Back off. Failures of blades that were launched together count as one."""
        now, settings, old = self.farm.now(), self.farm.settings.elastic, self.troubles.get(bucket)
        if old and now < old.retry_at:
            return old
        repeats = old.repeats + 1 if old and old.reason == reason else 0
        pause = min(settings.max_backoff_seconds, settings.backoff_seconds * 2 ** min(repeats, 30))
        spec = elastic_pools(self.farm).get(bucket.pool)
        self.troubles[bucket] = Trouble(reason, message, repeats, now, now + pause, spec)
        return self.troubles[bucket]

    def plan(self, taskers: Iterable[Tasker]) -> dict[Bucket, Plan]:
        """The blades that it lists under `retire` get nothing new from this instant."""
        farm, pools = self.farm, elastic_pools(self.farm)
        farm.index.refresh()
        self.next_change = float("inf")
        demands = {
            Bucket(pool, size): Demand(self._capacity(Bucket(pool, size), spec, capacity))
            for pool, spec in pools.items()
            for size, capacity in sizes_of(spec).items()
        }
        plans: defaultdict[Bucket, Plan] = defaultdict(Plan, {bucket: Plan() for bucket in demands})
        # Connected blades come first, so that those still starting are the first to be found needless.
        for tasker in sorted(taskers, key=lambda tasker: (tasker.name not in farm.blades, tasker.requested)):
            self._take_stock(tasker, pools.get(tasker.bucket.pool), plans[tasker.bucket], demands.get(tasker.bucket))
        present = Counter(bucket.pool for bucket, plan in plans.items() for _ in plan.states)
        most = farm.settings.elastic.max_blades
        headroom: dict[str | None, int] = {pool: spec.max - present[pool] for pool, spec in pools.items()}
        headroom[None] = UNBOUNDED if most is None else most - present.total()
        estimate(farm, demands, headroom, {pool: self._known_hosts(pool) for pool in pools})
        starved = {bucket for bucket, demand in demands.items() if demand.unserved}
        farm.launch_notes = {}
        for pool, spec in pools.items():
            buckets = [Bucket(pool, size) for size in sizes_of(spec)]
            rivals = {bucket for bucket in starved if bucket.pool == pool or headroom[None] <= 0}
            surplus = sum(len(plans[bucket].keep) + demands[bucket].new for bucket in buckets) - spec.min
            excess = sum(len(plans[bucket].keep) for bucket in buckets) - spec.max
            for bucket in reversed(buckets):
                in_the_way = bool(rivals - {bucket})
                retired = self._shrink(plans[bucket], demands[bucket], spec, surplus, excess, in_the_way)
                surplus, excess = surplus - retired, excess - retired
            below_min = max(0, min(-surplus, headroom[pool], headroom[None]))
            demands[buckets[0]].new += below_min
            headroom[None] -= below_min
            for bucket in buckets:
                self._grow(bucket, plans[bucket], demands[bucket], spec, pool_full=headroom[pool] <= 0)
                if plans[bucket].reason:
                    farm.launch_notes.setdefault(pool, plans[bucket].reason)
        self.plans = dict(plans)
        return self.plans

    def _capacity(self, bucket: Bucket, spec: Blades, stated: Capacity) -> Capacity:
        seen = self._seen.get(bucket)
        return seen[1] if seen and seen[0] is spec else stated

    def _known_hosts(self, pool: str) -> list[str]:
        known = self._hosts[pool].items()
        self._hosts[pool] = {host: seen for host, seen in known if not self._passed(seen + HOST_MEMORY_SECONDS)}
        return list(self._hosts[pool])

    def _passed(self, time: float) -> bool:
        if self.farm.now() >= time:
            return True
        self.next_change = min(self.next_change, time)
        return False

    def _take_stock(self, tasker: Tasker, spec: Blades | None, plan: Plan, demand: Demand | None) -> None:
        farm, name, blade = self.farm, tasker.name, self.farm.blades.get(tasker.name)
        plan.states[name] = _state(tasker, blade)
        if blade and blade.lost:
            plan.lost.append(name)
        elif (
            not (spec and demand)
            or tasker.outdated
            or tasker.failed
            or plan.states[name] == "draining"
            or (blade and spec.max_life_seconds and self._passed(tasker.requested + spec.max_life_seconds))
        ):
            self._retire(plan, name)
        elif blade is None:
            plan.keep.append(name)
            demand.spare[name] = demand.capacity
            if self._passed(tasker.requested + farm.settings.elastic.slow_launch_seconds):
                plan.slow.append(name)
        else:
            plan.keep.append(name)
            self._hosts[tasker.bucket.pool][blade.host.name] = farm.now()
            self._seen[tasker.bucket] = spec, blade.facts.capacity
            if (trouble := self.troubles.get(tasker.bucket)) and blade.joined > trouble.since:
                del self.troubles[tasker.bucket]
            # One that has only lost its connection is expected back, as all are after a restart of the engine.
            if blade.free.slots > 0 and not (blade.connected and rules.blade_obstacle(blade)):
                demand.spare[name] = blade.free

    def _retire(self, plan: Plan, name: str) -> None:
        plan.retire.append(name)
        plan.states[name] = "draining"
        if (blade := self.farm.blades.get(name)) and not blade.retiring:
            blades.retire(self.farm, blade)

    def _shrink(self, plan: Plan, demand: Demand, spec: Blades, surplus: int, excess: int, in_the_way: bool) -> int:
        """Retire up to `surplus` needless blades, and `excess` blades in any case. Returns how many."""
        going: set[str] = set()
        newest_first = plan.keep[::-1]
        for name in sorted(newest_first, key=lambda name: plan.states[name] == "busy"):
            blade = self.farm.blades.get(name)
            if len(going) < excess or (
                len(going) < surplus
                and name not in demand.needed
                and (blade is None or self._has_idled(blade, 0 if in_the_way else spec.max_idle_seconds))
            ):
                going.add(name)
                self._retire(plan, name)
        plan.keep = [name for name in plan.keep if name not in going]
        return len(going)

    def _has_idled(self, blade: Blade, seconds: float) -> bool:
        busy = any(map(attempts.is_own_work, blade.attempts.values()))
        return not busy and self._passed(blade.own_work_at + seconds)

    def _grow(self, bucket: Bucket, plan: Plan, demand: Demand, spec: Blades, pool_full: bool) -> None:
        plan.ready_tasks, plan.owners = demand.ready_tasks, len(demand.owners)
        if (trouble := self.troubles.get(bucket)) and trouble.spec != spec:
            del self.troubles[bucket]
        plan.trouble = trouble = self.troubles.get(bucket)
        starting = sum(state == "starting" for state in plan.states.values())
        # After a failure, one blade finds out whether it is over.
        plan.launch = max(0, min(demand.new, (1 if trouble else spec.max_pending) - starting))
        if trouble and not self._passed(trouble.retry_at):
            plan.launch = 0
        if trouble and (demand.ready_tasks or demand.new):
            plan.reason = f"its blades fail to start: {trouble.message}"
        elif plan.launch < demand.new:
            plan.reason = f"it already has its maxPending of {spec.max_pending} blades starting"
        elif demand.unserved and pool_full:
            plan.reason = f"it is at its max of {spec.max} blades"
        elif demand.unserved:
            plan.reason = f"the farm is at its maxBlades of {self.farm.settings.elastic.max_blades}"
        elif demand.held_back and not plan.launch:
            plan.reason = summary(demand.held_back)
        elif demand.ready_tasks and starting and not plan.launch:
            plan.reason = "enough blades are already starting"


def _state(tasker: Tasker, blade: Blade | None) -> TaskerState:
    if tasker.leaving or (blade and (blade.retiring or blade.draining)):
        return "draining"
    if blade is None:
        return "starting"
    return "sick" if blade.lost or not blade.connected else "busy" if blade.attempts else "idle"
