"""Every rule that can keep a ready task from starting. Dispatch, `why` and demand all ask these, and nothing else.

Each rule answers with the obstacle, or None. They are split by what they depend on, so that the dispatcher can ask
each as seldom as possible.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from harrow.patterns import compile_pattern
from harrow.resources.pool import Blades
from harrow_engine.policy import Policy
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.scheduler.profiles import Traits
from harrow_engine.state.blade import Blade
from harrow_engine.state.branch import Branch
from harrow_engine.state.capacity import ANYWHERE, Preference
from harrow_engine.state.job import Job
from harrow_engine.state.limit import Limit


class Obstacle(NamedTuple):
    reason: str
    subject: str = ""


def farm_obstacle(policy: Policy, running: int) -> Obstacle | None:
    cap = policy.settings.scheduling.max_concurrent_dispatch
    return Obstacle("FarmFull") if cap and running >= cap else None


def job_obstacles(job: Job, now: float) -> Iterator[Obstacle]:
    if job.acting:
        yield Obstacle("BeingChanged", job.acting.action)
    elif job.chores:
        yield Obstacle("BeingChanged", "retry")
    if job.deleted is not None:
        return  # all that is left of it is its clean-up
    if job.spec.paused:
        yield Obstacle("JobPaused")
    if job.spec.after and now < job.spec.after.timestamp():
        yield Obstacle("WaitingForTime", job.spec.after.isoformat())
    for other in job.memo.awaited:
        yield Obstacle("WaitingForJob", other)
    if job.spec.max_active is not None and job.running_tasks >= job.spec.max_active:
        yield Obstacle("JobFull")


def branch_obstacle(branch: Branch) -> Obstacle | None:
    spec = branch.spec
    if spec.paused:
        return Obstacle("BranchPaused", spec.path)
    if spec.max_running_tasks is not None and branch.running_tasks >= spec.max_running_tasks:
        return Obstacle("BranchFull", spec.path)
    if spec.max_tasks_per_second is not None and len(branch.recent_starts) >= spec.max_tasks_per_second:
        return Obstacle("BranchRate", spec.path)
    if spec.max_running_tasks_per_host == 0:
        return Obstacle("BranchHostFull", spec.path)
    return None


@lru_cache(maxsize=2**16)
def _masked(mask: str, exclude: str, host: str) -> bool:
    if mask and not compile_pattern(mask).fullmatch(host):
        return True
    return bool(exclude and compile_pattern(exclude).fullmatch(host))


def mask_obstacle(branch: Branch, host: str) -> Obstacle | None:
    mask, exclude = branch.spec.hosts_mask, branch.spec.hosts_mask_exclude
    return Obstacle("HostMask", branch.path) if (mask or exclude) and _masked(mask, exclude, host) else None


def branch_host_obstacle(branch: Branch, host: str) -> Obstacle | None:
    cap = branch.spec.max_running_tasks_per_host
    if cap is not None and branch.hosts.get(host, 0) >= cap:
        return Obstacle("BranchHostFull", branch.path)
    return mask_obstacle(branch, host)


def _full(limit: Limit, holder: str | int | None, cap: int | None, host: str | None) -> bool:
    """Without a host: whether it is full wherever the task would run."""
    if cap is None:
        return False
    tally = limit.tally(holder)
    if limit.per_host:
        already_counted = host in tally.hosts if host else bool(tally.hosts)
        return len(tally.hosts) + (not already_counted) > cap
    return tally.tasks >= cap


def farm_cap(limit: Limit, now: float) -> int | None:
    return None if limit.spec is None or limit.spec.max is None else limit.spec.max - limit.outside(now)


def _fault_obstacle(policy: Policy, kind: str, name: str) -> Obstacle | None:
    fault = policy.faults.get((kind, name))
    return Obstacle("PolicySetAside", f"{kind.lower()} {name} is set aside: {fault}") if fault else None


def cohort_obstacles(policy: Policy, cohort: Cohort, host: str | None, now: float) -> Iterator[Obstacle]:
    key = cohort.key
    if policy.faults:
        named = ("Tier", key.tier), ("Pool", key.pool), *(("Limit", limit.name) for limit in cohort.limits)
        yield from filter(None, (_fault_obstacle(policy, *it) for it in named))
    if (tier := policy.tiers.get(key.tier)) is None:
        yield Obstacle("UnknownTier", key.tier)
    elif tier.paused:
        yield Obstacle("TierPaused", key.tier)
    if key.pool not in policy.pools:
        yield Obstacle("UnknownPool", key.pool)
    for limit in cohort.limits:
        if (spec := limit.spec) is None:
            if limit.name in key.requirement.limits:
                yield Obstacle("UnknownLimit", limit.name)
        elif _full(limit, None, farm_cap(limit, now), host):
            yield Obstacle("LimitFull", limit.name)
        elif _full(limit, key.owner, spec.max_per_owner, host):
            yield Obstacle("OwnerLimitFull", limit.name)
        elif spec.max_per_host is not None and limit.tally().hosts.get(host or "", 0) >= spec.max_per_host:
            yield Obstacle("HostLimitFull", limit.name)


def cohort_obstacle(policy: Policy, cohort: Cohort, host: str | None, now: float) -> Obstacle | None:
    return next(cohort_obstacles(policy, cohort, host, now), None)


def lane_obstacle(lane: Lane, host: str | None) -> Obstacle | None:
    for limit in lane.cohort.limits:
        if limit.spec and _full(limit, lane.job.jid, limit.spec.max_per_job, host):
            return Obstacle("JobLimitFull", limit.name)
    return None


def _software(blades: Blades) -> tuple[Any, ...]:
    pod = blades.template.get("spec") or {}
    container = (pod.get("containers") or [{}])[0]
    return container.get("image"), container.get("volumeMounts"), pod.get("volumes"), blades.run_as_owner


def _may_borrow(policy: Policy, home: str, pool: str) -> bool:
    ours, theirs = (spec.blades if (spec := policy.pools.get(name)) else None for name in (home, pool))
    if home and home not in policy.pools:
        return False  # its pool is gone, and with it all that was known of its software
    if theirs and theirs.run_as_owner and not (ours and ours.run_as_owner):
        return False  # its frames would not be the artist's
    if ours is None or ours.borrow == "any":
        return True
    return ours.borrow == "sameImage" and (theirs is None or _software(ours) == _software(theirs))


def traits_obstacle(policy: Policy, traits: Traits, cohort: Cohort) -> Obstacle | None:
    """Why such a blade could not run the cohort even if it were idle."""
    key, service = cohort.key, cohort.service
    if not service.could_hold(traits.held(service.atoms)):
        return Obstacle("NoProvider", key.requirement.service)
    if key.pool in traits.excluded_pools:
        return Obstacle("PoolNotServed", key.pool)
    if key.pool not in traits.pools and (key.exclusive or not _may_borrow(policy, traits.pool, key.pool)):
        return Obstacle("PoolNotServed", key.pool)
    if not traits.capacity.holds(cohort.need):
        return Obstacle("TooLarge", str(cohort.need))
    return None


def pool_rank(traits: Traits, cohort: Cohort) -> int:
    """A large blade serves the work that needs its size before any that a smaller one could do."""
    if (pool := cohort.key.pool) not in traits.pools:
        return 2**31
    return traits.pools.index(pool) + (0 if traits.is_for(pool, cohort.need) else 2**30)


def blade_obstacle(blade: Blade) -> Obstacle | None:
    """Why it takes no work at all."""
    if not blade.connected:
        return Obstacle("BladesUnreachable")
    if blade.fault:
        return Obstacle("BladesSetAside", blade.fault)
    if blade.draining or blade.retiring or blade.lost:
        return Obstacle("BladesDraining")
    if blade.closed or blade.host.closed:
        return Obstacle("BladesClosed")
    if blade.host.benched_until:
        return Obstacle("HostsBenched")
    return None


def suitability_obstacle(lane: Lane, blade: Blade) -> Obstacle | None:
    """Why this blade may not run the lane, although others of its profile may."""
    if blade.reserved_for and blade.reserved_for != lane.job.owner:
        return Obstacle("BladesClosed")
    if (service := lane.cohort.service).uses_metrics:
        assert blade.profile
        if not service.test(blade.profile.traits.held(service.atoms), blade.metrics | {"sa": blade.free.slots}):
            return Obstacle("NoProvider", lane.requirement.service)
    return None


def first_task(lane: Lane, blade: Blade) -> int | None:
    """Return the lane's first task that would not rather wait for another blade."""
    return lane.first(lambda preference: preference is ANYWHERE or not preference_obstacle(lane, blade, preference))


def choosiness_obstacle(lane: Lane, blade: Blade) -> Obstacle | None:
    """Why every task of the lane would rather wait for another blade."""
    if not lane.is_choosy or first_task(lane, blade) is not None:
        return None
    return preference_obstacle(lane, blade, next(iter(lane.preferences)))


def preference_obstacle(lane: Lane, blade: Blade, preference: Preference) -> Obstacle | None:
    """A task waits for a blade that it prefers only while such a blade exists."""
    avoided, preferred = preference
    if preferred and blade.name == preferred:
        return None
    if preferred and any(
        _could_run(lane, profile.by_name[preferred]) for profile in lane.cohort.profiles if preferred in profile.by_name
    ):
        return Obstacle("WaitingForSameBlade", preferred)
    if blade.host.name in avoided and any(
        other.host.name not in avoided and _could_run(lane, other) for other in blades_for(lane.cohort)
    ):
        return Obstacle("WaitingForOtherHost")
    return None


def blades_for(cohort: Cohort) -> Iterator[Blade]:
    return (blade for profile in cohort.profiles for blade in profile.blades)


def _could_run(lane: Lane, blade: Blade) -> bool:
    masked = any(mask_obstacle(branch, blade.host.name) for branch in branches_of(lane.job))
    return not (masked or blade_obstacle(blade) or suitability_obstacle(lane, blade))


def branches_of(job: Job) -> Iterator[Branch]:
    assert job.parent
    return job.parent.parent.lineage()
