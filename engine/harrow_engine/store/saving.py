"""From changes in memory to rows."""

import json
from dataclasses import asdict
from functools import lru_cache

from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import STATES
from harrow_engine.state.capacity import Capacity
from harrow_engine.state.job import Attempt, Job
from harrow_engine.store.batch import Batch, Row


def batch_of(farm: Farm, changes: Changes) -> Batch:
    """A snapshot: the farm may move on while it is written."""
    now = farm.now()
    rows: dict[str, list[Row]] = {
        "job": [_job(job, live=job in farm.index.jobs) for job in changes.jobs],
        "task": [_task(job, tid, reason, now) for (job, tid), reason in changes.tasks.items()],
        "attempt": [_attempt(attempt) for attempt in changes.attempts],
        "expansion": [
            (job.jid, expansion.added.start, *expansion[:3], parent, fragment.pack())
            for job, expansion, parent, fragment in changes.expansions
        ],
        "event": list(map(tuple, changes.events)),
        "document": [(*key, json.dumps(body)) for key, body in changes.documents.items() if body is not None],
    }
    removed: list[Row] = [key for key, body in changes.documents.items() if body is None]
    return Batch({table: some for table, some in rows.items() if some}, removed)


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
        live and (job.ended is None or job.deleted is not None),
    )


def _task(job: Job, tid: int, reason: str, now: float) -> Row:
    history = job.histories.get(tid)
    state = STATES[job.tasks.states[tid]].word
    return job.jid, tid, state, reason, now, job.tasks.attempts[tid], history and json.dumps(asdict(history))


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
