"""Reads the rows of jobs, and makes jobs and their tasks of them. It touches no farm, so a thread can do it."""

import json
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select
from sqlmodel import col

from harrow import resources
from harrow.errors import Invalid
from harrow.resources.job import JobSpec
from harrow_engine.farm import faults, jobs
from harrow_engine.graph.nodes import Fragment
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DONE, READY, STATES, State, Tasks
from harrow_engine.restoring import restore
from harrow_engine.state.job import Expansion, History, Job, Memo
from harrow_engine.store import records
from harrow_engine.store.tables import AttemptRow, ExpansionRow, JobRow, ScriptRow, TaskRow

ROWS_AT_ONCE = 5000
STATE_OF_WORD = {state.word: state for state in State}
_UNKNOWN_STATE = 255
_COUNTS: Any = tuple[int, int, int, int, int, int, int]  # by state

Which = ColumnElement[bool] | Any  # a condition on the rows of jobs


@dataclass
class StoredTasks:
    """What the store holds of one job's tasks. Each task's row takes nine bytes here, since there may be millions."""

    script: bytes | None = None
    expansions: list[Sequence[Any]] = field(default_factory=list)
    tids: "array[int]" = field(default_factory=lambda: array("i"))
    states: bytearray = field(default_factory=bytearray)
    attempts: "array[int]" = field(default_factory=lambda: array("i"))
    histories: dict[int, str] = field(default_factory=dict)
    running: list[Any] = field(default_factory=list)  # the rows of attempts that have not ended


class Layout(NamedTuple):
    """A job's tasks as they were stored. Whatever is not running or settled is blocked."""

    tasks: Tasks
    histories: dict[int, History]
    expansions: list[Expansion]
    running: list[Any]


def job_from(row: Any) -> Job:
    """Make a job without its tasks. If its row cannot be read, the job is a stand-in whose `fault` says why."""
    try:
        records.check_version(row.version)
        job = Job(row.jid, restore(resources.Job, json.loads(row.manifest)), row.submitted)
        job.memo, job.counts = records.read(Memo, row.memo), list(records.read(_COUNTS, row.counts))
    except Exception as error:
        job = _stand_in(row, f"it cannot be loaded: {faults.describe(error).lstrip('.')}")
    job.started, job.ended, job.deleted, job.failed = row.started, row.ended, row.deleted, row.failed
    job.archived = row.deleted is None and not row.live
    return job


def stand_in_name(jid: int) -> str:
    """Return the name and UID of a job whose own cannot be read."""
    return f"job-{jid}"


def _stand_in(row: Any, fault: str) -> Job:
    """With whatever can still be made out of its name, its owner and its counts."""
    resource = restore(resources.Job, {"metadata": dict.fromkeys(["name", "uid"], stand_in_name(row.jid)), "spec": {}})
    for part, key in ("metadata", "name"), ("metadata", "uid"), ("metadata", "annotations"), ("spec", "owner"):
        with suppress(ValueError, LookupError, TypeError):
            known = getattr(resource, part)
            setattr(known, key, getattr(restore(type(known), {key: json.loads(row.manifest)[part][key]}), key))
    job = Job(row.jid, resource, row.submitted)
    job.fault = fault
    with suppress(Invalid):
        job.memo = records.read(Memo, row.memo)
    with suppress(Invalid):
        job.counts = list(records.read(_COUNTS, row.counts))
    return job


def read_jobs(connection: Connection, which: Which) -> list[Job]:
    return list(map(job_from, connection.execute(select(JobRow).where(which).order_by(col(JobRow.jid))).all()))


def _of_jobs(table: Any, which: Which) -> Any:
    return select(table).where(table.jid.in_(select(col(JobRow.jid)).where(which)))


def read_tasks(connection: Connection, which: Which) -> defaultdict[int, StoredTasks]:
    """By jid. Nothing is decoded here, so that one job's damaged rows do not keep the others from being read."""
    stored: defaultdict[int, StoredTasks] = defaultdict(StoredTasks)
    scripts = select(col(JobRow.jid), col(ScriptRow.fragment)).where(which, col(JobRow.script) == col(ScriptRow.name))
    for jid, packed in connection.execute(scripts):
        stored[jid].script = packed
    for row in connection.execute(_of_jobs(ExpansionRow, which).order_by(col(ExpansionRow.first_tid))):
        stored[row[0]].expansions.append(row)
    active = set()
    for jid, tid, word, _, _, attempts, history in connection.execute(
        _of_jobs(TaskRow, which).execution_options(yield_per=ROWS_AT_ONCE)
    ):
        tasks = stored[jid]
        tasks.tids.append(tid)
        tasks.states.append(STATE_OF_WORD.get(word, _UNKNOWN_STATE))
        tasks.attempts.append(attempts)
        if history:
            tasks.histories[tid] = history
        if word == ACTIVE.word:
            active.add(jid)
    running = _of_jobs(AttemptRow, which).where(col(AttemptRow.ended).is_(None))
    for row in connection.execute(running) if active else ():
        stored[row.jid].running.append(row)
    return stored


def read_script(connection: Connection, name: str) -> Fragment | None:
    packed = connection.scalar(select(col(ScriptRow.fragment)).where(col(ScriptRow.name) == name))
    return None if packed is None else Fragment.unpack(packed)


def read_layout(connection: Connection, job: Job, spec: JobSpec | None = None) -> Layout:
    """Read one job's tasks. A job that never got as far as the store has only its script."""
    stored, spec = read_tasks(connection, col(JobRow.jid) == job.jid)[job.jid], spec or job.spec
    if spec.spooled and stored.script is None:
        stored.script = connection.scalar(
            select(col(ScriptRow.fragment)).where(col(ScriptRow.name) == spec.spooled.graph)
        )
    return lay_out(job, stored, spec)


def lay_out(job: Job, stored: StoredTasks, spec: JobSpec | None = None) -> Layout:
    spec = spec or job.spec
    if not (spec.steps or stored.script or job.memo.store_lost):
        raise Invalid(job.fault or "the store does not hold its script")
    tasks, expansions = jobs.lay_out(spec, Fragment.unpack(stored.script) if stored.script else None), []
    for step in tasks.steps:
        if step.name in job.memo.approved:
            step.scouts = ()
    if job.memo.store_lost:
        jobs.end_all(tasks, job.memo.store_lost)
    for _, _, tid, attempt, part, parent, packed in stored.expansions:
        expansions.append(Expansion(tid, attempt, part, tasks.add(Fragment.unpack(packed), parent)))
    for tid, number, attempts in zip(stored.tids, stored.states, stored.attempts, strict=True):
        tasks.attempts[tid], state = attempts, STATES[number]
        tasks.set(tid, BLOCKED if state == READY or (state == DONE and tasks.is_group(tid)) else state)
    histories = {tid: records.read(History, text) for tid, text in stored.histories.items()}
    return Layout(tasks, histories, expansions, stored.running)
