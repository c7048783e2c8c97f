"""Keeps a fault with its object: an unexpected error sets aside one job, blade or piece of policy, and nothing else.

Changes are made in place, so an error can strike halfway through one. Nothing tries to finish or repair it:

1. Each job that was being worked on is *rolled back*: what was not committed of it is withdrawn, and it is set aside
   until it has been loaded from the store again. Its running tasks go on meanwhile, and their results are parked.
2. The index is built anew from the jobs and blades.

A job that only happened to be involved is loaded again at once. The one to blame gets a few tries.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from harrow.errors import HarrowError
from harrow_engine.farm.blame import Subject, at_work
from harrow_engine.farm.changes import HARROW, Changes, DocumentKey, Event, Order, storable
from harrow_engine.graph.tasks import READY
from harrow_engine.policy import POLICY_KINDS, subject
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt, Job

if TYPE_CHECKING:
    from harrow_engine.farm.farm import Farm

log = logging.getLogger(__name__)

PARKED = "parked result"  # by jid and tid
UNFINISHED = "unfinished action"  # by jid. It goes with the first slice, so that a crash leaves no action half done
TO_HALT = "job to halt"  # by jid: it was unfinished in the backup that the store was restored from
WITH_THEIR_JOB = UNFINISHED, TO_HALT  # a change to one of these is committed with its job's rows, or not at all
RETRY_SECONDS = 0, 10, 300  # after a job's first faults; it then waits for a person, or for the next start
FORGIVE_SECONDS = 3600  # a fault that long ago no longer counts


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, HarrowError) else f"{type(error).__name__}: {error}"
    return storable(text[:500])


@contextmanager
def boundary(farm: "Farm", job: Job | None = None, may_refuse: bool = False) -> Iterator[None]:
    """Contain an error in a change that somebody asked for, and tell them.

    `may_refuse` is for a change that checks first, so that a HarrowError means that nothing has changed.
    """
    try:
        yield
    except Exception as error:
        if may_refuse and isinstance(error, HarrowError):
            raise
        raise HarrowError(f"that failed, and was taken back: {contain(farm, error, job)}") from error


def contain(farm: "Farm", error: Exception, job: Job | None = None, changed: bool = True) -> str:
    """Set aside whatever caused an error, and return its description. `job` is the caller's own, if it has one.

    `changed` is false if the error arose while only reading, which spares building the index anew.
    """
    cause = describe(error)
    involved: list[list[Subject]] = [[job]] if job else []
    farm.index.stale |= changed
    _blame(farm, error, involved + at_work(farm, error), changed)
    if changed:
        _rebuild(farm)
    return cause


def contain_in_rows(farm: "Farm", error: Exception) -> bool:
    """Contain an error in making a batch's rows. Returns whether that took any out of it."""
    changes = farm.changes
    before = len(changes.jobs) + len(changes.archive) + len(changes.tasks) + len(changes.attempts)
    for job in [it for subjects in at_work(farm, error)[-1:] for it in subjects if isinstance(it, Job)]:
        if not job.fault:
            contain(farm, error, job, changed=False)
            return True
        _withdraw(farm, changes, job, describe(error))
    return len(changes.jobs) + len(changes.archive) + len(changes.tasks) + len(changes.attempts) < before


def _blame(farm: "Farm", error: Exception, involved: list[list[Subject]], changed: bool) -> None:
    cause, culprits = describe(error), involved[-1] if involved else []
    if not changed and culprits and all(getattr(it, "fault", "") for it in culprits):
        return  # nothing new
    log.error("a fault in %s", ", ".join(map(_name, culprits)) or "the farm", exc_info=error)
    for it in dict.fromkeys(it for subjects in (involved if changed else [culprits]) for it in subjects):
        if isinstance(it, Job):
            set_aside(farm, it, cause, to_blame=it in culprits)
        elif it in culprits and _is_suspected_again(farm, it):
            _set_aside_other(farm, it, cause)


def _rebuild(farm: "Farm") -> None:
    """Each failure sets one more thing aside, so this ends. It raises only if nothing is left to blame."""
    while True:
        farm.dispatcher.forget()
        farm.index.stale = True
        try:
            farm.index.rebuild()
        except Exception as error:
            involved = [[it for it in some if not _is_aside(farm, it)] for some in at_work(farm, error)]
            if not (involved := list(filter(None, involved))):
                raise
            _blame(farm, error, involved, changed=True)
        else:
            return


def _is_aside(farm: "Farm", it: Subject) -> bool:
    return it in farm.policy.faults if isinstance(it, tuple) else bool(it.fault)


def _name(it: Subject) -> str:
    if isinstance(it, tuple):
        return f"{it[0].lower()} {it[1][:200]}"
    return f"job {it.jid}" if isinstance(it, Job) else f"blade {it.name}"


def all_aside(farm: "Farm") -> Iterator[tuple[str, str]]:
    """Yield the name of everything that is set aside, and why."""
    yield from ((_name(key), cause) for key, cause in farm.policy.faults.items())
    yield from ((_name(job), job.fault) for job in farm.set_aside)
    yield from ((_name(blade), blade.fault) for blade in farm.blades.values() if blade.fault)


def _is_suspected_again(farm: "Farm", it: Subject) -> bool:
    """Many jobs wait for a pool or a branch, so the first fault is put down to the index."""
    now = farm.steady()
    farm.suspects = {other: when for other, when in farm.suspects.items() if when > now - FORGIVE_SECONDS}
    again, farm.suspects[it] = it in farm.suspects, now
    return again


def _set_aside_other(farm: "Farm", it: Blade | tuple[str, str], cause: str) -> None:
    if isinstance(it, Blade):
        it.fault = cause
    else:
        cause = farm.policy.set_aside(*it, cause)
    farm.index.stale = True
    farm.record(None, HARROW, "set aside", f"{_name(it)}: {cause}")
    farm.wake()


def set_aside_policy(farm: "Farm", kind: str, name: str, cause: str) -> None:
    """What needs it waits until it is edited or deleted."""
    log.error("a fault in %s: %s", _name((kind, name)), cause)
    _set_aside_other(farm, (kind, name), cause)


def set_aside(farm: "Farm", job: Job, cause: str, to_blame: bool = True) -> None:
    """Roll a job back, and arrange its next try."""
    job.fault = cause
    job.acting, job.unreleased, job.chores, job.delayed = None, [], [], set()
    _withdraw(farm, farm.changes, job, cause)
    _unfile(farm, job)
    farm.keep(job)
    farm.set_aside[job] = farm.changes.touched[job] = None
    if to_blame:
        job.strikes = [when for when in job.strikes if when > farm.steady() - FORGIVE_SECONDS] + [farm.steady()]
        farm.changes.events.append(Event(job.jid, farm.now(), HARROW, "set aside", cause))
    farm.wake()
    if job.deleted is not None:
        go_on_deleting(farm, job)
    elif (strikes := len(job.strikes) if to_blame else 1) <= len(RETRY_SECONDS):
        farm.timers.after(RETRY_SECONDS[strikes - 1], farm.to_reload.setdefault, job)
    else:
        farm.remember(UNFINISHED, str(job.jid), None)  # it may be the cause, which nobody could otherwise mend


def _unfile(farm: "Farm", job: Job) -> None:
    """Leave the job in the index with no ready work. If that is not simple, the index is built anew."""
    with suppress(Exception):
        if job in farm.index.jobs and not farm.index.stale:
            farm.index.clear_ready(job)
            return
    for lane in job.lanes.values():
        lane.count = 0
    job.lanes, farm.index.jobs[job], farm.index.stale = {}, None, True


def _withdraw(farm: "Farm", changes: Changes, job: Job, cause: str) -> None:
    """Take a job out of changes that are not committed. Results that blades have reported are parked, not lost."""
    if any(event.jid == job.jid and event.action in ("succeeded", "failed") for event in changes.events):
        job.ended = None
    if job in changes.archive:
        job.archived = False
    changes.jobs.pop(job, None)
    changes.archive.pop(job, None)
    changes.tasks = {key: reason for key, reason in changes.tasks.items() if key[0] is not job}
    changes.events = [it for it in changes.events if it.jid != job.jid or it.action == "set aside"]
    for key in {(kind, str(job.jid)) for kind in WITH_THEIR_JOB} & changes.documents.keys():
        _take_back(farm, changes, key)
    for attempt in [it for it in changes.attempts if it.job is job]:
        del changes.attempts[attempt]
        _withdraw_attempt(farm, changes, attempt)
    if job.deleted is None:  # a deletion goes through all the same
        _tell_authors(farm, changes, job, cause)


def _withdraw_attempt(farm: "Farm", changes: Changes, attempt: Attempt) -> None:
    unsent = ("stop",) if attempt.stored else ("run", "stop")
    orders = changes.orders.get(attempt.blade, [])
    orders[:] = [order for order in orders if order.key != attempt.key or order.verb not in unsent]
    if attempt.stored and not attempt.result:
        attempt.stopping, attempt.reason = None, ""
        return
    if attempt.job.attempts.get(attempt.tid) is attempt:
        del attempt.job.attempts[attempt.tid]
    if attempt.blade.attempts.pop(attempt.key, None):
        farm.index.stale = True
    if attempt.stored:
        park(farm, attempt)
        if (acknowledgement := Order("acknowledge", attempt.key)) in orders:  # it waits for the parked result's commit
            orders[:] = [order for order in orders if order != acknowledgement]
            farm.tell(attempt.blade, acknowledgement)


def park(farm: "Farm", attempt: Attempt) -> None:
    """Store the result of a job that is set aside as it came, so that its blade can let go of it."""
    assert attempt.result
    result = attempt.result
    if attempt.fault and not (result.code or result.cause):
        result = result._replace(code=attempt.fault[0], message=attempt.fault[1])
    attempt.job.parked[attempt.tid], attempt.ended = attempt, None
    farm.remember(PARKED, f"{attempt.job.jid}/{attempt.tid}", result._asdict() | {"attempt": attempt.number})


def go_on_deleting(farm: "Farm", job: Job) -> None:
    """Stop what a deleted job that is set aside runs, without looking at its tasks, and then drop it."""
    for attempt in job.attempts.values():
        if attempt.stopping is None:
            attempt.stopping, attempt.reason = READY, "the job was deleted"
            farm.changes.attempts[attempt] = None
            farm.tell(attempt.blade, Order("stop", attempt.key))
    farm.save(job)
    if not job.attempts:
        farm.index.jobs.pop(job, None)
        farm.index.stale = True
        farm.drop(job)


def refused(farm: "Farm", changes: Changes, owner: int | DocumentKey, cause: str) -> None:
    """The database will never take these rows of a batch, and has taken the others. `owner` is a jid or a document."""
    cause = f"the store refuses it: {storable(cause[:500])}"
    log.error("a fault in %s: %s", f"job {owner}" if isinstance(owner, int) else _name(owner), cause)
    if isinstance(owner, tuple):
        _refused_document(farm, changes, owner, cause)
    elif job := farm.in_use.get(owner):
        _withdraw(farm, changes, job, cause)
        if not job.fault:
            set_aside(farm, job, cause)


def _refused_document(farm: "Farm", changes: Changes, key: DocumentKey, cause: str) -> None:
    _tell_authors(farm, changes, key, cause)
    if key in farm.changes.documents:  # it has changed again, and that may do
        farm.changes.replaced[key] = changes.replaced[key]
        return
    _take_back(farm, changes, key)
    if key[0] in POLICY_KINDS and (resource := farm.policy.resources[key[0]].get(key[1])):
        set_aside_policy(farm, key[0], subject(resource), cause)


def _take_back(farm: "Farm", changes: Changes, key: DocumentKey) -> None:
    del changes.documents[key]
    documents, before = farm.documents[key[0]], changes.replaced.pop(key)
    if before is None:
        documents.pop(key[1], None)
    else:
        documents[key[1]] = before


def _tell_authors(farm: "Farm", changes: Changes, changed: Job | DocumentKey, cause: str) -> None:
    for author in (author for it, author in changes.authors if it == changed):
        farm.undone[author] = cause
