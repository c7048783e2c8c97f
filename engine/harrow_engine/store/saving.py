"""From changes in memory to rows."""

import json
from collections.abc import Iterator
from functools import lru_cache

from pydantic_core import to_json

from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import STATES
from harrow_engine.state import summary
from harrow_engine.state.capacity import Capacity
from harrow_engine.state.job import Attempt, Job
from harrow_engine.store.batch import Batch, Row
from harrow_engine.store.records import VERSION


def batch_of(farm: Farm, changes: Changes) -> Batch:
    """A snapshot: the farm may move on while it is written.

    What is in memory of a job that is set aside cannot be trusted, so only its deletion is written over its rows.
    """
    now = farm.now()
    rows: dict[str, list[Row]] = {
        "task": [_task(job, tid, reason, now) for (job, tid), reason in changes.tasks.items() if not job.fault],
        "attempt": [_attempt(attempt) for attempt in changes.attempts],
        "expansion": [
            (job.jid, expansion.added.start, *expansion[:3], parent, packed)
            for job, expansion, parent, packed in changes.expansions
        ],
        "event": list(map(tuple, changes.events)),
    }
    for key, body in changes.documents.items():
        rows.setdefault("document" if body else "remove document", []).append((*key, body, VERSION) if body else key)
    for job in changes.jobs | changes.archive:
        for table, row in _rows_of(job, changes, job in farm.index.jobs):
            rows.setdefault(table, []).append(row)
    return Batch({table: some for table, some in rows.items() if some})


def _rows_of(job: Job, changes: Changes, in_memory: bool) -> Iterator[tuple[str, Row]]:
    if job.fault:
        if job.deleted is not None:
            yield "mark deleted", (job.deleted, in_memory, job.jid)
            yield "unarchive", (job.jid,)
        return
    if job in changes.jobs:
        yield "job", _job(job, live=in_memory and not job.archived)
    elif job.archived:
        yield "mark archived", (job.jid,)
    if job in changes.archive:
        yield ("archive", summary_row(job)) if job.archived else ("unarchive", (job.jid,))


def summary_row(job: Job) -> Row:
    return tuple(get(job) for get in summary.FIELDS.values())


def _job(job: Job, live: bool) -> Row:
    return (
        job.jid,
        json.dumps(job.resource.manifest()),
        json.dumps(vars(job.memo)),
        json.dumps(job.counts),
        job.spec.spooled and job.spec.spooled.graph,
        job.submitted,
        job.started,
        job.ended,
        job.deleted,
        job.failed,
        live,
        VERSION,
    )


def _task(job: Job, tid: int, reason: str, now: float) -> Row:
    history = job.histories.get(tid)
    state = STATES[job.tasks.states[tid]].word
    return job.jid, tid, state, reason, now, job.tasks.attempts[tid], history and to_json(vars(history)).decode()


@lru_cache(maxsize=1024)
def _holding(taken: Capacity, limits: tuple[str, ...]) -> str:
    return json.dumps([taken, limits])


def _attempt(attempt: Attempt) -> Row:
    return (
        attempt.job.jid,
        attempt.tid,
        attempt.number,
        attempt.command.cid,
        attempt.blade.name,
        attempt.blade.host.name,
        attempt.taken.slots,
        _holding(attempt.taken, attempt.limits) if attempt.ended is None else None,
        None if attempt.stopping is None else attempt.stopping.word,
        attempt.started,
        attempt.ended,
        attempt.outcome,
        attempt.reason,
        attempt.code,
        attempt.cpu_seconds,
        attempt.peak_memory,
    )
