"""The full answer, with the counts, holders and places in the queue that a condition leaves out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from harrow.quantities import counted
from harrow_engine.elastic.demand import buckets_for
from harrow_engine.farm.actions import in_state
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import BLOCKED, ERROR
from harrow_engine.scheduler import rules
from harrow_engine.scheduler.cohorts import Lane
from harrow_engine.scheduler.room import Room
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.state.job import Job
from harrow_engine.why.finding import obstacles, on_blade
from harrow_engine.why.words import of_blades, remedy, summary

MOST_NAMED = 6


class Explanation(NamedTuple):
    reason: str
    message: str
    remedy: str


def explain(farm: Farm, job: Job) -> list[Explanation]:
    """With counts, holders and places in the queue. The job must be loaded, unless it is set aside."""
    found: dict[Obstacle, Explanation] = {}
    for obstacle, lane in islice(obstacles(farm, job), 200):
        if obstacle not in found:
            message = _details(farm, job, obstacle, lane) or summary(obstacle)
            found[obstacle] = Explanation(obstacle.reason, message, remedy(obstacle))
    if cut_off := [attempt for attempt in job.attempts.values() if not attempt.blade.connected]:
        names, tids = {attempt.blade.name for attempt in cut_off}, [attempt.tid for attempt in cut_off]
        found[Obstacle("BladesUnreachable", "running")] = Explanation(
            "BladesUnreachable",
            f"there is no connection to {_named('blade', names)}, with {_named('task', tids)}",
            f"bring the blade back, or wait: it is lost after {farm.settings.failures.sick_seconds:g} s of silence",
        )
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
        case "BranchPaused" if fault := farm.policy.faults.get(("Branch", subject)):
            return f"branch {subject} is set aside: {fault}"
        case "FarmFull":
            return f"{words}, {farm.settings.scheduling.max_concurrent_dispatch}"
        case "WaitingForJob":
            other = farm.find_job(subject)
            return f"{words}, which " + (f"is {other.phase}" if other else "does not exist")
        case "TaskFailed":
            failed = list(islice(in_state(job, ERROR), MOST_NAMED))
            if not failed:
                return None
            named = _named("task", failed, job.counts[ERROR] + (failed[0] == 0))
            blocked = f"; {counted(job.counts[BLOCKED], 'task')} cannot start" if job.counts[BLOCKED] else ""
            return f"{named} failed (first: {job.tasks.title(failed[0])}){blocked}"
        case "WaitingForBlade" | "LaunchesFail":
            assert lane
            return "; ".join([*_blades(farm, lane), *_competition(farm, lane)])
    return None


def _blades(farm: Farm, lane: Lane) -> Iterator[str]:
    """Whoever asks may be looking at idle blades, so account for those too."""
    cohort, holds = lane.cohort, farm.dispatcher.holds
    verdicts = {blade: on_blade(farm, lane, blade) for blade in rules.blades_for(cohort)}
    able = [blade for blade, obstacle in verdicts.items() if not obstacle]
    if held := [blade.name for blade in able if holds.get(blade) is lane]:
        yield f"{_named('blade', held)} will run it once {cohort.need} can be had there"
    elif able:
        yield f"no blade is free for it, of {len(able):,} that could run it"
    else:
        yield "no blade that could run it is connected"
    if holders := {holds[blade].job.jid for blade in able if holds.get(blade, lane) is not lane}:
        yield f"room is being kept for larger tasks of {_named('job', holders)}"
    for obstacle, count in Counter(filter(None, verdicts.values())).items():
        yield f"{counted(count, 'other blade')} {'is' if count == 1 else 'are'} {of_blades(obstacle)}"
    for bucket, misfit in buckets_for(farm, cohort):
        if not misfit and (note := farm.launch_notes.get(bucket)):
            yield f"pool {bucket.pool} starts no more blades: {note}"


def _competition(farm: Farm, lane: Lane) -> Iterator[str]:
    job, cohort, room = lane.job, lane.cohort, Room(farm.policy, farm.index.running, farm.now())
    rivals = {
        other.job: other.cohort
        for rival in farm.index.cohorts.values()
        if rival is cohort or rival.profiles.keys() & cohort.profiles.keys()
        for other in rival.lanes
        if other.job is not job and not any(room.obstacles(other))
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
        yield f"it shares the blades with {counted(len(sharing), 'job')} of other owners or branches"


def _are(jobs: int) -> str:
    return f"{counted(jobs, 'job')} {'is' if jobs == 1 else 'are'}"


def _named(noun: str, names: Iterable[int] | Iterable[str], total: int = 0) -> str:
    """List the first few. `total` is how many there are, if `names` holds only those."""
    words = [str(name) for name in sorted(names)]
    if (total := total or len(words)) > MOST_NAMED:
        words[MOST_NAMED - 1 :] = [f"{total - MOST_NAMED + 1:,} more"]
    return f"{noun} {words[0]}" if len(words) == 1 else f"{noun}s {', '.join(words[:-1])} and {words[-1]}"
