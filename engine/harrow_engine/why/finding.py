"""What stands in a job's way."""

from collections.abc import Iterable, Iterator

from harrow_engine.elastic.demand import buckets_for
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import BLOCKED, ERROR
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Lane
from harrow_engine.scheduler.room import Room
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Job


def obstacles(farm: Farm, job: Job) -> Iterator[tuple[Obstacle, Lane | None]]:
    """Most telling first, and lazily: a job's Waiting condition needs only the first."""
    farm.index.refresh()
    if job.fault:
        yield Obstacle("SetAside", job.fault), None
        return
    if job.memo.halted:
        yield Obstacle("KeptFailing", job.memo.halted), None
    if job.ended is None:
        yield from ((Obstacle("WaitingForApproval", step.name), None) for step in job.tasks.awaiting_approval())
        yield from ((obstacle, None) for obstacle in rules.job_obstacles(job, farm.now()) if _holds(obstacle, job))
    room = Room(farm.policy, farm.index.running, farm.now())
    for lane in job.lanes.values():
        anywhere = list(room.obstacles(lane))
        yield from ((obstacle, lane) for obstacle in anywhere)
        if not anywhere:
            yield from ((obstacle, lane) for obstacle in _on_blades(farm, lane))
        elif not lane.cohort.profiles:  # it would still wait if all that were removed
            yield from ((it, lane) for it in _on_blades(farm, lane) if it.reason != "WaitingForBlade")
    if job.unreleased:
        yield Obstacle("BeingPrepared"), None
    if job.delayed:
        yield Obstacle("NoLicence"), None
    held_by_error = job.failed if job.ended is not None else job.counts[ERROR] and job.counts[BLOCKED]
    if held_by_error:
        yield Obstacle("TaskFailed"), None


def _holds(obstacle: Obstacle, job: Job) -> bool:
    return obstacle.reason != "JobFull" or bool(job.lanes)


def _on_blades(farm: Farm, lane: Lane) -> Iterable[Obstacle]:
    cohort = lane.cohort
    found: dict[Obstacle, None] = {}
    for blade in rules.blades_for(cohort):
        if not (obstacle := on_blade(farm, lane, blade)):
            return [Obstacle("WaitingForBlade")]
        found[obstacle] = None
    on_pools = dict(buckets_for(farm, cohort))
    able = [bucket for bucket, obstacle in on_pools.items() if not obstacle]
    if found:
        return [Obstacle("WaitingForBlade")] if able and Obstacle("BladesDraining") in found else found
    if able:
        failing = farm.failing_launches.issuperset(able)
        return [Obstacle("LaunchesFail", able[0].pool) if failing else Obstacle("WaitingForBlade")]
    misfits = list(on_pools.values())
    misfits += [rules.traits_obstacle(farm.policy, traits, cohort) for traits in farm.index.profiles]
    # The blade that comes nearest to fitting tells most.
    for reason in "TooLarge", "PoolNotServed", "NoProvider":
        if misfit := next((misfit for misfit in misfits if misfit and misfit.reason == reason), None):
            return [misfit]
    if not cohort.service.test((), {}):
        return [Obstacle("NoProvider", cohort.key.requirement.service)]
    return [Obstacle("WaitingForBlade")]


def on_blade(farm: Farm, lane: Lane, blade: Blade) -> Obstacle | None:
    host = blade.host.name
    of_branches = (rules.branch_host_obstacle(branch, host) for branch in rules.branches_of(lane.job))
    return (
        rules.blade_obstacle(blade)
        or next(filter(None, of_branches), None)
        or rules.cohort_obstacle(farm.policy, lane.cohort, host, farm.now())
        or rules.lane_obstacle(lane, host)
        or rules.suitability_obstacle(lane, blade)
        or rules.choosiness_obstacle(lane, blade)
    )
