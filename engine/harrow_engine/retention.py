"""Removing what has been kept long enough: finished jobs, deleted jobs' rows and logs, and scripts that no job uses."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, and_, delete, select, update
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
        except HarrowError as error:
            log.warning("cleaning stopped early, and will be tried again: %s", error)


async def clean(desk: Desk) -> None:
    engine, farm = desk.engine, desk.farm
    for job in list(farm.jobs.values()):
        if job.ended is not None and job.deleted is None:
            with _despite_stuck_logs(job.jid):
                await _expire(desk, job, farm.now() - max(job.ended, job.memo.restored))
    deleted_by = farm.now() - farm.settings.storage.keep_deleted_days * DAY
    due = and_(col(JobRow.deleted) <= deleted_by, ~col(JobRow.live))
    for jid in await engine.read(_jids, due):
        with _despite_stuck_logs(jid):
            async with desk.intake.archive_lock(jid):
                await _purge(desk, jid, due)
    await engine.write(_sweep, farm.now())


@contextmanager
def _despite_stuck_logs(jid: int) -> Iterator[None]:
    """Or one file that cannot be removed would keep every later job for good."""
    try:
        yield
    except OSError as error:
        log.warning("the logs of job %d cannot be removed, and will be tried again: %s", jid, error)


async def _expire(desk: Desk, job: Job, age: float) -> None:
    days, ttl = desk.farm.settings.storage.keep_finished_days, job.spec.ttl_seconds_after_finished
    old = age >= ttl if ttl is not None else days is not None and age >= days * DAY
    if old and (ttl is not None or SUBMITTED_ANNOTATION in job.resource.metadata.annotations):
        await desk.delete(job.resource, _RETENTION)
    elif old and job.memo.logs_removed < (job.ended or 0):
        await _remove_logs(desk, job)
        if job.deleted is not None:  # meanwhile; its row may now be that of the job restored in its place
            return
        job.memo.logs_removed = desk.farm.now()
        desk.farm.save(job)
        desk.farm.record(job, HARROW, "remove logs", f"the job ended more than {days:g} days ago")


async def _remove_logs(desk: Desk, job: Job) -> None:
    tids = await desk.engine.read(queries.attempted_tids, job.jid)
    await asyncio.to_thread(desk.engine.logs.remove, job.owner, job.jid, tids)


async def _purge(desk: Desk, jid: int, due: ColumnElement[bool]) -> None:
    """Logs first and the job's own row last, so that a purge that is cut short is taken up again."""
    await desk.engine.commit()  # someone may have restored it meanwhile
    if not (job := await desk.engine.write(_mark_as_purging, jid, due)):
        return
    await _remove_logs(desk, job)
    for below in range(TASKS_PER_TRANSACTION, sum(job.counts) + TASKS_PER_TRANSACTION + 1, TASKS_PER_TRANSACTION):
        await desk.engine.write(_delete_tasks, jid, below)
    await desk.engine.write(_delete_job, jid)


def _jids(connection: Connection, which: ColumnElement[bool]) -> list[int]:
    return list(connection.scalars(select(col(JobRow.jid)).where(which).order_by(col(JobRow.jid))))


def _mark_as_purging(connection: Connection, jid: int, due: ColumnElement[bool]) -> Job | None:
    still_due = col(JobRow.jid) == jid, due
    connection.execute(update(JobRow).where(*still_due).values(deleted=queries.PURGING))
    row = connection.execute(select(JobRow).where(*still_due)).first()
    return loading.job_from(row) if row else None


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
