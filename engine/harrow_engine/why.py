"""Why a job waits. The obstacles come from the dispatcher's own rules; this module only finds and words them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from harrow_engine.elastic.demand import buckets_for
from harrow_engine.farm.actions import in_state
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import BLOCKED, ERROR
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Lane
from harrow_engine.scheduler.room import Room
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Job

# For each reason: the obstacle, in words that hold no count and so seldom change; and what would remove it.
_WORDS = {
    "JobPaused": ("the job is paused", "resume it"),
    "WaitingForTime": ("it may not start before {}", "clear spec.after"),
    "WaitingForJob": ("it waits for job {}", "let that job succeed, or take it out of spec.afterJobs"),
    "JobFull": ("the job is at its maxActive", "raise spec.maxActive"),
    "UnknownTier": ("there is no tier {}", "create the Tier, or move the job to another"),
    "UnknownPool": ("there is no pool {}", "create the Pool, or move the job to another"),
    "UnknownLimit": ("there is no limit {}", "create the Limit, or take it out of the job"),
    "TierPaused": ("tier {} is paused", "resume the tier, or move the job to another"),
    "BranchPaused": ("branch {} is paused", "resume the branch"),
    "BranchFull": ("branch {} is at its maxRunningTasks", "raise the branch's maxRunningTasks"),
    "BranchRate": ("branch {} is at its maxTasksPerSecond", "raise the branch's maxTasksPerSecond"),
    "BranchHostFull": ("branch {} is at its maxRunningTasksPerHost", "raise that cap, or add hosts"),
    "HostMask": ("the host masks of branch {} rule out every blade", "change the masks, or add a host that matches"),
    "LimitFull": ("limit {} is full", "wait for a holder to finish, or raise the limit's max"),
    "OwnerLimitFull": ("its owner is at the maxPerOwner of limit {}", "raise the limit's maxPerOwner"),
    "JobLimitFull": ("the job is at the maxPerJob of limit {}", "raise the limit's maxPerJob"),
    "HostLimitFull": ("each host is at the maxPerHost of limit {}", "raise that cap, or add hosts"),
    "FarmFull": ("the farm is at its cap on running commands", "raise scheduling.maxConcurrentDispatch"),
    "NoProvider": ("no blade or pool provides {}", "add that to a pool's or a blade's provides, or change the service"),
    "PoolNotServed": ("no blade serves pool {}", "assign a blade to the pool, or give the Pool blades of its own"),
    "TooLarge": ("no blade or size has {}", "add a larger size or blade, or ask for less"),
    "BladesUnreachable": ("its blades have lost their connection", "check the blades and the network"),
    "BladesDraining": ("its blades are draining", "start another blade"),
    "BladesClosed": ("its blades are closed", "reopen a blade or its host"),
    "HostsBenched": ("its hosts are benched for failing tasks", "wait, or reopen a host"),
    "WaitingForOtherHost": ("a retry waits for a host on which it has not failed", "wait for such a host"),
    "WaitingForSameBlade": ("a task waits for blade {}, which ran an earlier command", "wait for that blade"),
    "WaitingForBlade": ("no blade is free for it", "raise its tier or priority, or add blades"),
    "NoLicence": ("a task found no licence, and waits to try again", "free a licence"),
    "TaskFailed": ("a failed task holds it up", "retry or skip the failed tasks"),
}


class Explanation(NamedTuple):
    reason: str
    message: str
    remedy: str


def summary(obstacle: Obstacle) -> str:
    return _WORDS[obstacle.reason][0].format(obstacle.subject)


def obstacles(farm: Farm, job: Job) -> Iterator[tuple[Obstacle, Lane | None]]:
    """Most telling first, and lazily: a job's Waiting condition needs only the first."""
    farm.index.refresh()
    if job.ended is None:
        yield from ((obstacle, None) for obstacle in rules.job_obstacles(job, farm.now()) if _holds(obstacle, job))
    room = Room(farm.policy, farm.index.running, farm.now())
    for lane in job.lanes.values():
        anywhere = list(room.obstacles(lane))
        yield from ((obstacle, lane) for obstacle in anywhere)
        if not anywhere:
            yield from ((obstacle, lane) for obstacle in _on_blades(farm, lane))
        elif not lane.cohort.profiles:  # it would still wait if all that were removed
            yield from ((it, lane) for it in _on_blades(farm, lane) if it.reason != "WaitingForBlade")
    if job.delayed:
        yield Obstacle("NoLicence"), None
    if job.failed if job.ended is not None else job.counts[ERROR] and job.counts[BLOCKED]:
        yield Obstacle("TaskFailed"), None


def _holds(obstacle: Obstacle, job: Job) -> bool:
    return obstacle.reason != "JobFull" or bool(job.lanes)


def _on_blades(farm: Farm, lane: Lane) -> Iterable[Obstacle]:
    cohort = lane.cohort
    found: dict[Obstacle, None] = {}
    for blade in rules.blades_for(cohort):
        if not (obstacle := _on_blade(farm, lane, blade)):
            return [Obstacle("WaitingForBlade")]
        found[obstacle] = None
    on_pools = [obstacle for _, obstacle in buckets_for(farm, cohort)]
    if found:
        return [Obstacle("WaitingForBlade")] if None in on_pools and Obstacle("BladesDraining") in found else found
    if None in on_pools:
        return [Obstacle("WaitingForBlade")]
    misfits = [*on_pools, *(rules.traits_obstacle(farm.policy, traits, cohort) for traits in farm.index.profiles)]
    # The blade that comes nearest to fitting tells most.
    for reason in "TooLarge", "PoolNotServed", "NoProvider":
        if misfit := next((misfit for misfit in misfits if misfit and misfit.reason == reason), None):
            return [misfit]
    if not cohort.service.test((), {}):
        return [Obstacle("NoProvider", cohort.key.requirement.service)]
    return [Obstacle("WaitingForBlade")]


def _on_blade(farm: Farm, lane: Lane, blade: Blade) -> Obstacle | None:
    host = blade.host.name
    return (
        rules.blade_obstacle(blade)
        or next(
            filter(None, (rules.branch_host_obstacle(branch, host) for branch in rules.branches_of(lane.job))), None
        )
        or rules.cohort_obstacle(farm.policy, lane.cohort, host, farm.now())
        or rules.lane_obstacle(lane, host)
        or rules.suitability_obstacle(lane, blade)
        or rules.preference_obstacle(lane, blade)
    )


def explain(farm: Farm, job: Job) -> list[Explanation]:
    """With counts, holders and places in the queue. The job must be loaded."""
    found: dict[Obstacle, Explanation] = {}
    for obstacle, lane in islice(obstacles(farm, job), 200):
        if obstacle not in found:
            message = _details(farm, job, obstacle, lane) or summary(obstacle)
            found[obstacle] = Explanation(obstacle.reason, message, _WORDS[obstacle.reason][1])
    if not found and job.counts[BLOCKED] and job.attempts:
        message = f"what is left waits for running work: {_named('task', job.attempts)}"
        return [Explanation("WaitingForTasks", message, "wait")]
    return list(found.values())


def _details(farm: Farm, job: Job, obstacle: Obstacle, lane: Lane | None) -> str | None:
    words, subject = summary(obstacle), obstacle.subject
    match obstacle.reason:
        case "LimitFull":
            limit = farm.index.limit(subject)
            assert limit.spec
            outside, holders = limit.outside(farm.now()), [jid for jid in limit.tallies if isinstance(jid, int)]
            return (
                f"limit {subject} is {limit.used() + outside} of {limit.spec.max}{' hosts' * limit.per_host}"
                + (f", held by {_named('job', holders)}" if holders else "")
                + (f", with {outside} in use outside the farm" if outside else "")
            )
        case "OwnerLimitFull" | "JobLimitFull":
            used = farm.index.limit(subject).used(job.owner if obstacle.reason == "OwnerLimitFull" else job.jid)
            return f"{words}, with {used} in use"
        case "JobFull":
            return f"{words}, {job.spec.max_active}"
        case "BranchFull":
            branch = farm.index.tree.branches[subject]
            return f"{words}, with {branch.running_tasks} of {branch.spec.max_running_tasks} running"
        case "FarmFull":
            return f"{words}, {farm.settings.scheduling.max_concurrent_dispatch}"
        case "WaitingForJob":
            other = farm.find_job(subject)
            return f"{words}, which " + (f"is {other.phase}" if other else "does not exist")
        case "TaskFailed":
            failed = in_state(job, ERROR)
            blocked = f"; {_counted(job.counts[BLOCKED], 'task')} cannot start" if job.counts[BLOCKED] else ""
            return f"{_named('task', failed)} failed (first: {job.tasks.title(failed[0])}){blocked}"
        case "WaitingForBlade":
            assert lane
            return "; ".join(_competition(farm, lane))
    return None


def _competition(farm: Farm, lane: Lane) -> Iterator[str]:
    job, cohort = lane.job, lane.cohort
    blades = sum(len(profile.blades) for profile in cohort.profiles)
    if held := [blade.name for blade, holder in farm.dispatcher.holds.items() if holder is lane]:
        yield f"{_named('blade', held)} will run it once {cohort.need} can be had there"
    elif blades:
        yield f"no blade is free for it, of {blades} that could run it"
    else:
        yield "no blade that could run it is connected"
    rivals = {
        other.job: other.cohort
        for rival in farm.index.cohorts.values()
        if (rival is cohort or rival.profiles.keys() & cohort.profiles.keys())
        and not rules.cohort_obstacle(farm.policy, rival, None, farm.now())
        for other in rival.lanes
        if other.job.rank and other.job is not job
    }
    tiers = farm.policy.tiers
    if higher := [other for other in rivals if tiers[other.spec.tier].priority > tiers[job.spec.tier].priority]:
        yield f"{_are(len(higher))} ahead in {_named('tier', {other.spec.tier for other in higher})}"
    peers = [other for other in rivals if other.spec.tier == job.spec.tier]
    if preferred := [
        other
        for other in peers
        if cohort.profiles and all(rivals[other].profiles.get(it, rank) < rank for it, rank in cohort.profiles.items())
    ]:
        yield f"{_are(len(preferred))} ahead in {_named('pool', {other.spec.pool for other in preferred})}"
    if job.rank and (
        ahead := [other for other in peers if other.parent is job.parent and (other.rank or ()) < job.rank]
    ):
        yield f"{_are(len(ahead))} ahead in {job.memo.branch}"
    if sharing := [other for other in peers if other.parent is not job.parent]:
        yield f"it shares the blades with {_counted(len(sharing), 'job')} of other owners or branches"
    for bucket, obstacle in buckets_for(farm, cohort):
        if not obstacle and (note := farm.launch_notes.get(bucket.pool)):
            yield f"pool {bucket.pool} starts no more blades: {note}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _are(jobs: int) -> str:
    return f"{_counted(jobs, 'job')} {'is' if jobs == 1 else 'are'}"


def _named(noun: str, names: Iterable[int] | Iterable[str]) -> str:
    words = [str(name) for name in sorted(names)]
    if len(words) > 6:
        words[5:] = [f"{len(words) - 5:,} more"]
    return f"{noun} {words[0]}" if len(words) == 1 else f"{noun}s {', '.join(words[:-1])} and {words[-1]}"
