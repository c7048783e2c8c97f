"""How many more tasks the caps would let start. The rules say whether one may; holds and demand need the number."""

from collections import Counter
from collections.abc import Hashable, Iterator

from harrow_engine.policy import Policy
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Lane


class Room:
    """Shares out what is left under each cap among the lanes that ask, in the order that they ask."""

    def __init__(self, policy: Policy, running: int, now: float) -> None:
        self.policy, self.running, self.now = policy, running, now
        self._taken: Counter[Hashable] = Counter()
        self._on_hosts: dict[tuple[int, int], int] = {}

    def obstacles(self, lane: Lane) -> Iterator[rules.Obstacle]:
        """What holds the lane back on every blade."""
        yield from rules.job_obstacles(lane.job, self.now)
        yield from rules.cohort_obstacles(self.policy, lane.cohort, None, self.now)
        yield from filter(None, map(rules.branch_obstacle, rules.branches_of(lane.job)))
        yield from filter(None, [rules.lane_obstacle(lane, None), rules.farm_obstacle(self.policy, self.running)])

    def take(self, lane: Lane, tasks_per_new_host: int, hosts: list[str], most: int) -> int:
        """Caps that count by host are estimated for `hosts`, which must not change, and one more that is unknown."""
        if any(self.obstacles(lane)):
            return 0
        caps = dict(self._caps(lane, tasks_per_new_host, hosts))
        count = max(0, min([lane.count, most, *(left - self._taken[cap] for cap, left in caps.items())]))
        self._taken.update(dict.fromkeys(caps, count))
        return count

    def _caps(self, lane: Lane, tasks_per_new_host: int, hosts: list[str]) -> Iterator[tuple[Hashable, int]]:
        job = lane.job
        if cap := self.policy.settings.scheduling.max_concurrent_dispatch:
            yield "farm", cap - self.running
        if job.spec.max_active is not None:
            yield job, job.spec.max_active - job.running_tasks
        for branch in rules.branches_of(job):
            if branch.spec.max_running_tasks is not None:
                yield branch, branch.spec.max_running_tasks - branch.running_tasks
            if branch.spec.max_tasks_per_second is not None:
                yield (branch, "rate"), branch.spec.max_tasks_per_second - len(branch.recent_starts)
            if (each := branch.spec.max_running_tasks_per_host) is not None:
                yield (branch, "hosts"), self._left_on(hosts, branch, each, branch.hosts)
        for limit in lane.cohort.limits:
            if (spec := limit.spec) is None:
                continue
            holders = (None, rules.farm_cap(limit, self.now)), (job.owner, spec.max_per_owner)
            for holder, most in (*holders, (job.jid, spec.max_per_job)):
                if most is not None:
                    yield (limit, holder), (most - limit.used(holder)) * (tasks_per_new_host if limit.per_host else 1)
            if (each := spec.max_per_host) is not None:
                yield (limit, ("hosts",)), self._left_on(hosts, limit, each, limit.tally().hosts)

    def _left_on(self, hosts: list[str], capped: object, each: int, running: dict[str, int]) -> int:
        if (key := (id(capped), id(hosts))) not in self._on_hosts:
            self._on_hosts[key] = each + sum(max(0, each - running.get(host, 0)) for host in hosts)
        return self._on_hosts[key]
