"""One forecast, from the store to the answer. It runs in a process of its own."""

import gc
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, select
from sqlmodel import col

from harrow import resources as kinds
from harrow_engine import why
from harrow_engine.farm import jobs
from harrow_engine.farm.farm import Farm
from harrow_engine.forecast.durations import Durations
from harrow_engine.forecast.live import Live
from harrow_engine.forecast.simulation import Simulation
from harrow_engine.restoring import restore
from harrow_engine.settings import Settings
from harrow_engine.state.job import Command, Job
from harrow_engine.store.database import connect, snapshot, store_errors
from harrow_engine.store.loading import load_farm, read_farm
from harrow_engine.store.tables import AttemptRow, JobRow

BUDGET_SECONDS = 30  # by the clock, which is what a person waits for on a busy machine


@dataclass
class Outlook:
    """One job's. Times are seconds since the epoch, and None where there is none to give."""

    jid: int | None  # None for a job that only a what-if adds
    name: str
    owner: str
    deadline: float | None
    start: float | None = None
    earliest: float | None = None
    finish: float | None = None
    latest: float | None = None
    unchanged: float | None = None  # in a what-if: the finish without the change
    note: str = ""
    binding: str = ""  # what makes it late, if it is


class _Ends(NamedTuple):
    """What is kept of a run other than the likely one."""

    times: dict[int, float | None]  # by jid
    cut_short: str  # the note that says so, if it was


def compute(settings: Settings, live: Live, changes: list[dict[str, Any]]) -> list[Outlook]:
    os.nice(10)
    store = connect(settings.storage.folder(), settings.storage.database)
    with store_errors(), snapshot(store) as connection:
        return look_ahead(connection, settings, time.time(), live, changes)


def look_ahead(
    connection: Connection, settings: Settings, now: float, live: Live, changes: list[dict[str, Any]]
) -> list[Outlook]:
    """It ends the transaction before it simulates, and holds one copy of the farm at a time."""
    awaited = [str(it) for change in changes for it in change["spec"].get("afterJobs", ())]
    stored, finished = read_farm(connection, awaited, with_ended=False), _finished(connection)
    connection.rollback()

    def prepared(manifests: list[dict[str, Any]]) -> tuple[Simulation, Durations]:
        gc.collect()  # of the last copy
        run = Simulation(settings, now, live)
        load_farm(run.farm, stored)
        durations = Durations(_with_commands(run.farm, finished))
        for manifest in manifests:
            _apply(run, restore(kinds.KINDS[manifest["kind"]], manifest))
        return run, durations

    def ends(manifests: list[dict[str, Any]], pessimism: int) -> _Ends:
        if time.monotonic() >= stop_at:
            return _Ends({}, _out_of_time(0))
        run, durations = prepared(manifests)
        run.run(durations, pessimism, stop_at - time.monotonic())
        times = {jid: job.ended for jid, job in run.farm.jobs.items() if pessimism or jid in durations.based}
        return _Ends(times, _out_of_time(run.now - run.began) if run.cut_short else "")

    likely, durations = prepared(changes)
    stop_at = time.monotonic() + BUDGET_SECONDS
    outlooks = _likely_outlooks(likely, durations, BUDGET_SECONDS / (1 + bool(changes)), {it.jid for it in stored.jobs})
    del likely, durations
    unchanged = ends([], 0) if changes else _Ends({}, "")
    slow, quick = ends(changes, 1), ends(changes, -1)  # the range gets what time is left
    for jid, outlook in outlooks.items():
        outlook.unchanged = unchanged.times.get(jid)
        if outlook.finish is None:
            continue
        # Slower rivals can make a job sooner, so the three ends are in no fixed order.
        known = [end for end in (outlook.finish, quick.times.get(jid), slow.times.get(jid)) if end is not None]
        outlook.earliest = None if quick.cut_short and quick.times.get(jid) is None else min(known)
        outlook.latest = max(known) if len(known) == 3 else None
        if outlook.jid and outlook.unchanged is None and unchanged.cut_short:
            outlook.note = "; ".join(filter(None, [outlook.note, f"without the change, {unchanged.cut_short}"]))
    return list(outlooks.values())


def _likely_outlooks(run: Simulation, durations: Durations, budget: float, real: set[int]) -> dict[int, Outlook]:
    unfinished, outlooks = list(run.farm.unfinished), {}
    run.run(durations, 0, budget)
    for job in unfinished:
        deadline = job.spec.deadline.timestamp() if job.spec.deadline else None
        outlooks[job.jid] = Outlook(job.jid if job.jid in real else None, job.name, job.owner, deadline, job.started)
        _conclude(outlooks[job.jid], job, run, durations)
    return outlooks


def _finished(connection: Connection) -> Sequence[Any]:
    query = select(
        col(AttemptRow.jid), col(AttemptRow.tid), col(AttemptRow.cid), col(AttemptRow.ended) - col(AttemptRow.started)
    )
    unfinished = select(col(JobRow.jid)).where(
        col(JobRow.live), col(JobRow.deleted).is_(None), col(JobRow.ended).is_(None)
    )
    return connection.execute(
        query.where(col(AttemptRow.jid).in_(unfinished), col(AttemptRow.outcome) == "succeeded")
    ).all()


def _with_commands(farm: Farm, finished: Sequence[Any]) -> Iterator[tuple[Job, int, Command, float]]:
    for jid, tid, cid, seconds in finished:
        if (job := farm.jobs[jid]).fault:
            continue
        yield job, tid, next(command for command in job.commands(tid) if command.cid == cid), max(0, seconds or 0)


def _apply(run: Simulation, resource: kinds.Resource) -> None:
    farm = run.farm
    if not isinstance(resource, kinds.Job):
        run.driver.change(resource)
    elif (job := farm.jobs_by_name.get(resource.name)) and job.ended is None:
        resource.metadata, resource.spec.owner = job.resource.metadata, job.spec.owner
        jobs.check_edit(job.spec, resource.spec)
        jobs.edit(farm, job, resource)
    else:
        resource.metadata.uid = str(uuid.uuid4())
        jobs.admit(farm, resource, jobs.lay_out(resource.spec))


def _out_of_time(seconds_ahead: float) -> str:
    return f"the forecast ran out of time, {timedelta(seconds=round(seconds_ahead))} ahead, before the job ended"


def _conclude(outlook: Outlook, job: Job, run: Simulation, durations: Durations) -> None:
    guessed = durations.guessed.get(job.jid)
    unknown = f"{guessed} has no finished task{' and no expectedSeconds' * (not job.spec.spooled)}"
    if job.ended is None and run.cut_short:
        outlook.note = _out_of_time(run.now - run.began)
        late = outlook.deadline is not None and run.now > outlook.deadline
    elif job.ended is None:
        first = next(why.obstacles(run.farm, job), None)
        outlook.binding = why.summary(first[0]) if first else "it would take more than a year"
        if first and first[0].reason in ("WaitingForBlade", "LaunchesFail"):
            outlook.binding = run.driver.failure_for(job) or outlook.binding
        outlook.note, late = f"it does not end as things stand: {outlook.binding}", outlook.deadline is not None
    elif guessed and job.jid not in durations.based:
        outlook.note, late = f"no basis yet: {unknown}", False
    else:
        outlook.finish, late = job.ended, outlook.deadline is not None and job.ended > outlook.deadline
        notes = [f"partly a guess: {unknown}"] if guessed else []
        if job.failed:
            notes.append("it ends Failed unless someone steps in")
        outlook.note = "; ".join(notes)
    outlook.binding = (outlook.binding or _longest_wait(run, job)) if late else ""


def _longest_wait(run: Simulation, job: Job) -> str:
    longest = (why.summary(obstacle) for obstacle, waited in run.waits[job].most_common(1) if waited)
    return next(longest, "its own tasks take that long")
