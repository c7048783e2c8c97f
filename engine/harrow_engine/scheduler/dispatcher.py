"""The choice itself: tier, then pool, then branch, then job, then task.

Between passes no free blade can start anything. So a pass looks only at what has changed since: blades that were
freed, and cohorts in which something opened.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.scheduler.index import Index
from harrow_engine.scheduler.room import Room
from harrow_engine.state.blade import Blade
from harrow_engine.state.branch import Branch, Queue
from harrow_engine.state.contender import Contender
from harrow_engine.state.job import Job

Choice = tuple[Blade, Lane, int]  # with the tid


class Dispatcher:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.holds: dict[Blade, Lane] = {}  # blades that are left to empty for a large task
        self._held: dict[Lane, dict[Blade, None]] = {}
        self._resting: dict[Blade, None] = {}  # found nothing in this pass, and are unlisted until it ends
        self._pass: Iterator[Choice | None] | None = None  # the one that is under way

    def choices(self) -> Iterator[Choice | None]:
        """Yield what can start now, and None after each search that found nothing.

        Each choice must be started before the next is asked for. The caller may stop after any of them, and the next
        call goes on with the same pass.
        """
        self.index.refresh()
        if self._pass is None:
            self._pass = self._new_pass()
        return self._pass

    @property
    def in_pass(self) -> bool:
        return self._pass is not None

    def forget(self) -> None:
        """Drop the pass and every hold, because the index is about to be built anew."""
        self.holds, self._held, self._resting, self._pass = {}, {}, {}, None

    def _new_pass(self) -> Iterator[Choice | None]:
        index = self.index
        while not self._full() and (index.tree.opened or index.freed or self._drop_needless_holds()):
            if index.tree.opened:
                yield from self._offer_opened()
            freed, index.freed = index.freed, {}
            for blade in freed:
                while blade.listed and not self._full():
                    yield self._choose(blade)
                if not blade.listed and blade not in self._resting:
                    self._release(blade)
            while self._resting:
                index.relist(self._resting.popitem()[0])
        self._pass = None

    def _full(self) -> bool:
        return rules.farm_obstacle(self.index.policy, self.index.running) is not None

    def _offer_opened(self) -> Iterator[Choice | None]:
        """Cohorts that want different blades may want the same licence, so the one with the best job goes first."""
        tree = self.index.tree
        opened, tree.opened = tree.opened, defaultdict(dict)
        for _, cohorts in groupby(sorted(opened, key=self._tier_order), key=self._tier_order):
            # One that has gone may have passed its bit on.
            offers = {it.bit: self._offer(it, opened[it]) for it in cohorts if it in tree.root.waiting}
            wanted = sum(offers)
            while bit := _best_bit(tree.root, wanted):
                try:
                    choice = next(offers[bit])
                except StopIteration:
                    choice, wanted = None, wanted ^ bit
                yield choice

    def _tier_order(self, cohort: Cohort) -> tuple[float, str]:
        tier = self.index.policy.tiers.get(cohort.key.tier)
        return -tier.priority if tier else 0, cohort.key.tier

    def _offer(self, cohort: Cohort, below: dict[Contender, None]) -> Iterator[Choice | None]:
        """Let the blades that suit the cohort choose, until nothing that opened in it is left to start."""
        index, root = self.index, self.index.tree.root
        opened = list(below)
        likely: list[Blade] | None = None
        while not self._full():
            while opened and not _in_the_running(opened[-1], cohort):
                opened.pop()
            if not opened or rules.cohort_obstacle(index.policy, cohort, None, index.timers.now()):
                return
            while likely and not (likely[-1].listed and likely[-1].free.holds(cohort.need)):
                likely.pop()
            if not (blade := likely[-1] if likely else self._best_blade(cohort)):
                return
            fits = blade.free.holds(cohort.need)
            yield (choice := self._choose(blade))
            if choice:
                continue
            if not fits and not _descend(root, cohort.bit, None, self._first_to_hold_for):
                return
            if likely is None:  # it minds where it runs, and the likeliest place is one that has just been left
                likely = [freed for freed in index.freed if freed.profile in cohort.profiles]

    def _best_blade(self, cohort: Cohort) -> Blade | None:
        """The pool's own blades first; then busy ones, so that others can go idle; then the smallest."""
        need, licensed = cohort.need, _licensed_hosts(cohort, self.index.timers.now())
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

    def _choose(self, blade: Blade) -> Choice | None:
        """Choose the task that the blade starts now. If there is none, it rests until the pass ends."""
        index, root, host = self.index, self.index.tree.root, blade.host.name
        assert blade.profile
        was_held = blade in self.holds
        self._drop_hold(blade)
        pick = partial(self._first_for, blade)
        for band in blade.profile.bands.values() if root.rank else ():
            wanted = 0
            for cohort in band:
                if cohort.unhindered or (not cohort.shut and self._may_start(cohort, host)):
                    wanted |= cohort.bit
            if wanted & root.kinds and (found := _descend(root, wanted, host, pick)):
                tid, lane = found
                if blade.free.holds(lane.cohort.need):
                    if was_held:  # what room is left may go to work that the hold kept out
                        index.freed[blade] = None
                    return blade, lane, tid
                self.holds[blade] = lane
                self._held.setdefault(lane, {})[blade] = None
                break
        blade.profile.list_blade(blade, available=False)
        self._resting[blade] = None
        return None

    def _may_start(self, cohort: Cohort, host: str) -> bool:
        policy, now = self.index.policy, self.index.timers.now()
        if cohort not in self.index.tree.root.waiting:
            return False
        if not rules.cohort_obstacle(policy, cohort, host, now):
            return True
        cohort.shut = rules.cohort_obstacle(policy, cohort, None, now) is not None
        return False

    def _first_for(self, blade: Blade, lane: Lane) -> int | None:
        if rules.lane_obstacle(lane, blade.host.name) or rules.suitability_obstacle(lane, blade):
            return None
        tid = rules.first_task(lane, blade)
        return tid if tid is None or blade.free.holds(lane.cohort.need) or self._may_hold(lane) else None

    def _first_to_hold_for(self, lane: Lane) -> int | None:
        return lane.first() if self._may_hold(lane) else None

    def _room(self, lane: Lane) -> int:
        """How many of its tasks could start if blades had room. One may always try where a cap counts by host."""
        if not lane.count:
            return 0
        room = Room(self.index.policy, self.index.running, self.index.timers.now())
        return 0 if any(room.obstacles(lane)) else max(1, room.take(lane, 1, [], lane.count))

    def _may_hold(self, lane: Lane) -> bool:
        return len(self._held.get(lane, ())) < self._room(lane)

    def _drop_hold(self, blade: Blade) -> None:
        if self.holds and (lane := self.holds.pop(blade, None)):
            del self._held[lane][blade]
            if not self._held[lane]:
                del self._held[lane]

    def _release(self, blade: Blade) -> None:
        if lane := self.holds.get(blade):
            self._drop_hold(blade)
            self.index.freed[blade] = None
            self.index.tree.open([lane.cohort], lane.job)

    def _drop_needless_holds(self) -> bool:
        """A held blade is let go when its task has started elsewhere, or may no longer start."""
        for lane, held in list(self._held.items()):
            room = self._room(lane)
            for place, blade in enumerate(list(held)):
                if place >= room or (blade.profile and rules.choosiness_obstacle(lane, blade)):
                    self._release(blade)
        return bool(self.index.freed)


def _licensed_hosts(cohort: Cohort, now: float) -> Iterable[str] | None:
    """If one of its limits counts hosts and is full: the hosts that have it."""
    for limit in cohort.limits:
        if limit.per_host and (cap := rules.farm_cap(limit, now)) is not None and limit.used() >= cap:
            return limit.tally().hosts
    return None


def _in_the_running(contender: Contender, cohort: Cohort) -> bool:
    if cohort not in contender.waiting:
        return False
    above = contender
    while above.rank and above.parent:
        above = above.parent
    return above.rank is not None


def _best_bit(contender: Branch | Queue | Job, wanted: int) -> int:
    """Return one of the `wanted` cohorts' bits that their best job has, or 0 if none of them has work."""
    if not (wanted := wanted & contender.kinds):
        return 0
    while wanted & (wanted - 1) and not isinstance(contender, Job):
        contender = next(contender.ranking.having(wanted))
        wanted &= contender.kinds
    return wanted & -wanted


def _descend(
    contender: Branch | Queue | Job, wanted: int, host: str | None, pick: Callable[[Lane], int | None]
) -> tuple[int, Lane] | None:
    """Find the first task that is picked below a contender, among the cohorts whose bits are `wanted`."""
    if isinstance(contender, Job):
        best: tuple[int, Lane] | None = None
        for cohort, lane in contender.waiting.items():
            if cohort.bit & wanted and not (best and best[0] < lane.lowest):
                tid = pick(lane)
                if tid is not None and not (best and best[0] < tid):
                    best = tid, lane
        return best
    if host and isinstance(contender, Branch) and rules.branch_host_obstacle(contender, host):
        return None
    for child in contender.ranking.having(wanted):
        if found := _descend(child, wanted, host, pick):
            return found
    return None
