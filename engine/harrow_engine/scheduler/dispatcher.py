"""The choice itself: tier, then pool, then branch, then job, then task.

Between passes no free blade can start anything. So a pass looks only at what has changed since: blades that were
freed, and cohorts in which something opened.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.scheduler.index import Index
from harrow_engine.scheduler.room import Room
from harrow_engine.state.blade import Blade
from harrow_engine.state.branch import Branch
from harrow_engine.state.contender import Contender, Rank
from harrow_engine.state.job import Job


class Dispatcher:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.holds: dict[Blade, Lane] = {}  # blades that are left to empty for a large task
        self._held: Counter[Lane] = Counter()
        self._resting: list[Blade] = []  # found nothing in this pass, and are unlisted until it ends

    def choices(self) -> Iterator[tuple[Blade, Lane]]:
        """Each pair must be started before the next is asked for."""
        index = self.index
        index.refresh()
        while not self._full() and (index.tree.opened or index.freed or self._drop_needless_holds()):
            opened = [cohort for cohort in index.tree.opened if cohort in index.tree.root.waiting]
            index.tree.opened.clear()
            for cohort in sorted(opened, key=self._standing) if len(opened) > 1 else opened:
                yield from self._offer(cohort)
            freed, index.freed = index.freed, {}
            for blade in freed:
                while blade.listed and not self._full() and (lane := self._choose(blade)):
                    yield blade, lane
            while self._resting:
                index.relist(self._resting.pop())

    def _full(self) -> bool:
        return rules.farm_obstacle(self.index.policy, self.index.running) is not None

    def _standing(self, cohort: Cohort) -> list[object]:
        """Decides which cohort gets a scarce licence when they want different blades."""
        tier = self.index.policy.tiers.get(cohort.key.tier)
        standing: list[object] = [-tier.priority if tier else 0, cohort.key.tier]
        contender: Contender = self.index.tree.root
        while not isinstance(contender, Job):
            standing.append(rank := contender.waiting[cohort][0])
            contender = rank[-1]
        return standing

    def _offer(self, cohort: Cohort) -> Iterator[tuple[Blade, Lane]]:
        """Let the blades that suit the cohort choose, until it has nothing left that could start."""
        index, root = self.index, self.index.tree.root
        while root.rank and cohort in root.waiting and not self._full():
            if rules.cohort_obstacle(index.policy, cohort, None, index.timers.now()):
                return
            if not (blade := self._best_blade(cohort)):
                return
            fits = blade.free.holds(cohort.need)
            if lane := self._choose(blade):
                yield blade, lane
            elif not _descend(root, [cohort], None, partial(self._wants_a_blade, fits)):
                return

    def _wants_a_blade(self, fits: bool, lane: Lane) -> bool:
        return not rules.lane_obstacle(lane, None) and (fits or self._may_hold(lane))

    def _best_blade(self, cohort: Cohort) -> Blade | None:
        """The pool's own blades first; then busy ones, so that others can go idle; then the smallest."""
        need, now = cohort.need, self.index.timers.now()
        licensed = next(
            (
                limit.tally().hosts
                for limit in cohort.limits
                if limit.per_host and (cap := rules.farm_cap(limit, now)) is not None and limit.used() >= cap
            ),
            None,
        )
        if licensed is not None:  # no other host can take it, however many are idle
            blades = [blade for blade in self.index.blades_on(licensed) if blade.listed]
        else:
            blades = [
                profile.fullest_with_room(need) or profile.free[-1][2] for profile in cohort.profiles if profile.free
            ]

        def preference(blade: Blade) -> tuple[object, ...]:
            assert blade.profile
            size, rank = blade.facts.capacity, cohort.profiles[blade.profile]
            return not blade.free.holds(need), rank, not blade.attempts, size.gpus, size.memory, blade.listed

        return min((blade for blade in blades if blade.profile in cohort.profiles), key=preference, default=None)

    def _choose(self, blade: Blade) -> Lane | None:
        """The lane whose first task the blade starts now."""
        index, root, host = self.index, self.index.tree.root, blade.host.name
        assert blade.profile
        self._drop_hold(blade)
        now, accepts = index.timers.now(), partial(self._accepts, blade)
        for band in blade.profile.bands.values() if root.rank else ():
            cohorts = [
                cohort
                for cohort in band
                if cohort in root.waiting and not rules.cohort_obstacle(index.policy, cohort, host, now)
            ]
            if cohorts and (lane := _descend(root, cohorts, host, accepts)):
                if blade.free.holds(lane.cohort.need):
                    return lane
                self.holds[blade] = lane
                self._held[lane] += 1
                break
        blade.profile.list_blade(blade, available=False)
        self._resting.append(blade)
        return None

    def _accepts(self, blade: Blade, lane: Lane) -> bool:
        return not (
            rules.lane_obstacle(lane, blade.host.name)
            or rules.suitability_obstacle(lane, blade)
            or rules.preference_obstacle(lane, blade)
        ) and (blade.free.holds(lane.cohort.need) or self._may_hold(lane))

    def _room(self, lane: Lane) -> int:
        """How many of its tasks could start if blades had room. One may always try where a cap counts by host."""
        if not lane.count:
            return 0
        room = Room(self.index.policy, self.index.running, self.index.timers.now())
        return 0 if any(room.obstacles(lane)) else max(1, room.take(lane, 1, []))

    def _may_hold(self, lane: Lane) -> bool:
        return self._held[lane] < self._room(lane)

    def _drop_hold(self, blade: Blade) -> None:
        if self.holds and (lane := self.holds.pop(blade, None)):
            self._held[lane] -= 1
            if not self._held[lane]:
                del self._held[lane]

    def _drop_needless_holds(self) -> bool:
        """A held blade is let go when its task has started elsewhere, or may no longer start."""
        surplus = {lane: held - self._room(lane) for lane, held in self._held.items()}
        for blade, lane in list(self.holds.items()):
            if surplus[lane] > 0 or not blade.listed:
                surplus[lane] -= 1
                self._drop_hold(blade)
                self.index.freed[blade] = self.index.tree.opened[lane.cohort] = None
        return bool(self.index.freed)


def _descend(
    contender: Contender, cohorts: list[Cohort], host: str | None, accepts: Callable[[Lane], bool]
) -> Lane | None:
    """The first acceptable lane below a contender, among `cohorts`, all of which it has work in."""
    if isinstance(contender, Job):
        lanes: list[Lane] = [contender.waiting[cohort] for cohort in cohorts]
        return next(filter(accepts, sorted(lanes, key=Lane.first) if len(lanes) > 1 else lanes), None)
    if host and isinstance(contender, Branch) and rules.branch_host_obstacle(contender, host):
        return None
    lists: list[list[Rank]] = [contender.waiting[cohort] for cohort in cohorts]
    previous = None
    for rank in heapq.merge(*lists) if len(lists) > 1 else lists[0]:
        if (child := rank[-1]) is not previous:
            if lane := _descend(child, [cohort for cohort in cohorts if cohort in child.waiting], host, accepts):
                return lane
            previous = child
    return None
