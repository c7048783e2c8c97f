"""The tree of contenders, with each one's children kept in order for each cohort.

A child is in its parent's list for a cohort exactly when it may start something and has work of that cohort. So the
first entry of each list, from the root down, is the cohort's next job, and nothing that cannot run is ever scanned.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from harrow.resources.branch import BranchSpec
from harrow_engine.policy import Policy
from harrow_engine.scheduler import ranks, rules
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.state.branch import Branch, Queue, paths_down_to
from harrow_engine.state.contender import Contender, Rank
from harrow_engine.state.job import Attempt, Job
from harrow_engine.state.limit import count_on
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
        self.reshaped = True  # branches have come or gone
        self.follow_policy()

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
            lane.job.waiting[lane.cohort] = lane
            self._link(lane.job, lane.cohort)

    def hide(self, lane: Lane) -> None:
        if lane.cohort in lane.job.waiting:
            self._unlink(lane.job, lane.cohort)
            del lane.job.waiting[lane.cohort]

    def open(self, cohorts: Iterable[Cohort], below: Contender | None = None) -> None:
        for cohort in cohorts:
            self.opened[cohort][below or self.root] = None

    def count(self, attempt: Attempt, change: int, served: bool = False) -> None:
        """Account for an attempt that starts or ends, from its job up to the root."""
        turn = next(self._turns) if served else 0
        contender: Contender | None = attempt.job
        while contender:
            contender.running_tasks += change
            contender.running_slots += change * attempt.taken.slots
            contender.served = turn or contender.served
            if isinstance(contender, Branch):
                count_on(contender.hosts, attempt.blade.host.name, change)
                if served and contender.spec.max_tasks_per_second is not None:
                    contender.recent_starts.append(attempt.started)
                    self.timers.at(attempt.started + 1, self._forget_start, contender)
            self.rerank(contender)
            contender = contender.parent

    def _forget_start(self, branch: Branch) -> None:
        branch.recent_starts.popleft()
        self.rerank(branch)

    def rerank(self, contender: Contender) -> None:
        old, new = contender.rank, self._rank(contender)
        if old == new:
            return
        if old and new and contender.parent:
            for cohort in contender.waiting:
                siblings = contender.parent.waiting[cohort]
                del siblings[bisect_left(siblings, old)]
                insort(siblings, new)
            contender.rank = new
            return
        for cohort in contender.waiting:
            self._unlink(contender, cohort)
        contender.rank = new
        for cohort in contender.waiting:
            self._link(contender, cohort)

    def _rank(self, contender: Contender) -> Rank | None:
        if isinstance(contender, Job):
            if contender.parent is None or any(rules.job_obstacles(contender, self.timers.now())):
                return None
            return ranks.job_rank(contender, ranks.mode_of(self.policy, contender.spec.tier))
        assert isinstance(contender, Branch | Queue)
        if isinstance(contender, Branch) and rules.branch_obstacle(contender):
            return None
        return ranks.child_rank(contender)

    def _link(self, contender: Contender, cohort: Cohort) -> None:
        self.opened[cohort][contender] = None
        while contender.rank and (parent := contender.parent):
            if siblings := parent.waiting.get(cohort):
                insort(siblings, contender.rank)
                return
            parent.waiting[cohort] = [contender.rank]
            contender = parent

    def _unlink(self, contender: Contender, cohort: Cohort) -> None:
        while contender.rank and (parent := contender.parent):
            siblings = parent.waiting[cohort]
            del siblings[bisect_left(siblings, contender.rank)]
            if siblings:
                return
            del parent.waiting[cohort]
            contender = parent
