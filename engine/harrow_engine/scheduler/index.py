"""The scheduler's picture of the farm, kept current by events: ready work on one side, blades on the other."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from harrow.resources.branch import normalise_path
from harrow.resources.common import Model
from harrow.resources.limit import LimitSpec
from harrow.service import is_pattern
from harrow_engine.policy import Policy, is_automatic
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Cohort, CohortKey, Lane
from harrow_engine.scheduler.limits import Waiters, owner_at_cap
from harrow_engine.scheduler.profiles import Profile, Traits, matches, matching, names_of
from harrow_engine.scheduler.tree import Tree
from harrow_engine.state.blade import Blade
from harrow_engine.state.branch import Branch, paths_down_to
from harrow_engine.state.capacity import ANYWHERE, Capacity
from harrow_engine.state.job import Attempt, Job
from harrow_engine.state.limit import Limit
from harrow_engine.timers import Timers

_ONE_SLOT = Capacity(1)  # fits any free blade, so none is ever held for it
LANES_AT_ONCE = 100  # a job with more is filed again in slices
# What is changed often, or in a crisis. Any other edit has every job filed anew, which stalls a large farm.
_QUICK: dict[str, Any] = {
    "Tier": {"paused"},
    "Pool": {"blades": {"min", "max", "max_pending", "max_idle_seconds", "max_life_seconds"}},
    "Branch": {"paused", "priority", "max_running_tasks"},
    "Limit": LimitSpec.model_fields.keys() - {"max_per_owner", "counting"},
}


class Index:
    """All of it follows from the jobs, the blades and the policy, so it can be built anew at any time."""

    def __init__(self, policy: Policy, timers: Timers, on_fault: Callable[[Exception], object]) -> None:
        """`on_fault` deals with an error in `refresh`, which any reader may call."""
        self.policy, self.timers, self._on_fault = policy, timers, on_fault
        self.tree = Tree(policy, timers)
        self.jobs: dict[Job, None] = {}
        self.blades: dict[Blade, None] = {}
        self.limits: dict[str, Limit] = {}
        self.moved: list[Job] = []  # to another branch, by a change of policy; the farm has yet to store that
        self.unfiled: list[Job] = []  # whose tasks were blocked, for the farm to release again in slices
        self.stale = False  # the policy has changed
        self._clear()

    def _clear(self) -> None:
        self.cohorts: dict[CohortKey, Cohort] = {}
        self.profiles: dict[Traits, Profile] = {}
        self.freed: dict[Blade, None] = {}  # blades that may be able to start something
        self._bits = 0  # those that cohorts have
        self._choosy: dict[Lane, None] = {}  # lanes with tasks that wait for some blades only while those are there
        self._blades_changed = False  # since those lanes were last offered
        self._measuring: dict[Cohort, None] = {}  # cohorts whose service asks for metrics
        self._waiters = Waiters(self.tree)
        self._keys: set[str] = set()
        self._patterns: set[str] = set()
        self._blades_named: defaultdict[str, dict[Blade, None]] = defaultdict(dict)

    @property
    def running(self) -> int:
        return self.tree.root.running_tasks

    def refresh(self) -> None:
        """Do what was put off so that a burst of changes would cost one pass."""
        try:
            if self.stale:
                self.rebuild()
            self.tree.catch_up()
            if self._blades_changed:
                self._blades_changed = False
                for lane in self._choosy:
                    self.tree.open([lane.cohort], lane.job)
        except Exception as error:
            self._on_fault(error)

    def rebuild(self) -> None:
        """Forget all that was worked out, and file every blade, job and lane again."""
        self._clear()
        self.tree.clear(self.jobs)
        self.tree.follow_policy()
        for limit in self.limits.values():
            limit.spec, limit.tallies = self.policy.limits.get(limit.name), {}
        for blade in self.blades:
            blade.profile = blade.listed = None
            blade.free = blade.facts.capacity.less(Capacity(sum(blade.strays.values())))
            for attempt in blade.attempts.values():
                blade.free = blade.free.less(attempt.taken)
                for name in attempt.limits:
                    self.limit(name).count(attempt.job.owner, attempt.job.jid, blade.host.name, +1)
        for blade in list(self.blades):
            self.add_blade(blade)
        for job in self.jobs:
            self.add_job(job)
        self.stale = False

    def limit(self, name: str) -> Limit:
        return self.limits.get(name) or self.limits.setdefault(name, Limit(name, self.policy.limits.get(name)))

    def reopen(self, limit: Limit) -> None:
        self._waiters.reopen(limit)

    def follow_edit(self, kind: str, name: str, before: Model | None) -> None:
        """`before` is the spec that was in force for that tier, pool, branch or limit, if there was one."""
        after = self.policy.specs[kind][name]
        if not before or before.model_dump(exclude=_QUICK[kind]) != after.model_dump(exclude=_QUICK[kind]):
            self.stale = True
        elif kind == "Limit":
            self.limit(name).spec = after
            self.reopen(self.limit(name))
        elif kind == "Tier":
            for cohort in (cohort for cohort in self.cohorts.values() if cohort.key.tier == name):
                self._judge(cohort)
                self.tree.open([cohort])
        elif kind == "Branch" and (branch := self.tree.branches.get(name)):
            branch.spec = after
            self.tree.rerank(branch)

    # Jobs

    def add_job(self, job: Job) -> None:
        self.jobs[job] = None
        branch = self.tree.branches.get(job.memo.branch, self.tree.root) if job.fault else self._branch_for(job)
        if job.memo.branch != branch.path and not job.fault:
            job.memo.branch = branch.path
            self.moved.append(job)
        self.tree.enter(job, branch)
        if len(job.lanes) > LANES_AT_ONCE:
            while job.lanes:
                job.lanes.popitem()[1].count = 0
            job.block_ready()
            self.unfiled.append(job)
        for lane in job.lanes.values():
            self._file(lane)

    def remove_job(self, job: Job) -> None:
        for lane in job.lanes.values():
            self._unfile(lane)
        for attempt in job.attempts.values():  # it may move out of a branch that has a cap per host
            self._make_room(attempt)
        self.tree.leave(job)
        del self.jobs[job]

    def _branch_for(self, job: Job) -> Branch:
        """Where it landed, or the nearest ancestor left; but a Branch declared later on its path claims it."""
        branch, landed = self.tree.root, paths_down_to(job.memo.branch)
        for path in paths_down_to(normalise_path(job.spec.branch)):
            if path not in self.tree.branches:
                break
            resource = self.policy.resource("Branch", path)
            if path in landed or not (resource and is_automatic(resource)):
                branch = self.tree.branches[path]
        return branch

    def add_ready(self, job: Job, tid: int, count: int) -> None:
        requirement, preference = job.requirement(tid), job.preference(tid)
        if (lane := job.lanes.get(requirement)) is None:
            lane = job.lanes[requirement] = Lane(job, requirement)
            self._file(lane)
        elif lane.cohort.need != _ONE_SLOT or preference not in lane.preferences:
            self.tree.open([lane.cohort], job)  # one more blade may now be held for it, or suit it
        lane.add(tid, count, preference)
        if preference != ANYWHERE:
            self._choosy[lane] = None

    def remove_ready(self, job: Job, tid: int, count: int) -> None:
        lane = job.lanes[job.requirement(tid)]
        lane.remove(count, job.preference(tid))
        if self._choosy and not lane.is_choosy:
            self._choosy.pop(lane, None)
        if not lane.count:
            self._unfile(job.lanes.pop(lane.requirement))

    def clear_ready(self, job: Job) -> None:
        while job.lanes:
            lane = job.lanes.popitem()[1]
            lane.count = 0
            self._unfile(lane)

    def _file(self, lane: Lane) -> None:
        job, requirement = lane.job, lane.requirement
        limits = [self.limit(name) for name in (*requirement.limits, *requirement.optional_limits)]
        owner = job.owner if any(owner_at_cap(limit, job.owner) for limit in limits) else ""
        key = CohortKey(job.spec.tier, job.spec.pool, job.spec.pool_exclusive, requirement, owner)
        lane.cohort = self.cohorts.get(key) or self._add_cohort(key, limits)
        lane.cohort.lanes[lane] = None
        self._waiters.add_lane(lane)
        if lane.is_choosy:
            self._choosy[lane] = None

    def _unfile(self, lane: Lane) -> None:
        cohort = lane.cohort
        self._waiters.remove_lane(lane)
        self._choosy.pop(lane, None)
        del cohort.lanes[lane]
        if not cohort.lanes:
            del self.cohorts[cohort.key]
            self._bits ^= cohort.bit
            self._measuring.pop(cohort, None)
            self._waiters.remove(cohort)
            for profile in cohort.profiles:
                profile.remove_cohort(cohort)

    def _add_cohort(self, key: CohortKey, limits: list[Limit]) -> Cohort:
        cohort = Cohort(key, limits, bit=~self._bits & (self._bits + 1))  # the lowest that is free
        self._bits |= cohort.bit
        self._learn(cohort.service.atoms - self._keys - self._patterns)
        self.cohorts[cohort.key] = cohort
        self._judge(cohort)
        if cohort.service.uses_metrics:
            self._measuring[cohort] = None
        self._waiters.add(cohort)
        for profile in self.profiles.values():
            self._match(profile, cohort)
        return cohort

    def _judge(self, cohort: Cohort) -> None:
        cohort.unhindered = not (cohort.limits or rules.cohort_obstacle(self.policy, cohort, None, self.timers.now()))

    def _learn(self, atoms: frozenset[str]) -> None:
        """Blades whose own names satisfy a new key or pattern now differ from their peers."""
        patterns = frozenset(filter(is_pattern, atoms))
        self._keys |= atoms - patterns
        self._patterns |= patterns
        names = [*sorted(atoms - patterns), *(matching(patterns, self._blades_named) if patterns else ())]
        for blade in {blade: None for name in names for blade in self._blades_named.get(name, ())}:
            self.remove_blade(blade)
            self.add_blade(blade)

    def _match(self, profile: Profile, cohort: Cohort) -> None:
        if rules.traits_obstacle(self.policy, profile.traits, cohort):
            return
        tier, first = self.policy.tiers.get(cohort.key.tier), not cohort.profiles
        rank = cohort.profiles[profile] = rules.pool_rank(profile.traits, cohort)
        profile.add_cohort((-tier.priority if tier else 0, rank, cohort.key.tier), cohort)
        for lane in cohort.lanes if first else ():
            self._waiters.place(lane)

    # Blades

    def add_blade(self, blade: Blade) -> None:
        self.blades[blade] = None
        names = names_of(blade)
        for name in names:
            self._blades_named[name][blade] = None
        named = [*(self._keys & names), *(pattern for pattern in self._patterns if matches(pattern, names))]
        pool = self.policy.pools.get(blade.facts.pool)
        traits = Traits.of(blade, pool.blades if pool else None, named)
        if traits not in self.profiles:
            self.profiles[traits] = Profile(traits)
            for cohort in self.cohorts.values():
                self._match(self.profiles[traits], cohort)
        blade.profile = self.profiles[traits]
        blade.profile.blades[blade] = None
        blade.profile.by_name[blade.name] = blade
        self.reconsider([blade])

    def remove_blade(self, blade: Blade) -> None:
        profile, blade.profile = blade.profile, None
        assert profile
        del self.blades[blade]
        for name in names_of(blade):
            del self._blades_named[name][blade]
            if not self._blades_named[name]:
                del self._blades_named[name]
        profile.list_blade(blade, available=False)
        del profile.blades[blade], profile.by_name[blade.name]
        self.freed[blade] = None  # so that a hold on it is dropped
        self._blades_changed = True
        if profile.blades:
            return
        del self.profiles[profile.traits]
        for cohort in (cohort for cohorts in profile.bands.values() for cohort in cohorts):
            del cohort.profiles[profile]
            for lane in () if cohort.profiles else cohort.lanes:
                self.tree.hide(lane)

    def blades_on(self, hosts: Iterable[str]) -> list[Blade]:
        return [blade for host in hosts for blade in self._blades_named.get(host.casefold(), ())]

    def relist(self, blade: Blade) -> None:
        if blade.profile:
            blade.profile.list_blade(blade, available=not rules.blade_obstacle(blade))

    def reconsider(self, blades: Iterable[Blade]) -> None:
        """Something about these blades has changed, for better or worse."""
        for blade in blades:
            self.relist(blade)
            self.freed[blade] = None
        self._blades_changed = True

    def measured(self, blade: Blade) -> None:
        if self._measuring:
            self.reconsider([blade])

    # Attempts

    def occupy(self, attempt: Attempt) -> None:
        self._count(attempt, +1)

    def vacate(self, attempt: Attempt) -> None:
        if rules.farm_obstacle(self.policy, self.running):
            self.tree.open(self.tree.root.waiting)
        self._count(attempt, -1)
        self._make_room(attempt)

    def _make_room(self, attempt: Attempt) -> None:
        """Under a cap per host, room is made for the blade's neighbours too."""
        self.freed[attempt.blade] = None
        if len(neighbours := attempt.blade.host.blades) > 1 and (
            any((spec := self.limits[name].spec) and spec.max_per_host for name in attempt.limits)
            or any(branch.spec.max_running_tasks_per_host for branch in rules.branches_of(attempt.job))
        ):
            self.freed.update(neighbours)

    def _count(self, attempt: Attempt, change: int) -> None:
        blade = attempt.blade
        blade.free = blade.free.less(attempt.taken, change)
        self.relist(blade)
        self.measured(blade)  # its free slots are a metric
        for name in attempt.limits:
            self._waiters.count(self.limit(name), attempt, change)
            for lane in self._waiters.to_set_apart(self.limits[name], attempt.job.owner):
                self._unfile(lane)
                self._file(lane)
        self.tree.count(attempt, change, served=change > 0)
