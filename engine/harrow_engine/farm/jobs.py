"""Jobs arriving, being edited and being deleted."""

from typing import Any

from harrow import resources
from harrow.errors import Invalid
from harrow.frames import parse_frames
from harrow.resources.job import JobSpec
from harrow_engine.farm import attempts, faults, transitions
from harrow_engine.farm.farm import Farm
from harrow_engine.farm.resources import land, watch_outside_use
from harrow_engine.graph.nodes import Fragment
from harrow_engine.graph.tasks import DONE, ERROR, READY, Tasks
from harrow_engine.state.job import Job

CLEANUP_PATIENCE_SECONDS = 3600  # how long a deleted job's clean-up may wait for a blade


def admit(farm: Farm, resource: resources.Job, tasks: Tasks, store_lost: bool = False) -> Job:
    """Take in a new job, whose `tasks` come from `lay_out`.

    With `store_lost`, it had a jid and a status before, and nothing of it runs by itself.
    """
    status = resource.status if store_lost else None
    jid = (status and status.jid) or max(farm.last_jid + 1, farm.settings.scheduling.first_jid)
    reserve_jids(farm, jid)
    job = Job(jid, resource, farm.now())
    job.tasks, job.counts = tasks, tasks.counts
    if status:
        job.memo.store_lost = status.phase or "Pending"
        job.memo.closing_for = "done" if status.phase == "Succeeded" else "error"
        end_all(tasks, job.memo.store_lost)
    farm.in_use[jid] = job
    with faults.boundary(farm, job):
        job.memo.branch = land(farm, job)
        enrol(farm, job)
        farm.save(job)
        await_other_jobs(farm, job, [])
        transitions.resume(farm, job)
    return job


def reserve_jids(farm: Farm, up_to: int) -> None:
    farm.last_jid = max(farm.last_jid, up_to)
    farm.remember("counter", "jid", farm.last_jid)


def lay_out(spec: JobSpec, script: Fragment | None = None) -> Tasks:
    """Make a job's tasks, all blocked. It touches no farm, so a thread can do it."""
    tasks = Tasks(spec.steps)
    if script:
        tasks.add(script)
    return tasks


def end_all(tasks: Tasks, phase: str) -> None:
    """Give every task the ending of a job of which only the phase is known."""
    tasks.end_all(DONE if phase == "Succeeded" else ERROR)


def enrol(farm: Farm, job: Job) -> None:
    farm.keep(job)
    if job.deleted is not None:
        farm.timers.after(CLEANUP_PATIENCE_SECONDS, transitions.forget, farm, job)
    farm.index.add_job(job)
    transitions.await_jobs(farm, job, job.memo.awaited)
    wake_at_start_time(farm, job)


def wake_at_start_time(farm: Farm, job: Job) -> None:
    if job.spec.after and job.spec.after.timestamp() > farm.now():
        farm.timers.on(job.spec.after.timestamp(), _rerank, farm, job.jid)


def _rerank(farm: Farm, jid: int) -> None:
    """By jid, so that a timer for the far future keeps no job in memory."""
    if job := farm.jobs.get(jid):
        farm.index.tree.rerank(job)


def follow_date(farm: Farm, date: float) -> bool:
    """Take the date from the machine's clock. Returns whether that had stepped."""
    if not farm.timers.set_date(date):
        return False
    farm.index.stale = True
    for job in farm.jobs.values():
        wake_at_start_time(farm, job)
    watch_outside_use(farm, farm.policy.limits)
    return True


def await_other_jobs(farm: Farm, job: Job, already_met: list[str]) -> None:
    def pending(reference: str) -> bool:
        other = farm.find_job(reference)
        # Tractor does not wait for a job that is gone. A manifest may name one that is yet to be applied.
        return other.phase != "Succeeded" if other else not job.spec.spooled

    met = set(already_met)
    references = [reference for reference in dict.fromkeys(job.spec.after_jobs) if reference not in met]
    transitions.await_jobs(farm, job, list(filter(pending, references)))


def check_edit(old: JobSpec, new: JobSpec) -> None:
    fixed = "is fixed once a job is accepted; submit a new job, or delete this one first"
    if not (old.steps or old.spooled):  # a stand-in, for a spec that cannot be read
        return
    if old.owner != new.owner:
        raise Invalid(f"spec.owner: it {fixed}")
    if (old.spooled and old.spooled.graph) != (new.spooled and new.spooled.graph) or len(old.steps) != len(new.steps):
        raise Invalid(f"spec.steps: the list of steps {fixed}")
    for number, (before, after) in enumerate(zip(old.steps, new.steps, strict=True)):
        for field in () if before is after else ("name", "frames", "chunk", "needs", "scouts"):
            one, other = getattr(before, field), getattr(after, field)
            if one != other and _meaning(field, one) != _meaning(field, other):
                raise Invalid(f"spec.steps[{number}].{field}: it {fixed}")


def _meaning(field: str, value: Any) -> object:
    """Return what a fixed field of a step says, however it was written."""
    if field == "needs":
        return [need.model_dump() for need in value]
    return value and parse_frames(value) if field == "frames" else value


def check_no_cycle(farm: Farm, job: Job, after_jobs: list[str]) -> None:
    pending, seen = list(after_jobs), set()
    while pending:
        if (other := farm.find_job(pending.pop())) is job:
            raise Invalid(f"spec.afterJobs: a cycle: job {job.jid} would wait for itself")
        if other and other not in seen:
            seen.add(other)
            pending += other.memo.awaited


def edit(farm: Farm, job: Job, resource: resources.Job) -> None:
    """The jobs that it waits for must be in memory, and `check_edit` must have passed."""
    old, new = job.spec, resource.spec
    if old.branch != new.branch:
        farm.index.refresh()
    farm.index.remove_job(job)
    del farm.jobs_by_uid[job.uid], farm.jobs_by_name[job.name]
    farm.save(job)
    job.describe(resource)
    farm.keep(job)
    if old.branch != new.branch:
        job.memo.branch = land(farm, job)
    farm.index.add_job(job)
    if job.loaded and (old.steps, old.service, old.limits) != (new.steps, new.service, new.limits):
        transitions.refile(farm, job)
    await_other_jobs(farm, job, met_before(old, job))
    if new.paused and not old.paused:
        job.memo.paused_at = farm.now()
    if old.after != new.after:
        wake_at_start_time(farm, job)


def met_before(spec: JobSpec, job: Job) -> list[str]:
    """Return those of the spec's afterJobs that the job no longer waits for."""
    return list(set(spec.after_jobs).difference(job.memo.awaited))


def delete(farm: Farm, job: Job) -> None:
    """Its running tasks are stopped, and keep their slots and licences until they have. No fault prevents it."""
    try:
        transitions.release_followers(farm, job, only_spooled=True)
    except Exception as error:
        faults.contain(farm, error, job)
    job.deleted, job.acting = farm.now(), None
    farm.remember(faults.UNFINISHED, str(job.jid), None)
    try:
        if job.fault:
            farm.keep(job)
            faults.go_on_deleting(farm, job)
        else:
            _wind_up(farm, job)
    except Exception as error:
        faults.contain(farm, error, job)


def _wind_up(farm: Farm, job: Job) -> None:
    farm.save(job)
    farm.keep(job)
    transitions.await_jobs(farm, job, [])
    if not job.loaded:
        transitions.forget(farm, job)
        return
    transitions.refile(farm, job)
    for attempt in list(job.attempts.values()):
        attempts.stop(farm, attempt, READY, "the job was deleted")
    transitions.review(farm, job)
    if job in farm.index.jobs:
        farm.timers.after(CLEANUP_PATIENCE_SECONDS, transitions.forget, farm, job)
