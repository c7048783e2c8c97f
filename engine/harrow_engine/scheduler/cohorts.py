"""Ready tasks, grouped so that a decision never looks at them one by one.

A *lane* is one job's ready tasks with one requirement. A *cohort* is the lanes that every blade treats alike, so
that a full limit or a missing service rules out all of them with one test.
"""

import heapq
from typing import TYPE_CHECKING, NamedTuple

from harrow.service import parse_service
from harrow_engine.graph.tasks import READY
from harrow_engine.state.capacity import Requirement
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


class Lane:
    __slots__ = ("_stretches", "cohort", "count", "job", "requirement")
    cohort: Cohort

    def __init__(self, job: Job, requirement: Requirement) -> None:
        self.job = job
        self.requirement = requirement
        self.count = 0
        self._stretches: list[tuple[int, int]] = []  # a heap of tid ranges, which may hold tasks that have left

    def add(self, tid: int, count: int) -> None:
        heapq.heappush(self._stretches, (tid, tid + count))
        self.count += count

    def first(self) -> int:
        job = self.job
        while True:
            start, stop = self._stretches[0]
            tid = job.tasks.states.find(READY, start, stop)
            if tid < 0:
                heapq.heappop(self._stretches)
            elif len(job.lanes) > 1 and job.requirement(tid) != self.requirement:
                heapq.heapreplace(self._stretches, (tid + 1, stop))
            else:
                heapq.heapreplace(self._stretches, (tid, stop))
                if self._stretches[0][0] == tid:
                    return tid
