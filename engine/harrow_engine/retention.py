"""Removing what has been kept long enough: finished jobs, deleted jobs' rows and logs, and scripts that no job uses."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, select, update
from sqlmodel import col

from harrow.errors import HarrowError, NotFound, Unavailable
from harrow_engine.desk import Desk
from harrow_engine.farm import faults
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.identity import Principal
from harrow_engine.logs import Logs
from harrow_engine.state import summary
from harrow_engine.state.job import Job
from harrow_engine.store import archive, queries, reading
from harrow_engine.store.tables import AttemptRow, EventRow, ExpansionRow, JobRow, ScriptRow, TaskRow

log = logging.getLogger(__name__)

DAY = 86400
ORPHAN_SCRIPT_SECONDS = DAY  # its Job may exist in Kubernetes and not have been seen yet
FARM_EVENT_DAYS = 365
JOBS_AT_ONCE = 200  # they share their commits, so that cleaning keeps up with a busy farm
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
    expired = {jid: None for jid, job in farm.jobs.items() if _has_expired(farm, job)}
    for keeping, since in _oldest_kept(farm).items():
        expired |= dict.fromkeys(await engine.read(archive.kept_too_long, keeping, since))
    for some in archive.in_groups(expired, JOBS_AT_ONCE):
        await desk.jobs.recall(map(str, some))
        outcomes = await asyncio.gather(*(_expire(desk, jid) for jid in some), return_exceptions=True)
        if outage := next((it for it in outcomes if isinstance(it, Unavailable)), None):
            raise outage
        for jid, outcome in zip(some, outcomes, strict=True):
            if outcome and not isinstance(outcome, NotFound):
                log.warning("job %d cannot be cleaned up, and will be tried again: %s", jid, outcome)
    deleted_by = farm.now() - farm.settings.storage.keep_deleted_days * DAY
    due = and_(col(JobRow.deleted) <= deleted_by, ~col(JobRow.live))
    for some in archive.in_groups(await engine.read(_jids, due), JOBS_AT_ONCE):
        await _purge(desk, some, due)
    for scripts in archive.in_groups(await engine.read(_orphan_scripts, farm.now()), JOBS_AT_ONCE):
        await engine.write(_delete_scripts, scripts)
    await engine.write(_delete_old_events, farm.now())


def oldest_in_cluster(farm: Farm) -> float:
    """Return the time up to which a submitted job must have ended for its Job to leave Kubernetes."""
    return farm.now() - farm.settings.kubernetes.keep_finished_days * DAY


def _oldest_kept(farm: Farm) -> dict[summary.Keeping, float]:
    days = farm.settings.storage.keep_finished_days
    by_age: tuple[summary.Keeping, ...] = ("job", "logs") if days is not None else ()
    return {"ttl": farm.now(), **dict.fromkeys(by_age, farm.now() - (days or 0) * DAY)}


def _has_expired(farm: Farm, job: Job) -> bool:
    """Not one that is set aside, whose own wishes may be unknown."""
    if job.ended is None or job.fault:
        return False
    oldest = _oldest_kept(farm).get(summary.keeping(job))
    return oldest is not None and summary.kept_since(job) <= oldest


async def _expire(desk: Desk, jid: int) -> None:
    farm, job = desk.farm, await desk.jobs.get(jid)
    if not _has_expired(farm, job):
        return
    if summary.keeping(job) != "logs":
        await desk.delete(job.resource, _RETENTION)
    elif await desk.engine.read(_remove_logs, desk.engine.logs, [job]):
        desk.jobs.hold(job).memo.logs_removed = farm.now()
        farm.save(job)
        days = farm.settings.storage.keep_finished_days
        farm.record(job, HARROW, "remove logs", f"the job ended more than {days:g} days ago")
        desk.engine.wake()


def _remove_logs(connection: Connection, logs: Logs, jobs: Iterable[Job]) -> list[Job]:
    """Return the jobs whose logs are gone. One file that cannot be removed keeps only its own job."""
    cleared = []
    for job in jobs:
        tids = queries.attempted_tids(connection, job.jid)
        try:
            logs.remove(job.owner, job.jid, tids)
        except OSError as error:
            log.warning("the logs of job %d cannot be removed, and will be tried again: %s", job.jid, error)
        else:
            cleared.append(job)
    return cleared


async def _purge(desk: Desk, jids: list[int], due: ColumnElement[bool]) -> None:
    """Logs first and the jobs' own rows last, so that a purge that is cut short is taken up again."""
    engine = desk.engine
    async with AsyncExitStack() as locks:
        for jid in jids:
            await locks.enter_async_context(desk.intake.purge_lock(jid))
        await engine.flush()  # someone may have restored one meanwhile
        still_due = col(JobRow.jid).in_(jids) & due
        await engine.write(_mark_as_purging, still_due)
    jobs = await engine.read(_remove_logs, engine.logs, await engine.read(reading.read_jobs, still_due))
    gone: list[int] = []
    rows = 0
    for job in jobs:
        for below in range(TASKS_PER_TRANSACTION, sum(job.counts), TASKS_PER_TRANSACTION):
            await engine.write(_delete_tasks, job.jid, below)
        gone.append(job.jid)
        rows += min(sum(job.counts), TASKS_PER_TRANSACTION)
        if rows >= TASKS_PER_TRANSACTION or job is jobs[-1]:
            await engine.write(_delete_jobs, gone)
            gone, rows = [], 0
    purged = {str(job.jid) for job in jobs}
    for key in [key for key in desk.farm.documents[faults.PARKED] if key.partition("/")[0] in purged]:
        desk.farm.remember(faults.PARKED, key, None)


def _jids(connection: Connection, which: ColumnElement[bool]) -> list[int]:
    return sorted(connection.scalars(select(col(JobRow.jid)).where(which)))


def _mark_as_purging(connection: Connection, which: ColumnElement[bool]) -> None:
    connection.execute(update(JobRow).where(which).values(deleted=queries.PURGING))


def _delete_tasks(connection: Connection, jid: int, below: int) -> None:
    for table in TaskRow, AttemptRow:
        connection.execute(delete(table).where(col(table.jid) == jid, col(table.tid) < below))


def _delete_jobs(connection: Connection, jids: list[int]) -> None:
    for table in TaskRow, AttemptRow, ExpansionRow, EventRow, JobRow:
        connection.execute(delete(table).where(col(table.jid).in_(jids)))


def _orphan_scripts(connection: Connection, now: float) -> list[str]:
    old = col(ScriptRow.created) < now - ORPHAN_SCRIPT_SECONDS
    return list(connection.scalars(select(col(ScriptRow.name)).where(_unused(), old)))


def _unused() -> ColumnElement[bool]:
    return ~exists().where(col(JobRow.script) == col(ScriptRow.name))


def _delete_scripts(connection: Connection, names: list[str]) -> None:
    connection.execute(delete(ScriptRow).where(col(ScriptRow.name).in_(names), _unused()))


def _delete_old_events(connection: Connection, now: float) -> None:
    connection.execute(delete(EventRow).where(col(EventRow.jid) == 0, col(EventRow.time) < now - FARM_EVENT_DAYS * DAY))
