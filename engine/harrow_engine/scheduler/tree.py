"""The tree of contenders, with each one's children kept in order.

A child is in its parent's ranking exactly when it may start something and has work. So the first child that has work
of a cohort, from the root down, leads to the cohort's next job.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from harrow.resources.branch import BranchSpec
from harrow_engine.policy import Policy
from harrow_engine.scheduler import ranks, rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.state.branch import Branch, Queue, paths_down_to
from harrow_engine.state.contender import Contender
from harrow_engine.state.job import Attempt, Job
from harrow_engine.state.limit import count_on
from harrow_engine.state.ranking import Rank, Ranking
from harrow_engine.timers import Timers


class Tree:
    def __init__(self, policy: Policy, timers: Timers) -> None:
        self.policy, self.timers = policy, timers
        self._serials = count()
        self._turns = count(1)
        self.root = Branch(policy.branches["/"], None, next(self._serials))
        self.branches = {"/": self.root}
        # For each cohort, the contenders below which some of it may have become able to start.
        self.opened: defaultdict[Cohort, dict[Contender, None]] = defaultdict(dict)
        self._unranked: dict[Contender, None] = {}  # their usage has changed since they were ranked
        self.reshaped = True  # branches have come or gone
        self.follow_policy()

    def clear(self, jobs: Iterable[Job]) -> None:
        """Take out these jobs, which are all that it holds. Branches and queues keep their turns."""
        self.opened.clear()
        self._unranked.clear()
        for branch in self.branches.values():
            branch.jobs, branch.hosts = 0, {}
            parents: list[Branch | Queue] = [branch, *branch.queues.values()]
            for parent in parents:
                parent.clear()
                parent.ranking = Ranking()
        for job in jobs:
            job.clear()
            job.parent = None

    def follow_policy(self) -> None:
        """Only while no job is in the tree."""
        wanted = {"/", *(step for path in self.policy.branches for step in paths_down_to(path))}
        for path in self.branches.keys() - wanted:
            parent = self.branches.pop(path).parent
            assert parent
            del parent.children[path]
            self.reshaped = True
        for path in self.policy.branches:
            self.grow(path)
        for path, branch in self.branches.items():
            branch.spec = self._spec(path)
        for branch in self.branches.values():
            for child in branch, *branch.queues.values():
                self.rerank(child)

    def _spec(self, path: str) -> BranchSpec:
        """A branch that exists only because one below it was declared has the defaults."""
        return self.policy.branches.get(path) or BranchSpec.parse({"path": path})

    def grow(self, path: str) -> None:
        parent = self.root
        for step in paths_down_to(path):
            if step not in self.branches:
                branch = Branch(self._spec(step), parent, next(self._serials))
                self.branches[step] = parent.children[step] = branch
                self.reshaped = True
                self.rerank(branch)
            parent = self.branches[step]

    def enter(self, job: Job, branch: Branch) -> None:
        owner = "" if branch.spec.solve_jobs else job.owner
        if owner not in branch.queues:
            branch.queues[owner] = Queue(branch, owner, next(self._serials))
            self.rerank(branch.queues[owner])
        job.parent = branch.queues[owner]
        branch.jobs += 1
        for attempt in job.attempts.values():
            self.count(attempt, +1)
        self.rerank(job)

    def leave(self, job: Job) -> None:
        """Only once its lanes are hidden."""
        assert job.parent
        for attempt in job.attempts.values():
            self.count(attempt, -1)
        job.parent.parent.jobs -= 1
        job.parent = job.rank = None

    def show(self, lane: Lane) -> None:
        if lane.cohort not in lane.job.waiting:
            self.opened[lane.cohort][lane.job] = None
            _gain(lane.job, lane.cohort, lane)

    def hide(self, lane: Lane) -> None:
        if lane.cohort in lane.job.waiting:
            _lose(lane.job, lane.cohort)

    def open(self, cohorts: Iterable[Cohort], below: Contender | None = None) -> None:
        for cohort in cohorts:
            cohort.shut = False
            self.opened[cohort][below or self.root] = None

    def count(self, attempt: Attempt, change: int, served: bool = False) -> None:
        """Account for an attempt that starts or ends, from its job up to the root."""
        turn, slots, host = next(self._turns) if served else 0, change * attempt.taken.slots, attempt.blade.host.name
        contender: Contender | None = attempt.job
        while contender:
            contender.running_tasks += change
            contender.running_slots += slots
            contender.served = turn or contender.served
            if isinstance(contender, Branch):
                count_on(contender.hosts, host, change)
                if served and contender.spec.max_tasks_per_second is not None:
                    contender.recent_starts.append(attempt.started)
                    self.timers.after(1, self._forget_start, contender)
            if served:  # the next choice follows at once
                self.rerank(contender)
            else:
                self._unranked[contender] = None
            contender = contender.parent

    def catch_up(self) -> None:
        """Before ranks are read. Of the many tasks that end between two passes, most share their branches."""
        while self._unranked:
            self.rerank(self._unranked.popitem()[0])

    def _forget_start(self, branch: Branch) -> None:
        branch.recent_starts.popleft()
        self.rerank(branch)

    def nearest(self, path: str) -> str:
        """Return the path of a branch, or of the nearest above it if it has gone."""
        while path not in self.branches:
            path = path.rpartition("/")[0] or "/"
        return path

    def rerank(self, contender: Contender) -> None:
        old, new, parent = contender.rank, self._rank(contender), contender.parent
        contender.rank = new
        if not contender.kinds or old == new:
            return
        if old and new and parent:
            parent.ranking.move(old, new)
            return
        if not old:
            self.open(contender.waiting, contender)
        if not parent:
            return
        if new:
            parent.ranking.add(new)
        elif old:
            parent.ranking.remove(old)
        for cohort in contender.waiting:
            _count_child(parent, cohort, +1 if new else -1)

    def _rank(self, contender: Contender) -> Rank | None:
        if isinstance(contender, Job):
            if contender.parent is None or contender.fault or any(rules.job_obstacles(contender, self.timers.now())):
                return None
            return ranks.job_rank(contender, ranks.mode_of(self.policy, contender.spec.tier))
        if isinstance(contender, Branch):
            return None if rules.branch_obstacle(contender) else ranks.child_rank(contender)
        assert isinstance(contender, Queue)
        return ranks.child_rank(contender)


def _gain(contender: Contender, cohort: Cohort, held: Lane | int) -> None:
    """It had no work of this cohort."""
    had_work = contender.kinds
    contender.waiting[cohort] = held
    contender.kinds |= cohort.bit
    if contender.rank and (parent := contender.parent):
        (parent.ranking.note_new_kind if had_work else parent.ranking.add)(contender.rank)
        _count_child(parent, cohort, +1)


def _lose(contender: Contender, cohort: Cohort) -> None:
    del contender.waiting[cohort]
    contender.kinds ^= cohort.bit
    if contender.rank and (parent := contender.parent):
        if not contender.kinds:
            parent.ranking.remove(contender.rank)
        _count_child(parent, cohort, -1)


def _count_child(parent: Contender, cohort: Cohort, change: int) -> None:
    if cohort not in parent.waiting:
        _gain(parent, cohort, change)
    elif parent.waiting[cohort] + change:
        parent.waiting[cohort] += change
    else:
        _lose(parent, cohort)
