"""Removing what has been kept long enough: finished jobs, deleted jobs' rows and logs, and scripts that no job uses."""

import asyncio
import logging

from sqlalchemy import Connection, delete, select, update
from sqlmodel import col

from harrow.errors import HarrowError
from harrow_engine.desk import SUBMITTED_ANNOTATION, Desk
from harrow_engine.farm.farm import HARROW
from harrow_engine.identity import Principal
from harrow_engine.state.job import Job
from harrow_engine.store import loading, queries
from harrow_engine.store.tables import AttemptRow, EventRow, ExpansionRow, JobRow, ScriptRow, TaskRow

log = logging.getLogger(__name__)

DAY = 86400
ORPHAN_SCRIPT_SECONDS = DAY  # its Job may exist in Kubernetes and not have been seen yet
FARM_EVENT_DAYS = 365
TASKS_PER_TRANSACTION = 20_000  # dispatch waits for the writer meanwhile

_RETENTION = Principal(HARROW, "admin")


async def keep_clean(desk: Desk) -> None:
    while True:
        await asyncio.sleep(desk.farm.settings.storage.clean_every_seconds)
        try:
            await clean(desk)
        except (HarrowError, OSError) as error:
            log.warning("cleaning stopped early, and will be tried again: %s", error)


async def clean(desk: Desk) -> None:
    engine, farm, settings = desk.engine, desk.farm, desk.farm.settings.storage
    for job in list(farm.jobs.values()):
        if job.ended is not None and job.deleted is None:
            await _expire(desk, job, farm.now() - job.ended)
    while rows := await engine.read(queries.deleted_before, farm.now() - settings.keep_deleted_days * DAY, 100):
        for job in map(loading.job_from, rows):
            await _purge(desk, job)
    await engine.write(_sweep, farm.now())


async def _expire(desk: Desk, job: Job, age: float) -> None:
    days, ttl = desk.farm.settings.storage.keep_finished_days, job.spec.ttl_seconds_after_finished
    old = age >= ttl if ttl is not None else days is not None and age >= days * DAY
    if old and (ttl is not None or SUBMITTED_ANNOTATION in job.resource.metadata.annotations):
        await desk.delete(job.resource, _RETENTION)
    elif old and job.memo.logs_removed < (job.ended or 0):
        await _remove_logs(desk, job)
        job.memo.logs_removed = desk.farm.now()
        desk.farm.save(job)
        desk.farm.record(job, HARROW, "remove logs", f"the job ended more than {days:g} days ago")


async def _remove_logs(desk: Desk, job: Job) -> None:
    tids = await desk.engine.read(queries.attempted_tids, job.jid)
    await asyncio.to_thread(desk.engine.logs.remove, job.owner, job.jid, tids)


async def _purge(desk: Desk, job: Job) -> None:
    """Logs first and the job's own row last, so that a purge that is cut short is taken up again."""
    if not await desk.engine.write(_mark_as_purging, job) or job.jid in desk.farm.jobs:
        return  # someone has restored it meanwhile
    await _remove_logs(desk, job)
    for below in range(TASKS_PER_TRANSACTION, sum(job.counts) + TASKS_PER_TRANSACTION + 1, TASKS_PER_TRANSACTION):
        await desk.engine.write(_delete_tasks, job.jid, below)
    await desk.engine.write(_delete_job, job.jid)


def _mark_as_purging(connection: Connection, job: Job) -> bool:
    unchanged = col(JobRow.jid) == job.jid, col(JobRow.deleted) == job.deleted
    return bool(connection.execute(update(JobRow).where(*unchanged).values(deleted=queries.PURGING)).rowcount)


def _delete_tasks(connection: Connection, jid: int, below: int) -> None:
    for table in TaskRow, AttemptRow:
        connection.execute(delete(table).where(col(table.jid) == jid, col(table.tid) < below))


def _delete_job(connection: Connection, jid: int) -> None:
    for table in ExpansionRow, EventRow, JobRow:
        connection.execute(delete(table).where(col(table.jid) == jid))


def _sweep(connection: Connection, now: float) -> None:
    used = select(col(JobRow.script)).where(col(JobRow.script).is_not(None))
    old = col(ScriptRow.created) < now - ORPHAN_SCRIPT_SECONDS
    connection.execute(delete(ScriptRow).where(old, col(ScriptRow.name).not_in(used)))
    connection.execute(delete(EventRow).where(col(EventRow.jid) == 0, col(EventRow.time) < now - FARM_EVENT_DAYS * DAY))
