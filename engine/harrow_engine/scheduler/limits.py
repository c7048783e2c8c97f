"""Which waiting work each limit holds back, so that a returned licence wakes only what it can help."""

from collections import defaultdict

from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.scheduler.tree import Tree
from harrow_engine.state.job import Attempt
from harrow_engine.state.limit import Limit


class Waiters:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._cohorts: defaultdict[Limit, dict[str, dict[Cohort, None]]] = defaultdict(dict)  # then by owner
        self._job_caps: dict[Limit, tuple[int | None, bool]] = {}  # those under which its lanes were placed
        self._mingled: defaultdict[tuple[Limit, str], dict[Lane, None]] = defaultdict(dict)  # by limit and owner

    def add(self, cohort: Cohort) -> None:
        for limit in cohort.limits:
            self._job_caps.setdefault(limit, _job_cap(limit))
            self._cohorts[limit].setdefault(cohort.key.owner, {})[cohort] = None

    def remove(self, cohort: Cohort) -> None:
        for limit in cohort.limits:
            owners = self._cohorts[limit]
            del owners[cohort.key.owner][cohort]
            if not owners[cohort.key.owner]:
                del owners[cohort.key.owner]
            if not owners:
                del self._cohorts[limit], self._job_caps[limit]

    def add_lane(self, lane: Lane) -> None:
        for limit in () if lane.cohort.key.owner else lane.cohort.limits:
            self._mingled[limit, lane.job.owner][lane] = None
        self.place(lane)

    def remove_lane(self, lane: Lane) -> None:
        self.tree.hide(lane)
        for limit in () if lane.cohort.key.owner else lane.cohort.limits:
            del self._mingled[limit, lane.job.owner][lane]
            if not self._mingled[limit, lane.job.owner]:
                del self._mingled[limit, lane.job.owner]

    def to_set_apart(self, limit: Limit, owner: str) -> list[Lane]:
        """Owners share cohorts, which keeps those few, until one of them reaches a cap that the others have not."""
        return list(self._mingled.get((limit, owner), ())) if owner_at_cap(limit, owner) else []

    def place(self, lane: Lane) -> None:
        """Work that no blade can run, or whose job has all it may, stays out of the tree, where it would cost time."""
        if lane.cohort.profiles and not rules.lane_obstacle(lane, None):
            self.tree.show(lane)
        else:
            self.tree.hide(lane)

    def reopen(self, limit: Limit) -> None:
        """Any of its caps may have changed."""
        cohorts = [cohort for owned in self._cohorts.get(limit, {}).values() for cohort in owned]
        self.tree.open(cohorts)
        if cohorts and self._job_caps[limit] != _job_cap(limit):
            self._job_caps[limit] = _job_cap(limit)
            for lane in (lane for cohort in cohorts for lane in cohort.lanes):
                self.place(lane)

    def count(self, limit: Limit, attempt: Attempt, change: int) -> None:
        job, spec = attempt.job, limit.spec
        limit.count(job.owner, job.jid, attempt.blade.host.name, change)
        if spec is None:
            return
        if change < 0 and _just_below(limit, None, rules.farm_cap(limit, self.tree.timers.now())):
            self.reopen(limit)
        elif change < 0 and _just_below(limit, job.owner, spec.max_per_owner):
            self.tree.open(self._cohorts.get(limit, {}).get(job.owner, ()))
        if spec.max_per_job is not None:
            for lane in job.lanes.values():
                self.place(lane)
            if change < 0:
                self.tree.open(job.waiting, job)


def owner_at_cap(limit: Limit, owner: str) -> bool:
    return limit.spec is not None and (cap := limit.spec.max_per_owner) is not None and limit.used(owner) >= cap


def _just_below(limit: Limit, holder: str | None, cap: int | None) -> bool:
    """Whether the task that has just ended may have been the one that kept others out."""
    return cap is not None and limit.used(holder) + 1 >= cap


def _job_cap(limit: Limit) -> tuple[int | None, bool]:
    return limit.spec.max_per_job if limit.spec else None, limit.per_host
