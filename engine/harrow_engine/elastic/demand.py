"""How many blades each bucket needs: the tasks that policy would let start, packed onto blades there and to come."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from harrow.resources.pool import Blades
from harrow_engine.elastic.sizes import Bucket, sizes_of, smallest_fit
from harrow_engine.farm.farm import Farm
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.scheduler.profiles import Traits
from harrow_engine.scheduler.room import Room
from harrow_engine.state.capacity import Capacity


@dataclass(eq=False)
class Demand:
    """One bucket's part. `spare` is filled by the caller, and the rest by `estimate`."""

    capacity: Capacity
    spare: dict[str, Capacity] = field(default_factory=dict)  # by tasker: what is free, or will be once it connects
    needed: set[str] = field(default_factory=set)  # taskers whose spare room was counted on
    new: int = 0  # blades to add, within the caps on pools and on the farm
    ready_tasks: int = 0
    owners: set[str] = field(default_factory=set)
    unserved: int = 0  # tasks that could start, but for which the caps leave no blade
    held_back: rules.Obstacle | None = None

    def pack(self, count: int, need: Capacity, most_new: int) -> int:
        """Find room for tasks, adding at most `most_new` blades. Returns how many found none."""
        for name, spare in list(self.spare.items()):
            if not count:
                return 0
            if placed := min(count, spare.how_many(need)):
                self.needed.add(name)
                self.spare[name], count = spare.less(need, placed), count - placed
        each = self.capacity.how_many(need)
        for _ in range(min(most_new, -(-count // each))):
            self.new += 1
            self.spare[f"/new/{self.new}"] = self.capacity.less(need, min(each, count))
            count -= min(each, count)
        return count


def elastic_pools(farm: Farm) -> dict[str, Blades]:
    return {name: pool.blades for name, pool in farm.policy.pools.items() if pool.blades}


def buckets_for(farm: Farm, cohort: Cohort) -> Iterator[tuple[Bucket, rules.Obstacle | None]]:
    """For each pool that grows for the cohort, its own first: the size that it needs, and why that cannot serve."""
    pools, home = elastic_pools(farm), cohort.key.pool
    for name in sorted(pools, key=lambda name: name != home):
        if name == home or home in pools[name].assigned_pools:
            sizes = sizes_of(pools[name])
            size = smallest_fit(sizes, cohort.need)
            size = list(sizes)[-1] if size is None else size
            traits = Traits.in_pool(name, pools[name], sizes[size])
            yield Bucket(name, size), rules.traits_obstacle(farm.policy, traits, cohort)


def estimate(
    farm: Farm, demands: dict[Bucket, Demand], headroom: dict[str | None, int], hosts: dict[str, list[str]]
) -> None:
    """`headroom` is how many blades each pool may add, and under None the farm; it is used up as demand is met.

    `hosts` are those on which each pool's blades have been seen, which is all that is known of where the next lands.
    """
    room, tiers = Room(farm.policy, farm.index.running, farm.now()), farm.policy.tiers
    for cohort in sorted(farm.index.cohorts.values(), key=lambda c: -getattr(tiers.get(c.key.tier), "priority", 0)):
        buckets = [bucket for bucket, obstacle in buckets_for(farm, cohort) if not obstacle]
        if not buckets:
            continue
        first, count = demands[buckets[0]], 0
        each = first.capacity.how_many(cohort.need)
        for lane in cohort.lanes:
            first.ready_tasks += lane.count
            first.owners.add(lane.job.owner)
            startable, obstacle = _startable(room, lane, max(1, each), hosts.get(buckets[0].pool, []))
            count += startable
            first.held_back = first.held_back or obstacle
        if not each:  # the blades that came turned out smaller than the pool's spec could tell
            first.held_back = rules.Obstacle("TooLarge", str(cohort.need))
        for bucket in buckets:
            demand = demands[bucket]
            if count and demand.capacity.holds(cohort.need):
                before = demand.new
                count = demand.pack(count, cohort.need, max(0, min(headroom[bucket.pool], headroom[None])))
                for cap in bucket.pool, None:
                    headroom[cap] -= demand.new - before
        first.unserved += count if each else 0


def _startable(room: Room, lane: Lane, each: int, hosts: list[str]) -> tuple[int, rules.Obstacle | None]:
    masked = [
        branch for branch in rules.branches_of(lane.job) if branch.spec.hosts_mask or branch.spec.hosts_mask_exclude
    ]
    allowed = (
        [host for host in hosts if not any(rules.mask_obstacle(branch, host) for branch in masked)] if masked else hosts
    )
    if hosts and not allowed:
        return 0, rules.Obstacle("HostMask", masked[0].path)
    count = room.take(lane, each, allowed)
    if masked and not hosts:
        count = min(count, each)  # one blade first, to see where they land
    return count, None if count else next(room.obstacles(lane), None)
