"""One row of any table, with what it joins. Each part is looked up only when a field asks for it.

Rows are read on a thread while the farm moves on, so they see a copy of whatever the farm changes in place.
"""

import copy
import logging
import time
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select
from sqlmodel import col

from harrow_engine.engine import Engine
from harrow_engine.farm import faults, transitions
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import ACTIVE, DETACHED, DONE, ERROR, READY, STATES, State, Tasks
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt, Command, Job
from harrow_engine.store import archive, queries, reading
from harrow_engine.store.tables import AttemptRow, EventRow, JobRow

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    """A job's tasks at one instant."""

    job: Job  # a copy, which keeps its tasks if the farm unloads them
    states: bytes
    running: dict[int, Attempt]

    @classmethod
    def of(cls, job: Job) -> "Snapshot":
        return cls(copy.copy(job), bytes(job.tasks.states), dict(job.attempts))


class Totals(NamedTuple):
    seconds: float = 0
    last_cid: int = 0


class Batch:
    """Some jobs, and what the store holds of them. Make it on the event loop, and give it a connection on a thread."""

    connection: Connection

    def __init__(self, engine: Engine, jobs: Sequence[Job], with_tasks: bool) -> None:
        self.farm, self.logs, self.jobs, self.now = engine.farm, engine.logs, jobs, time.time()
        self._loaded = {job: Snapshot.of(job) for job in jobs if with_tasks and job.loaded}

    def tasks(self, job: Job) -> Snapshot:
        return self._loaded.get(job) or self._unloaded[job]

    @cached_property
    def _unloaded(self) -> dict[Job, Snapshot]:
        """Ended jobs are laid out in a farm of their own, so that a search leaves nothing in memory."""
        copies = {job: Job(job.jid, job.resource, job.submitted) for job in self.jobs if job not in self._loaded}
        stored = reading.read_tasks(self.connection, col(JobRow.jid).in_([job.jid for job in copies]))
        private = Farm(self.farm.settings, time.time)
        for job, twin in copies.items():
            twin.memo, twin.deleted = copy.deepcopy(job.memo), self.now  # so that nothing of it is queued
            try:
                twin.tasks, twin.histories, twin.expansions, _ = reading.lay_out(twin, stored[job.jid])
                transitions.release(private, twin, twin.tasks.stretches())
            except Exception as error:  # the search goes on without its tasks; opening it would set it aside
                log.warning("the tasks of job %d cannot be searched: %s", job.jid, faults.describe(error))
                twin.tasks = Tasks([])
        return {job: Snapshot.of(twin) for job, twin in copies.items()}

    @cached_property
    def totals(self) -> dict[int, Totals]:
        jid, seconds = col(AttemptRow.jid), func.coalesce(AttemptRow.ended, self.now) - AttemptRow.started
        started = [job.jid for job in self.jobs if job.started]
        query = select(jid, func.sum(seconds), func.max(AttemptRow.cid)).where(jid.in_(started)).group_by(jid)
        return {row[0]: Totals(*row[1:]) for row in self.connection.execute(query).all()}

    @cached_property
    def archived_jids(self) -> dict[str, int]:
        """By name, of the archived jobs that these wait for or have waited for."""
        names = {name for job in self.jobs for name in job.spec.after_jobs if not self.farm.find_job(name)}
        return archive.jids_named(self.connection, names)

    @cached_property
    def last_events(self) -> dict[int, Any]:
        jid = col(EventRow.jid)
        query = select(jid, func.max(EventRow.number)).where(jid.in_([job.jid for job in self.jobs])).group_by(jid)
        return {row[0]: row[1] for row in self.connection.execute(query).all()}


class Page:
    """Some tasks of one job, whose stored rows are read together."""

    def __init__(self, batch: Batch, job: Job, tids: Sequence[int]) -> None:
        self.batch, self.tids = batch, tids
        self.job, self.states, self.running = batch.tasks(job)
        self.graph = self.job.tasks

    @cached_property
    def stored(self) -> tuple[dict[int, Any], dict[int, list[Any]]]:
        attempts, states = self.graph.attempts, self.states
        if not any(attempts[tid] or READY < states[tid] < DETACHED for tid in self.tids):
            return {}, {}
        return queries.tasks_and_attempts(self.batch.connection, self.job.jid, self.tids)


class Invocation(NamedTuple):
    attempt: Any  # its row in the store
    iid: int
    current: bool
    retries: int
    resumes: int


class Row:
    batch: Batch
    job: Job = None  # type: ignore[assignment]  # fields are guarded against what a row does not join
    tid: int = None  # type: ignore[assignment]
    page: Page
    item: Any  # a note or a parameter

    @property
    def state(self) -> State:
        return STATES[self.page.states[self.tid]]

    @property
    def task(self) -> int | None:
        return self.tid or None  # tid 0 has commands, but is no task

    @property
    def stored(self) -> Any:
        return self.page.stored[0].get(self.tid)

    @property
    def commands(self) -> list[Command]:
        return self.page.job.commands(self.tid)

    @cached_property
    def invocations(self) -> list[Invocation]:
        """Oldest first. Going back to a command supersedes the attempts at it, and at those after it."""
        attempts = self.page.stored[1].get(self.tid, []) if self.page.graph.attempts[self.tid] else []
        found: list[Invocation] = []
        tries: Counter[int] = Counter()
        retries = resumes = 0
        for before, attempt in zip([None, *attempts], attempts, strict=False):
            if before and attempt.cid <= before.cid:
                resumed = before.outcome == "deferred"
                retries, resumes = retries + (not resumed), resumes + resumed
            tries[attempt.cid] += 1
            found.append(Invocation(attempt, tries[attempt.cid], False, retries, resumes))
        waiting = self.next_command if self.state <= READY else None
        superseded_from = waiting.cid if waiting else float("inf")
        for index in reversed(range(len(found))):
            if found[index].attempt.cid < superseded_from:
                found[index], superseded_from = found[index]._replace(current=True), found[index].attempt.cid
        return found

    @property
    def next_command(self) -> Command | None:
        if attempt := self.page.running.get(self.tid):
            return attempt.command
        history, commands = self.page.job.histories.get(self.tid), self.commands
        return next(iter(commands[history.command if history else 0 :]), None)

    @cached_property
    def command(self) -> Command:
        """The one that the task has got to."""
        commands = self.commands if self.tid is not None else []
        pending = self.next_command if len(commands) > 1 and self.state < DONE else None
        return pending or (commands[-1] if commands else None)  # type: ignore[return-value]

    @cached_property
    def invocation(self) -> Invocation:
        tried = self.invocations if self.tid is not None and self.page.graph.attempts[self.tid] else []
        return next((it for it in tried if it.current and it.attempt.cid == self.command.cid), None)  # type: ignore[return-value]

    @cached_property
    def blade_name(self) -> str | None:
        """The store remembers it after the blade has gone."""
        return str(self.invocation.attempt.blade) if self.invocation else None

    @cached_property
    def blade(self) -> Blade:
        return self.batch.farm.blades.get(self.blade_name or "")  # type: ignore[return-value]

    @property
    def command_state(self) -> str:
        attempt = self.invocation and self.invocation.attempt
        if attempt and attempt.outcome == "succeeded":
            return "Done"
        if self.state >= DONE:
            return "Skipped"
        reached = self.next_command
        here = bool(reached and reached.cid == self.command.cid) if self.tid else bool(attempt)
        return {ACTIVE: "Active", ERROR: "Error"}.get(self.state, "Blocked") if here else "Blocked"


def job_row(batch: Batch, job: Job) -> Row:
    row = Row()
    row.batch, row.job = batch, job
    return row


def task_row(page: Page, job: Job, tid: int) -> Row:
    row = Row()
    row.batch, row.job, row.page, row.tid = page.batch, job, page, tid
    return row


def command_rows(task: Row) -> list[Row]:
    return [widened(task, command=command) for command in task.commands]


def invocation_rows(task: Row) -> list[Row]:
    commands = {command.cid: command for command in task.commands}
    return [widened(task, command=commands[it.attempt.cid], invocation=it) for it in task.invocations]


def widened(row: Row, **joined: Any) -> Row:
    wider = Row()
    wider.__dict__ = row.__dict__ | joined
    return wider
