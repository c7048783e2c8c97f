"""From rows back to a farm that goes on where it stopped. Whatever cannot be loaded is set aside."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select
from sqlmodel import col

from harrow import resources
from harrow.errors import Invalid
from harrow.resources.branch import normalise_path
from harrow.resources.job import Execution
from harrow_engine.farm import actions, attempts, blades, faults, hosts, jobs, transitions
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.graph.tasks import BLOCKED, ERROR, READY
from harrow_engine.policy import POLICY_KINDS, subject
from harrow_engine.restoring import restore
from harrow_engine.state.blade import Blade, BladeFacts, Host
from harrow_engine.state.capacity import Capacity
from harrow_engine.state.job import Attempt, Command, Job
from harrow_engine.store import archive, reading, records
from harrow_engine.store.database import Database
from harrow_engine.store.reading import Layout, StoredTasks
from harrow_engine.store.tables import DocumentRow, JobRow

log = logging.getLogger(__name__)

RESTORED = "counter", "restored"  # a document that tells the next start that its store came from a backup
_RESTORED_RESULT = Result(
    None, "evicted", "the store was restored from a backup, and this may have run since; retry it or skip it"
)
_NO_ROWS = StoredTasks()
_UNKNOWN_COMMAND = Execution()  # stands in until the job's tasks are laid out


class StoredFarm(NamedTuple):
    """Rows, from which the farm can be built any number of times."""

    documents: Sequence[Any]
    jobs: Sequence[Any]  # the live ones, and the archived ones that they wait for
    tasks: defaultdict[int, StoredTasks]
    last_jid: int
    with_ended: bool


def mark_jobs_to_halt(database: Database) -> None:
    """After a restore each unfinished job gets its own mark, which stays until that job could be loaded."""
    with database.transaction() as connection:
        kind, name = col(DocumentRow.kind), col(DocumentRow.name)
        if connection.execute(select(DocumentRow).where(kind == RESTORED[0], name == RESTORED[1])).first():
            unfinished = select(col(JobRow.jid)).where(col(JobRow.live), col(JobRow.ended).is_(None))
            rows = [
                {"kind": faults.TO_HALT, "name": str(jid), "body": "true"} for jid in connection.scalars(unfinished)
            ]
            if rows:
                connection.execute(delete(DocumentRow).where(kind == faults.TO_HALT))
                connection.execute(insert(DocumentRow), rows)


def read_farm(connection: Connection, also: Iterable[str] = (), with_ended: bool = True) -> StoredFarm:
    """Read the jobs that are not archived, and those that they wait for or `also` names.

    Without `with_ended`, the tasks of jobs that have ended are left unread.
    """
    live = connection.execute(select(JobRow).where(col(JobRow.live)).order_by(col(JobRow.jid))).all()
    awaited = {it for row in live if '"awaited": []' not in row.memo for it in reading.job_from(row).memo.awaited}
    unended = col(JobRow.ended).is_(None) | col(JobRow.deleted).is_not(None)
    return StoredFarm(
        connection.execute(select(DocumentRow)).all(),
        [*live, *archive.rows_of(connection, {*awaited, *also})],
        reading.read_tasks(connection, col(JobRow.live) if with_ended else col(JobRow.live) & unended),
        connection.scalar(select(func.max(JobRow.jid))) or 0,
        with_ended,
    )


def load_farm(farm: Farm, stored: StoredFarm) -> None:
    _load_documents(farm, stored.documents)
    farm.last_jid = max(farm.documents["counter"].get("jid", 0), stored.last_jid)
    for kind in POLICY_KINDS:
        for name, manifest in farm.documents[kind].items():
            _load_policy(farm, kind, name, manifest)
    farm.index.stale = True
    farm.index.refresh()
    for name in list(farm.documents["host"]):
        hosts.named(farm, name)
    for facts in farm.documents["blade"].values():
        try:
            blades.enrol(farm, BladeFacts(**facts | {"capacity": Capacity(*facts["capacity"])}))
        except Exception as error:
            faults.contain(farm, error)
    if RESTORED[1] in farm.documents[RESTORED[0]]:
        for blade in list(farm.blades.values()):
            blades.remove(farm, blade, _RESTORED_RESULT)
        farm.remember(*RESTORED, None)
    _load_jobs(farm, stored)


def _load_documents(farm: Farm, rows: Sequence[Any]) -> None:
    """One that cannot be read stays in the store, until something else is stored under its name."""
    for row in rows:
        try:
            records.check_version(row.version)
            farm.documents[row.kind][row.name] = records.read(records.DOCUMENTS.get(row.kind, object), row.body)
        except Invalid as error:
            if row.kind in POLICY_KINDS:
                farm.documents[row.kind][row.name] = {"unreadable": str(error)}
            else:
                log.error("a fault in %s %s: %s", row.kind, row.name, error)
                farm.record(None, HARROW, "set aside", f"{row.kind} {row.name}: {error}")


def _load_policy(farm: Farm, kind: str, name: str, manifest: dict[str, Any]) -> None:
    resource = None
    try:
        if "unreadable" in manifest:
            raise Invalid(manifest["unreadable"])
        farm.policy.put(resource := restore(resources.KINDS[kind], manifest))
    except Exception as error:
        farm.policy.claim(resource := resource or _policy_stand_in(kind, name, manifest))
        faults.set_aside_policy(farm, kind, subject(resource), faults.describe(error).lstrip("."))


def _policy_stand_in(kind: str, name: str, manifest: dict[str, Any]) -> resources.Resource:
    def text(part: str, key: str, otherwise: str) -> str:
        found = manifest[part].get(key) if isinstance(manifest.get(part), dict) else None
        return found if isinstance(found, str) else otherwise

    spec = {"path": normalise_path(text("spec", "path", name))} if kind == "Branch" else {}
    return restore(
        resources.KINDS[kind], {"metadata": {"name": name, "uid": text("metadata", "uid", name)}, "spec": spec}
    )


def _halt(farm: Farm, job: Job) -> None:
    """Its tasks may have run since the backup was taken, and nothing reruns by itself."""
    job.acting = None
    for kind in faults.WITH_THEIR_JOB:
        farm.remember(kind, str(job.jid), None)
    for tid in actions.in_state(job, BLOCKED, READY):
        if tid and not job.tasks.is_group(tid):
            transitions.move(farm, job, tid, ERROR, _RESTORED_RESULT.message)
    transitions.review(farm, job)


def _load_jobs(farm: Farm, stored: StoredFarm) -> None:
    """Every job and running attempt has its place before any job goes on, since one's ending releases others."""
    every, loaded = farm.settings.server.load_progress_jobs, []
    for count, row in enumerate(stored.jobs, 1):
        job = reading.job_from(row)
        for attempt in stored.tasks.get(job.jid, _NO_ROWS).running:
            if attempt.blade in farm.blades and _parked(farm, job, attempt) is None:
                adopted = _attempt_from(job, attempt, farm.blades[attempt.blade])
                job.attempts[adopted.tid] = adopted.blade.attempts[adopted.key] = adopted
                farm.index.stale = True
        take_in(farm, job)
        if row.live and (stored.with_ended or job.ended is None or job.deleted is not None):
            loaded.append(job)
        if every and not count % every:
            log.debug("loaded %d jobs", count)
    farm.index.refresh()
    for job in loaded:
        try:
            if not job.fault:
                install(farm, job, reading.lay_out(job, stored.tasks.get(job.jid, _NO_ROWS)))
        except Exception as error:
            faults.contain(farm, error, job)


def take_in(farm: Farm, job: Job) -> None:
    """Give a job from the store its place in the farm, without its tasks."""
    try:
        if job.fault:
            log.error("a fault in job %d: %s", job.jid, job.fault)
            faults.set_aside(farm, job, job.fault)
        else:
            farm.in_use[job.jid] = job
            jobs.enrol(farm, job)
    except Exception as error:
        faults.contain(farm, error, job)


def install(farm: Farm, job: Job, layout: Layout) -> None:
    """Give a job its tasks, and let it go on. The jobs that it waits for must be in memory."""
    job.tasks, job.histories, job.expansions, running = layout
    job.counts, settings = job.tasks.counts, farm.settings.failures
    for tid, history in job.histories.items():  # the clock may have stepped back since they were stored
        history.not_before = min(history.not_before, farm.steady() + settings.no_licence_delay_seconds)
        if history.avoid_until:
            history.avoid_until = min(history.avoid_until, farm.steady() + settings.other_host_seconds)
            attempts.watch_avoidance(farm, job, tid)
    for attempt in job.attempts.values():
        attempt.command = _command(job, attempt)
    actions.take_up(farm, job)
    attempts.go_on_detaching(farm, job)
    if job.memo.awaited:
        jobs.await_other_jobs(farm, job, jobs.met_before(job.spec, job))
    transitions.resume(farm, job)
    for row in running:
        if row.tid not in job.attempts:
            _conclude(farm, job, row)
    if str(job.jid) in farm.documents[faults.TO_HALT]:
        _halt(farm, job)
    if job.phase == "Succeeded":
        transitions.release_followers(farm, job)


def _conclude(farm: Farm, job: Job, row: Any) -> None:
    """End an attempt that no blade holds any more, by the result that was parked for it."""
    gone = Blade(BladeFacts(row.blade, row.host, Capacity(row.slots)), Host(row.host), 0, Capacity(0), 0, 0, 0)
    attempt = job.parked.pop(row.tid, None)
    if attempt is None or attempt.number != row.number:
        attempt = _attempt_from(job, row, farm.blades.get(row.blade, gone))
    attempt.command = _command(job, attempt)
    restored = _RESTORED_RESULT if str(job.jid) in farm.documents[faults.TO_HALT] else None
    lost = restored or Result(None, "evicted", f"the server lost track of blade {row.blade}")
    result = _parked(farm, job, row) or lost
    attempts.conclude(farm, attempt, result)
    farm.remember(faults.PARKED, f"{job.jid}/{row.tid}", None)


def _parked(farm: Farm, job: Job, row: Any) -> Result | None:
    fields = dict(farm.documents[faults.PARKED].get(f"{job.jid}/{row.tid}", {}))
    return Result(**fields) if fields.pop("attempt", None) == row.number else None


def _attempt_from(job: Job, row: Any, blade: Blade) -> Attempt:
    try:
        taken, limits = records.read(tuple[Capacity, tuple[str, ...]], row.holding or "")
    except Invalid:
        taken, limits = Capacity(row.slots), ()
    attempt = Attempt(
        job, row.tid, row.number, Command(row.cid, (), _UNKNOWN_COMMAND), blade, taken, limits, row.started
    )
    attempt.stopping, attempt.reason = reading.STATE_OF_WORD.get(row.stopping), row.reason
    attempt.stored = attempt.adopted = True
    return attempt


def _command(job: Job, attempt: Attempt) -> Command:
    [command] = (command for command in job.commands(attempt.tid) if command.cid == attempt.command.cid)
    return command
