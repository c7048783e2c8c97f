"""Jobs arriving, being edited and being deleted."""

from harrow import resources
from harrow.errors import Invalid
from harrow.frames import parse_frames
from harrow.resources.job import JobSpec, Step
from harrow_engine.farm import attempts, transitions
from harrow_engine.farm.farm import Farm
from harrow_engine.farm.resources import land
from harrow_engine.graph.nodes import Fragment
from harrow_engine.graph.tasks import DONE, ERROR, READY, Tasks
from harrow_engine.state.job import Job

CLEANUP_PATIENCE_SECONDS = 3600  # how long a deleted job's clean-up may wait for a blade


def admit(farm: Farm, resource: resources.Job, script: Fragment | None = None, store_lost: bool = False) -> Job:
    """Take in a new job. With `store_lost`, it had a jid and a status before, and nothing of it runs by itself."""
    status = resource.status if store_lost else None
    jid = (status and status.jid) or max(farm.last_jid + 1, farm.settings.scheduling.first_jid)
    reserve_jids(farm, jid)
    job = Job(jid, resource, farm.now())
    job.memo.store_lost = (status.phase or "Pending") if status else ""
    lay_out(job, script)
    job.memo.branch = land(farm, job)
    enrol(farm, job)
    farm.save(job)
    await_other_jobs(farm, job, [])
    transitions.resume(farm, job)
    return job


def reserve_jids(farm: Farm, up_to: int) -> None:
    farm.last_jid = max(farm.last_jid, up_to)
    farm.remember("counter", "jid", farm.last_jid)


def lay_out(job: Job, script: Fragment | None) -> None:
    job.tasks = Tasks(job.spec.steps)
    job.counts = job.tasks.counts
    for step in job.tasks.steps:
        if step.name in job.memo.approved:
            step.scouts = ()
    if script:
        job.tasks.add(script)
    if job.memo.store_lost:
        state = DONE if job.memo.store_lost == "Succeeded" else ERROR
        for step in job.tasks.steps:
            job.tasks.set(step.tids.start, state, len(step.tids))
        for tid in range(job.tasks.first_node, job.tasks.tids.stop) if job.tasks.tids else [0]:
            job.tasks.set(tid, state)
        job.memo.closing_for = job.memo.closing_for or ("done" if state == DONE else "error")


def enrol(farm: Farm, job: Job) -> None:
    farm.jobs_by_uid[job.uid] = job
    if job.deleted is None:
        farm.jobs[job.jid] = farm.jobs_by_name[job.name] = job
        if job.ended is None:
            farm.unfinished[job] = None
    else:
        farm.timers.at(farm.now() + CLEANUP_PATIENCE_SECONDS, transitions.forget, farm, job)
    farm.index.add_job(job)
    transitions.await_jobs(farm, job, job.memo.awaited)
    _wake_at_start_time(farm, job)


def _wake_at_start_time(farm: Farm, job: Job) -> None:
    if job.spec.after:
        farm.timers.at(job.spec.after.timestamp(), farm.index.tree.rerank, job)


def await_other_jobs(farm: Farm, job: Job, already_met: list[str]) -> None:
    def pending(reference: str) -> bool:
        other = farm.find_job(reference)
        # Tractor does not wait for a job that is gone. A manifest may name one that is yet to be applied.
        return other.phase != "Succeeded" if other else not job.spec.spooled

    references = [reference for reference in dict.fromkeys(job.spec.after_jobs) if reference not in already_met]
    transitions.await_jobs(farm, job, list(filter(pending, references)))


def check_edit(old: JobSpec, new: JobSpec) -> None:
    def shape(step: Step) -> dict[str, object]:
        frames = step.frames and parse_frames(step.frames)
        return {
            "name": step.name,
            "frames": frames,
            "chunk": step.chunk,
            **step.model_dump(include={"needs", "scouts"}),
        }

    fixed = "is fixed once a job is accepted; submit a new job, or delete this one first"
    if old.owner != new.owner:
        raise Invalid(f"spec.owner: it {fixed}")
    if (old.spooled and old.spooled.graph) != (new.spooled and new.spooled.graph) or len(old.steps) != len(new.steps):
        raise Invalid(f"spec.steps: the list of steps {fixed}")
    for number, (before, after) in enumerate(zip(map(shape, old.steps), map(shape, new.steps), strict=True)):
        for field in before:
            if before[field] != after[field]:
                raise Invalid(f"spec.steps[{number}].{field}: it {fixed}")


def check_no_cycle(farm: Farm, job: Job, after_jobs: list[str]) -> None:
    pending, seen = list(after_jobs), set()
    while pending:
        if (other := farm.find_job(pending.pop())) is job:
            raise Invalid(f"spec.afterJobs: a cycle: job {job.jid} would wait for itself")
        if other and other not in seen:
            seen.add(other)
            pending += other.memo.awaited


def edit(farm: Farm, job: Job, resource: resources.Job) -> None:
    old, new = job.spec, resource.spec
    check_edit(old, new)
    if old.branch != new.branch:
        farm.index.refresh()
    farm.index.remove_job(job)
    job.describe(resource)
    if old.branch != new.branch:
        job.memo.branch = land(farm, job)
    farm.index.add_job(job)
    if job.loaded and (old.steps, old.service, old.limits) != (new.steps, new.service, new.limits):
        transitions.refile(farm, job)
    await_other_jobs(farm, job, [reference for reference in old.after_jobs if reference not in job.memo.awaited])
    if new.paused and not old.paused:
        job.memo.paused_at = farm.now()
    if old.after != new.after:
        _wake_at_start_time(farm, job)
    farm.save(job)


def delete(farm: Farm, job: Job) -> None:
    """Its running tasks are stopped, and keep their slots and licences until they have."""
    transitions.release_followers(farm, job, only_spooled=True)
    job.deleted = farm.now()
    del farm.jobs[job.jid]
    if farm.jobs_by_name.get(job.name) is job:
        del farm.jobs_by_name[job.name]
    farm.unfinished.pop(job, None)
    transitions.await_jobs(farm, job, [])
    farm.save(job)
    if not job.loaded:
        transitions.forget(farm, job)
        return
    transitions.refile(farm, job)
    for attempt in list(job.attempts.values()):
        attempts.stop(farm, attempt, READY, "the job was deleted")
    transitions.review(farm, job)
    if job in farm.index.jobs:
        farm.timers.at(farm.now() + CLEANUP_PATIENCE_SECONDS, transitions.forget, farm, job)
