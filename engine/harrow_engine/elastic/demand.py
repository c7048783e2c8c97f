"""How many blades each bucket needs: the tasks that policy would let start, packed onto blades there and to come."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from harrow_engine.elastic.sizes import Bucket, elastic_pools, sizes_of, smallest_fit
from harrow_engine.elastic.stock import Caps, Spare, Stock
from harrow_engine.farm.farm import Farm
from harrow_engine.policy import Policy
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.scheduler.profiles import Traits
from harrow_engine.scheduler.room import Room
from harrow_engine.state.branch import Branch
from harrow_engine.state.capacity import UNBOUNDED, Capacity

_NO_HOSTS: list[str] = []


class _Offers:
    """The blades that pools could start."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.pools = policy, elastic_pools(policy)
        self._sizes: dict[str, dict[str, Capacity]] = {}

    def to(self, cohort: Cohort) -> Iterator[tuple[Bucket, rules.Obstacle | None]]:
        home = cohort.key.pool
        growing = [name for name, spec in self.pools.items() if name == home or home in spec.assigned_pools]
        for name in sorted(growing, key=lambda name: name != home):
            if name not in self._sizes:
                self._sizes[name] = sizes_of(self.pools[name])
            sizes = self._sizes[name]
            size = smallest_fit(sizes, cohort.need)
            size = list(sizes)[-1] if size is None else size
            traits = Traits.in_pool(name, self.pools[name], sizes[size])
            yield Bucket(name, size), rules.traits_obstacle(self.policy, traits, cohort)


def buckets_for(farm: Farm, cohort: Cohort) -> Iterator[tuple[Bucket, rules.Obstacle | None]]:
    """For each pool that grows for the cohort, its own first: the size that it needs, and why that cannot serve."""
    return _Offers(farm.policy).to(cohort)


class _Work(NamedTuple):
    """Lanes that the same blades would serve."""

    cohort: Cohort
    lanes: list[Lane]
    by_host: bool  # whether they may start depends on the host
    stocks: list[Stock]
    priority: float

    def has_blades(self) -> bool:
        return any(stock.kept or stock.new for stock in self.stocks)

    def spares(self, stock: Stock) -> list[Spare]:
        """Room on a busy blade is of no use to a task that waits because of that blade's host."""
        return [stock.idle, stock.coming] if self.by_host else [stock.busy, stock.idle, stock.coming]


class Demand:
    def __init__(self, farm: Farm, stocks: dict[Bucket, Stock], caps: Caps, hosts: dict[str, list[str]]) -> None:
        """`hosts` are those on which each pool's blades have been seen: all that is known of where the next lands."""
        self.farm, self.stocks, self.caps, self.hosts = farm, stocks, caps, hosts
        self.room = Room(farm.policy, farm.index.running, farm.now())
        self._counted: Counter[Lane] = Counter()
        self._host_rules: dict[Branch, bool] = {}
        self._allowed: dict[tuple[Branch, str], tuple[list[str], Branch | None]] = {}

    def estimate(self) -> None:
        """Fill in what is wanted of each stock. Higher tiers go first, and then buckets that have no blade."""
        works = sorted(self._works(), key=lambda work: (-work.priority, work.has_blades()))
        left: list[_Work] = []
        for _, tier in groupby(works, key=lambda work: work.priority):
            # Blades that were asked for come before new ones, or buckets that share a limit would keep trading it.
            unplaced = [work for work in tier if self._use_room(work)]
            left += [work for work in unplaced if self._add_blades(work)]
        # Tasks that get no blade are counted last, or they would use up limits that others could run under.
        for work in left:
            first, need = work.stocks[0], work.cohort.need
            each, most = first.capacity.how_many(need), first.allowance - first.new + 1 - first.unserved
            count = self._startable(work, first, most * each)
            first.unserved += -(-count // each)
            if count and not work.has_blades():
                first.starving = max(first.starving, work.priority)

    def _works(self) -> Iterator[_Work]:
        policy, offers = self.farm.policy, _Offers(self.farm.policy)
        for cohort in self.farm.index.cohorts.values() if self.stocks else ():
            if not (stocks := [self.stocks[bucket] for bucket, obstacle in offers.to(cohort) if not obstacle]):
                continue
            first = stocks[0]
            first.ready_tasks += sum(lane.count for lane in cohort.lanes)
            first.owners.update(lane.job.owner for lane in cohort.lanes)
            # The blades that came may have turned out smaller than the pool's spec could tell.
            stocks = [stock for stock in stocks if stock.capacity.holds(cohort.need)]
            too_large = None if stocks else rules.Obstacle("TooLarge", str(cohort.need))
            if obstacle := too_large or rules.cohort_obstacle(policy, cohort, None, self.farm.now()):
                first.held_back = first.held_back or obstacle
                continue
            limited = any(limit.spec and limit.spec.max_per_host is not None for limit in cohort.limits)
            lanes: dict[bool, list[Lane]] = {}
            for lane in cohort.lanes:
                lanes.setdefault(limited or self._minds_hosts(_branch(lane)), []).append(lane)
            for by_host in lanes:
                yield _Work(cohort, lanes[by_host], by_host, stocks, policy.tiers[cohort.key.tier].priority)

    def _use_room(self, work: _Work) -> bool:
        """Returns whether more of its tasks may be able to start."""
        need = work.cohort.need
        for stock in work.stocks:
            for spare in work.spares(stock):
                if most := spare.room_for(need):
                    count = self._startable(work, stock, most)
                    spare.fill(count, need, stock.needed)
                    if count < most:
                        return False
        return True

    def _add_blades(self, work: _Work) -> bool:
        """Returns whether more of its tasks may be able to start."""
        need = work.cohort.need
        for stock in work.stocks:
            each, room = stock.capacity.how_many(need), stock.new_room.room_for(need)
            most = room + self.caps.left(stock) * each
            count = self._startable(work, stock, most)
            left = stock.new_room.fill(count, need, set())
            self.caps.add(stock, -(-left // each))
            if left % each:
                stock.new_room.add("", stock.capacity.less(need, left % each))
            if count < most:
                return False
        return True

    def _startable(self, work: _Work, stock: Stock, most: int) -> int:
        """Count up to `most` more of its tasks against the caps that they run under."""
        first, count = work.stocks[0], 0
        each, pool = stock.capacity.how_many(work.cohort.need), stock.bucket.pool
        for lane in work.lanes:
            if count >= most:
                break
            hosts, bound = _NO_HOSTS, UNBOUNDED
            if work.by_host:
                hosts, masked = self._hosts_for(_branch(lane), pool)
                if masked and not hosts and self.hosts[pool]:
                    first.held_back = first.held_back or rules.Obstacle("HostMask", masked.path)
                    continue
                bound = each if masked and not hosts else bound  # one blade first, to see where they land
            if wanted := min(most - count, min(lane.count, bound) - self._counted[lane]):
                taken = self.room.take(lane, each, hosts, wanted)
                self._counted[lane] += taken
                count += taken
                if not (count or first.held_back):
                    first.held_back = next(self.room.obstacles(lane), None)
        if count:
            stock.priority = max(stock.priority, work.priority)
        return count

    def _minds_hosts(self, branch: Branch) -> bool:
        if branch not in self._host_rules:
            self._host_rules[branch] = any(
                _has_mask(above) or above.spec.max_running_tasks_per_host is not None for above in branch.lineage()
            )
        return self._host_rules[branch]

    def _hosts_for(self, branch: Branch, pool: str) -> tuple[list[str], Branch | None]:
        """The pool's hosts that the masks allow, and a branch that has a mask."""
        masked = [above for above in branch.lineage() if _has_mask(above)]
        if not masked:
            return self.hosts[pool], None
        if (key := (masked[0], pool)) not in self._allowed:
            hosts = [host for host in self.hosts[pool] if not any(rules.mask_obstacle(it, host) for it in masked)]
            self._allowed[key] = hosts, masked[0]
        return self._allowed[key]


def _branch(lane: Lane) -> Branch:
    assert lane.job.parent
    return lane.job.parent.parent


def _has_mask(branch: Branch) -> bool:
    return bool(branch.spec.hosts_mask or branch.spec.hosts_mask_exclude)
