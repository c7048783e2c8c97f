"""Ready tasks, grouped so that a decision never looks at them one by one.

A *lane* is one job's ready tasks with one requirement. A *cohort* is the lanes that every blade treats alike, so
that a full limit or a missing service rules out all of them with one test. Where a task would rather run is
kept inside its lane, or a failure on every host would make a cohort for each.
"""

import heapq
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from harrow.service import parse_service
from harrow_engine.graph.tasks import READY
from harrow_engine.state.capacity import ANYWHERE, UNBOUNDED, Preference, Requirement
from harrow_engine.state.job import Job
from harrow_engine.state.limit import Limit

if TYPE_CHECKING:
    from harrow_engine.scheduler.profiles import Profile


class CohortKey(NamedTuple):
    tier: str
    pool: str
    exclusive: bool
    requirement: Requirement
    owner: str  # empty unless the owner has reached the maxPerOwner of one of its limits


class Cohort:
    __slots__ = ("bit", "key", "lanes", "limits", "need", "profiles", "service", "shut", "unhindered")

    def __init__(self, key: CohortKey, limits: list[Limit], bit: int) -> None:
        self.bit = bit  # its own among the cohorts of the moment, so that a set of them is one number
        self.key = key
        self.limits = limits
        self.need = key.requirement.capacity
        self.service = parse_service(key.requirement.service)
        self.unhindered = False  # only a change of policy could hold all of it back
        self.shut = False  # it was found held back on every host, and nothing has opened it since
        self.lanes: dict[Lane, None] = {}
        self.profiles: dict[Profile, int] = {}  # those that may run it, and how each ranks its pool


class _Tids:
    """The ready tasks of a lane that have one preference."""

    __slots__ = ("_latest", "_stretches", "count", "lowest")

    def __init__(self) -> None:
        self.count = 0
        self.lowest = UNBOUNDED  # no tid here is lower
        self._stretches: list[tuple[int, int]] = []  # a heap of tid ranges, which may hold tasks that have left
        self._latest = 0, 0  # not in the heap yet, so that tasks which come one by one make one range

    def add(self, tid: int, count: int) -> None:
        if tid != self._latest[1]:
            self._file_latest()
            self._latest = tid, tid
        self._latest = self._latest[0], tid + count
        self.count += count

    def _file_latest(self) -> None:
        if self._latest[0] < self._latest[1]:
            heapq.heappush(self._stretches, self._latest)
            self._latest = 0, 0

    def first(self, job: Job, filed_under: tuple[Requirement, Preference] | None) -> int:
        """Return the lowest tid. A range may hold other lanes' tasks, which `filed_under` tells from its own."""
        self._file_latest()
        while True:
            start, stop = self._stretches[0]
            tid = job.tasks.states.find(READY, start, stop)
            if tid < 0:
                heapq.heappop(self._stretches)
            elif filed_under and (job.requirement(tid), job.preference(tid)) != filed_under:
                heapq.heapreplace(self._stretches, (tid + 1, stop))
            else:
                heapq.heapreplace(self._stretches, (tid, stop))
                if self._stretches[0][0] == tid:
                    return tid


class Lane:
    __slots__ = ("_order", "cohort", "count", "job", "preferences", "requirement")
    cohort: Cohort

    def __init__(self, job: Job, requirement: Requirement) -> None:
        self.job = job
        self.requirement = requirement
        self.count = 0
        self.preferences: dict[Preference, _Tids] = {}
        self._order: list[tuple[int, Preference]] = []  # a heap of those by `lowest`, with outdated entries in it

    @property
    def is_choosy(self) -> bool:
        """Whether some of its tasks mind where they run."""
        return len(self.preferences) > (ANYWHERE in self.preferences)

    @property
    def lowest(self) -> int:
        """No tid here is lower."""
        return self._order[0][0]

    def add(self, tid: int, count: int, preference: Preference) -> None:
        tids = self.preferences.get(preference) or self.preferences.setdefault(preference, _Tids())
        tids.add(tid, count)
        self.count += count
        if tid < tids.lowest:
            tids.lowest = tid
            heapq.heappush(self._order, (tid, preference))

    def remove(self, count: int, preference: Preference) -> None:
        self.count -= count
        self.preferences[preference].count -= count
        if not self.preferences[preference].count:
            del self.preferences[preference]

    def first(self, accepts: Callable[[Preference], bool] | None = None) -> int | None:
        """Return the lowest tid whose preference is accepted. A refusal passes over all tasks that share it."""
        order, mixed = self._order, len(self.job.lanes) > 1 or len(self.preferences) > 1
        refused, found = [], None
        while order and found is None:
            lowest, preference = order[0]
            if (tids := self.preferences.get(preference)) is None or tids.lowest != lowest:
                heapq.heappop(order)
                continue
            tids.lowest = tids.first(self.job, (self.requirement, preference) if mixed else None)
            heapq.heapreplace(order, (tids.lowest, preference))
            if order[0] != (tids.lowest, preference):
                continue
            if accepts is None or accepts(preference):
                found = tids.lowest
            else:
                refused.append(heapq.heappop(order))
        for entry in refused:
            heapq.heappush(order, entry)
        return found
