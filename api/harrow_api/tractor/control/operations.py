"""What /Tractor/queue does to jobs and tasks. With a list of jids, every job is checked before any is changed."""

from collections.abc import Iterator
from itertools import chain

from harrow.errors import Conflict, Forbidden, Invalid, NotFound
from harrow.quantities import counted
from harrow_api.tractor.admission import access
from harrow_api.tractor.control.calls import Answer, Call
from harrow_engine.farm import actions
from harrow_engine.farm.actions import Action
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, ERROR, READY, STATES
from harrow_engine.identity import Principal
from harrow_engine.state.job import Job
from harrow_engine.store import queries, reading

_SUBSETS = {"error": ERROR, "active": ACTIVE}


async def changeable(call: Call, breaking_locks: bool = False) -> list[tuple[Job, Principal]]:
    jids = call.numbers("jid")
    await call.services.jobs.recall(map(str, jids))
    jobs = [await call.services.jobs.get(jid) for jid in jids]
    allowed = [(job, access.may_change(call.services, call.who, job)) for job in jobs]
    for job, who in allowed:
        if job.locked_by not in ("", who.name) and not (breaking_locks and who.wrangles):
            raise Forbidden(f"job {job.jid} is locked by {job.locked_by}, who or a wrangler can unlock it")
    return allowed


async def _act(call: Call, action: Action, done: str) -> Answer:
    """On the tasks that `tid` lists, or on those in the state that `tid` or `tsubset` names."""
    subset, chosen = call.given.get("tid") or call.given.get("tsubset", ""), []
    for job, who in await changeable(call):
        await call.services.desk.open_to_change(job)
        if subset not in _SUBSETS and "tsubset" in call.given and not call.given.get("tid"):
            raise Invalid(f"tsubset is error or active, not {subset[:40]!r}")
        named = [] if subset in _SUBSETS else call.numbers("tid")
        for tid in named:
            actions.check_task(job, tid)
        chosen.append((job, who, named or actions.in_state(job, _SUBSETS[subset])))
    count = sum([await call.services.desk.act(job, action, who, tids) for job, who, tids in chosen])
    if not count and subset not in _SUBSETS:
        job, tid = chosen[0][0], named[0]
        state = STATES[job.tasks.states[tid]].word
        raise Conflict(f"task {tid} of job {job.jid} is {state}, so it cannot be {done}")
    return {"msg": f"{counted(count, 'task')} {done}"}


async def retry_subset(call: Call) -> Answer:
    if call.text("tsubset") == "active":
        return await _act(call, "requeue", "requeued")
    return await _act(call, "retry", "retried")


async def retry_tasks(call: Call) -> Answer:
    return await _act(call, "recover" if call.given.get("recover") == "1" else "retry", "retried")


async def skip_tasks(call: Call) -> Answer:
    return await _act(call, "skip", "skipped")


async def interrupt(call: Call) -> Answer:
    if "tid" in call.given:
        return await _act(call, "kill", "killed")
    count = sum([await call.services.desk.act(job, "kill", who) for job, who in await changeable(call)])
    return {"msg": f"{counted(count, 'task')} killed; unless it had ended, the job is paused"}


async def restart(call: Call) -> Answer:
    allowed = await changeable(call)
    for job, who in allowed:
        await call.services.desk.act(await call.services.desk.open_to_change(job), "restart", who, _begun(job))
    return {"msg": f"{counted(len(allowed), 'job')} restarted"}


def _begun(job: Job) -> Iterator[int]:
    """Of the job's own tasks. Those that they added are detached when they start over."""
    own = range(1, job.expansions[0].added.start if job.expansions else job.tasks.tids.stop)
    settled = actions.in_state(job, *(state for state in STATES if state not in (BLOCKED, READY)))
    return filter(own.__contains__, chain(settled, list(job.histories)))


async def delete(call: Call) -> Answer:
    allowed = await changeable(call)
    for job, who in allowed:
        await call.services.desk.delete(job.resource, who)
    return {"msg": f"{counted(len(allowed), 'job')} deleted"}


async def restore(call: Call) -> Answer:
    allowed = []
    for jid in call.numbers("jid"):
        row = await call.services.engine.read(queries.job_row, jid)
        if row is None or row.deleted is None:
            raise NotFound(f"there is no deleted job {jid}")
        allowed.append((jid, access.may_change(call.services, call.who, reading.job_from(row))))
    for jid, who in allowed:
        await call.services.desk.restore(jid, who)
    return {"msg": f"{counted(len(allowed), 'job')} restored"}
