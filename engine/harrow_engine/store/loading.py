"""From rows back to a farm that goes on where it stopped."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select
from sqlmodel import col

from harrow import resources
from harrow.errors import Invalid
from harrow_engine.farm import attempts, blades, hosts, jobs, transitions
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.nodes import Fragment
from harrow_engine.graph.tasks import BLOCKED, DONE, ERROR, READY, State
from harrow_engine.policy import POLICY_KINDS
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.capacity import Capacity
from harrow_engine.state.job import Attempt, Expansion, History, Job, Memo
from harrow_engine.store.tables import AttemptRow, DocumentRow, ExpansionRow, JobRow, ScriptRow, TaskRow

log = logging.getLogger(__name__)

RESTORED = "counter", "restored"  # a document that tells the next start that its store came from a backup
_STATES = {state.word: state for state in State}


@dataclass
class StoredTasks:
    script: Fragment | None = None
    expansions: list[Sequence[Any]] = field(default_factory=list)
    tasks: list[Sequence[Any]] = field(default_factory=list)


class StoredFarm(NamedTuple):
    """Rows, from which the farm can be built any number of times."""

    documents: Sequence[Any]
    jobs: Sequence[Any]
    tasks: defaultdict[int, StoredTasks]
    running: Sequence[Any]


def read_farm(connection: Connection) -> StoredFarm:
    kept = select(JobRow).where(col(JobRow.deleted).is_(None) | col(JobRow.live)).order_by(col(JobRow.jid))
    running = _of_jobs(AttemptRow, col(JobRow.live)).where(col(AttemptRow.ended).is_(None))
    return StoredFarm(
        connection.execute(select(DocumentRow)).all(),
        connection.execute(kept).all(),
        read_tasks(connection, col(JobRow.live)),
        connection.execute(running).all(),
    )


def load_farm(farm: Farm, stored: StoredFarm) -> None:
    for row in stored.documents:
        farm.documents[row.kind][row.name] = json.loads(row.body)
    farm.last_jid = farm.documents["counter"].get("jid", 0)
    for kind in POLICY_KINDS:
        for manifest in farm.documents[kind].values():
            try:
                farm.policy.put(resources.parse_resource(manifest))
            except Invalid as error:
                raise Invalid(f"the settings clash with a stored resource: {error}") from None
    farm.index.stale = True
    farm.index.refresh()
    for name in list(farm.documents["host"]):
        hosts.named(farm, name)
    for facts in farm.documents["blade"].values():
        listed = {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
        blades.enrol(farm, BladeFacts(**facts | listed | {"capacity": Capacity(*facts["capacity"])}))
    _load_jobs(farm, stored)
    if RESTORED[1] in farm.documents[RESTORED[0]]:
        _halt_unfinished_jobs(farm)


def _halt_unfinished_jobs(farm: Farm) -> None:
    """Their tasks may have run since the backup was taken, and nothing reruns by itself."""
    reason = "the store was restored from a backup, and this may have run since; retry it or skip it"
    for blade in list(farm.blades.values()):
        blades.remove(farm, blade, Result(None, "evicted", reason))
    for job in list(farm.unfinished):
        for tid in [tid for state in (BLOCKED, READY) for tid in job.tasks.each(state, job.tasks.tids)]:
            if not job.tasks.is_group(tid):
                transitions.move(farm, job, tid, ERROR, reason)
        transitions.review(farm, job)
    farm.remember(*RESTORED, None)


def _load_jobs(farm: Farm, stored: StoredFarm) -> None:
    every = farm.settings.server.load_progress_jobs
    live: dict[int, Job] = {}
    for count, row in enumerate(stored.jobs, 1):
        job = job_from(row)
        if row.live:
            restore_tasks(farm, job, stored.tasks.get(job.jid) or StoredTasks())
            live[job.jid] = job
        jobs.enrol(farm, job)
        if every and not count % every:
            log.debug("loaded %d jobs", count)
    for row in stored.running:
        job, (taken, limits) = live[row.jid], json.loads(row.holding)
        command = next(command for command in job.commands(row.tid) if command.cid == row.cid)
        blade = farm.blades[row.blade]
        attempt = Attempt(job, row.tid, row.number, command, blade, Capacity(*taken), tuple(limits), row.started)
        attempt.stopping, attempt.reason, attempt.adopted = _STATES.get(row.stopping), row.reason, True
        attempts.adopt(farm, attempt, served=False)
    for job in live.values():
        transitions.resume(farm, job)


def job_from(row: Any) -> Job:
    job = Job(row.jid, resources.Job.parse(json.loads(row.manifest)), row.submitted)
    job.memo, job.counts = Memo(**json.loads(row.memo)), json.loads(row.counts)
    job.started, job.ended, job.deleted, job.failed = row.started, row.ended, row.deleted, row.failed
    return job


def _of_jobs(table: Any, which: ColumnElement[bool] | Any) -> Any:
    return select(table).where(table.jid.in_(select(col(JobRow.jid)).where(which)))


def read_tasks(connection: Connection, which: ColumnElement[bool] | Any) -> defaultdict[int, StoredTasks]:
    """By jid, for the jobs whose rows meet a condition."""
    stored: defaultdict[int, StoredTasks] = defaultdict(StoredTasks)
    scripts = select(col(JobRow.jid), col(ScriptRow.fragment)).where(which, col(JobRow.script) == col(ScriptRow.name))
    for jid, packed in connection.execute(scripts):
        stored[jid].script = Fragment.unpack(packed)
    for row in connection.execute(_of_jobs(ExpansionRow, which).order_by(col(ExpansionRow.first_tid))):
        stored[row[0]].expansions.append(row)
    for row in connection.execute(_of_jobs(TaskRow, which)):
        stored[row[0]].tasks.append(row)
    return stored


def read_script(connection: Connection, name: str) -> Fragment | None:
    packed = connection.scalar(select(col(ScriptRow.fragment)).where(col(ScriptRow.name) == name))
    return None if packed is None else Fragment.unpack(packed)


def restore_tasks(farm: Farm, job: Job, stored: StoredTasks) -> None:
    """Whatever is not running or settled comes back blocked, for `transitions.resume` to work out."""
    jobs.lay_out(job, stored.script)
    tasks = job.tasks
    for _, _, tid, attempt, part, parent, packed in stored.expansions:
        job.expansions.append(Expansion(tid, attempt, part, tasks.add(Fragment.unpack(packed), parent)))
    for _, tid, word, _, _, attempt_count, history in stored.tasks:
        tasks.attempts[tid] = attempt_count
        state = _STATES[word]
        tasks.set(tid, BLOCKED if state == READY or (state == DONE and tasks.is_group(tid)) else state)
        if history:
            job.histories[tid] = History(**json.loads(history))
            if job.histories[tid].avoid_until:
                attempts.watch_avoidance(farm, job, tid)
