"""Reading a job's tasks, and acting on them."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, cast

from fastapi import APIRouter, Request, Response
from pydantic import Field
from pydantic_core import to_json

from harrow import replies
from harrow.resources.common import Model
from harrow_api.access import USERS, User
from harrow_api.logs import log_url
from harrow_api.native.jobs import job_manifest
from harrow_api.native.listing import After, Limit, page_reply, paged_tids
from harrow_api.native.thumbnails import images_of
from harrow_api.services import services_of
from harrow_engine.farm import actions
from harrow_engine.farm.actions import Action
from harrow_engine.graph.nodes import PARENT
from harrow_engine.graph.tasks import BLOCKED, DONE, ERROR, READY, STATES, State
from harrow_engine.state.job import Job
from harrow_engine.store import queries

router = APIRouter(prefix="/jobs/{job}", tags=["tasks"])

MAX_LISTED_NEEDS = 1000
MAX_LISTED_IMAGES = 8


def _attempt(row: Any) -> replies.Attempt:
    return {
        "number": row.number,
        "cid": row.cid,
        "blade": row.blade,
        "host": row.host,
        "slots": row.slots,
        "started": row.started,
        "ended": row.ended,
        "outcome": row.outcome or "running",
        "reason": row.reason,
        "exitCode": row.code,
        "cpuSeconds": row.cpu_seconds,
        "peakMemory": row.peak_memory,
    }


def _plain_reason(job: Job, state: State) -> str:
    if state == READY and job.memo.halted:
        return "the job has stopped itself"
    if state == READY:
        return "the job is paused" if job.spec.paused else "it waits for its turn"
    return "it waits for the tasks that it needs" if state == BLOCKED else ""


def _task(job: Job, tid: int, row: Any, attempts: list[Any]) -> replies.Task:
    state, step, running = STATES[job.tasks.states[tid]], job.tasks.step(tid), job.attempts.get(tid)
    recorded = row.reason if row and row.state == state.word else ""
    reason = running.reason if running else recorded
    return {
        "tid": tid,
        "title": job.tasks.title(tid),
        "state": cast(replies.TaskState, state.word),
        "attempts": job.tasks.attempts[tid],
        "reason": reason or _plain_reason(job, state),
        "progress": running.progress if running else 100 * (state == DONE),
        "step": step.name if step else None,
        "parent": 0 if step else job.tasks.node(tid)[PARENT],
        "last": _attempt(attempts[-1]) if attempts else None,
        "log": log_url(job, tid),
    }


@router.get("/tasks", dependencies=[USERS], response_model=replies.Page[replies.Task])
async def list_tasks(
    request: Request,
    job: str,
    state: replies.TaskState | None = None,
    after: After = 0,
    limit: Limit = 1000,
) -> Response:
    services = services_of(request)
    found = await services.jobs.open(job)
    tids = found.tasks.tids[after:]
    page, following = paged_tids(found.tasks.each(State[state.upper()], tids) if state else tids, limit)
    rows, attempts = await services.engine.read(queries.tasks_and_attempts, found.jid, page)
    items = (to_json(_task(found, tid, rows.get(tid), attempts.get(tid, []))) for tid in page)
    return await page_reply(services.farm, items, following)


@router.get("/tasks/{tid}", dependencies=[USERS])
async def get_task(request: Request, job: str, tid: int) -> replies.TaskDetails:
    services = services_of(request)
    found = await services.jobs.open(job)
    actions.check_task(found, tid)
    rows, attempts = await services.engine.read(queries.tasks_and_attempts, found.jid, [tid])
    return {
        **_task(found, tid, rows.get(tid), attempts.get(tid, [])),
        "images": images_of(services.farm, found, tid)[:MAX_LISTED_IMAGES],
        "commands": [found.launch(tid, command)[0] for command in found.commands(tid)],
        "needs": [(tids[0], tids[-1]) for tids in islice(found.tasks.needs(tid), MAX_LISTED_NEEDS)],
        "history": [_attempt(row) for row in attempts.get(tid, [])],
    }


class Selection(Model):
    tids: list[int] | None = Field(
        None, description="By default, retry and skip mean the failed tasks, and kill and requeue the running ones."
    )
    dependants: bool = Field(False, description="Also every task that depends on those.")
    only_failed: bool = Field(False, description="Pass over those of `tids` that are not in error by now.")


@router.post("/{action}")
async def act_on_tasks(
    request: Request, job: str, action: Action, who: User, selection: Selection | None = None
) -> replies.Acted:
    """`kill` leaves a task in error, and without `tids` also pauses the job. `requeue` spends no retry."""
    services, selection = services_of(request), selection or Selection()
    found = await services.jobs.get(job)
    tids: Iterable[int] | None = selection.tids
    if selection.only_failed:
        states = (await services.jobs.open(found)).tasks.states
        if tids is None:
            tids = actions.in_state(found, ERROR)
        else:
            tids = sorted(tid for tid in tids if 0 <= tid < len(states) and states[tid] == ERROR)
    count = await services.desk.act(found, action, who, tids, selection.dependants)
    return {"tasks": count, "job": job_manifest(services.farm, services.jobs.hold(found))}
