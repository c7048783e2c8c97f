"""One forecast, from the store to the answer. It runs in a process of its own."""

import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, select
from sqlmodel import col

from harrow import resources as kinds
from harrow_engine import why
from harrow_engine.farm import jobs
from harrow_engine.farm.farm import Farm
from harrow_engine.forecast.durations import Durations
from harrow_engine.forecast.live import Live
from harrow_engine.forecast.simulation import Simulation
from harrow_engine.settings import Settings
from harrow_engine.state.job import Command, Job
from harrow_engine.store.database import connect, snapshot, store_errors
from harrow_engine.store.loading import load_farm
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


def compute(settings: Settings, live: Live, changes: list[dict[str, Any]]) -> list[Outlook]:
    os.nice(10)
    store = connect(settings.storage.folder(), settings.storage.database)
    with store_errors(), snapshot(store) as connection:
        return look_ahead(connection, settings, time.time(), live, changes)


def look_ahead(
    connection: Connection, settings: Settings, now: float, live: Live, changes: list[dict[str, Any]]
) -> list[Outlook]:
    """Reads the farm once for each run, from one snapshot, and ends the transaction before it runs any."""
    runs = [Simulation(settings, now, live) for _ in range(4 if changes else 3)]
    for run in runs:
        load_farm(run.farm, connection)
    likely, quick, slow, *unchanged = runs
    last_real_jid, finished = likely.farm.last_jid, list(_finished(connection, likely.farm))
    connection.rollback()
    for run in likely, quick, slow:
        for manifest in changes:
            _apply(run, kinds.parse_resource(manifest))
    unfinished, durations = list(likely.farm.unfinished), Durations(finished)
    stop_at = time.monotonic() + BUDGET_SECONDS
    likely.run(durations, 0, BUDGET_SECONDS / (1 + len(unchanged)))
    ends_without: dict[int, float | None] = {}
    for run in unchanged:
        run.run(as_stated := Durations(finished), 0, stop_at - time.monotonic())  # a change may restate a time
        ends_without = {jid: job.ended for jid, job in run.farm.jobs.items() if jid in as_stated.based}
    for run, pessimism in (slow, 1), (quick, -1):  # the range gets what time is left
        run.run(durations, pessimism, stop_at - time.monotonic())
    outlooks = []
    for job in unfinished:
        deadline = job.spec.deadline.timestamp() if job.spec.deadline else None
        outlook = Outlook(job.jid if job.jid <= last_real_jid else None, job.name, job.owner, deadline, job.started)
        _conclude(outlook, job, likely, durations)
        if outlook.finish is not None:
            # Slower rivals can make a job sooner, so the three ends are in no fixed order.
            ends = [outlook.finish, *(run.farm.jobs[job.jid].ended for run in (quick, slow))]
            unknown = quick.cut_short and ends[1] is None
            outlook.earliest = None if unknown else min(end for end in ends if end is not None)
            outlook.latest = None if None in ends else max(end for end in ends if end is not None)
        outlook.unchanged = ends_without.get(job.jid)
        if outlook.jid and outlook.finish and outlook.unchanged is None and any(run.cut_short for run in unchanged):
            outlook.note = "; ".join(filter(None, [outlook.note, f"without the change, {_out_of_time(unchanged[0])}"]))
        outlooks.append(outlook)
    return outlooks


def _finished(connection: Connection, farm: Farm) -> Iterator[tuple[Job, int, Command, float]]:
    query = select(
        col(AttemptRow.jid), col(AttemptRow.tid), col(AttemptRow.cid), col(AttemptRow.ended) - col(AttemptRow.started)
    )
    unfinished = select(col(JobRow.jid)).where(col(JobRow.live), col(JobRow.deleted).is_(None))
    query = query.where(col(AttemptRow.jid).in_(unfinished), col(AttemptRow.outcome) == "succeeded")
    for jid, tid, cid, seconds in connection.execute(query):
        job = farm.jobs[jid]
        yield job, tid, next(command for command in job.commands(tid) if command.cid == cid), max(0, seconds or 0)


def _apply(run: Simulation, resource: kinds.Resource) -> None:
    farm = run.farm
    if not isinstance(resource, kinds.Job):
        run.driver.change(resource)
    elif (job := farm.jobs_by_name.get(resource.name)) and job.ended is None:
        resource.metadata, resource.spec.owner = job.resource.metadata, job.spec.owner
        jobs.edit(farm, job, resource)
    else:
        resource.metadata.uid = str(uuid.uuid4())
        jobs.admit(farm, resource)


def _out_of_time(run: Simulation) -> str:
    return f"the forecast ran out of time, {timedelta(seconds=round(run.now - run.began))} ahead, before the job ended"


def _conclude(outlook: Outlook, job: Job, run: Simulation, durations: Durations) -> None:
    guessed = durations.guessed.get(job.jid)
    unknown = f"{guessed} has no finished task{' and no expectedSeconds' * (not job.spec.spooled)}"
    if job.ended is None and run.cut_short:
        outlook.note = _out_of_time(run)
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
