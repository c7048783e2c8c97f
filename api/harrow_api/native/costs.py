"""Time and memory for each frame, in a bounded number of points."""

import asyncio
import time
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Request
from sqlalchemy import Connection, func, literal_column, select
from sqlmodel import col

from harrow import replies
from harrow.errors import NotFound
from harrow_api.access import USERS
from harrow_api.native.overview import round_span
from harrow_api.services import services_of
from harrow_engine.engine import Engine
from harrow_engine.graph.tasks import DONE, Tasks
from harrow_engine.state.job import Job
from harrow_engine.store.tables import AttemptRow

router = APIRouter(prefix="/jobs/{job}", dependencies=[USERS], tags=["tasks"])

MAX_POINTS = 250
REUSE_PER_SECOND_READ = 100  # a large job's reading is shared for a while, however many people watch it


class _Reading:
    def __init__(self, engine: Engine, job: Job, tids: range) -> None:
        self._expires = float("inf")
        self.points = asyncio.ensure_future(self._read(engine, job.jid, job.tasks, tids))

    @property
    def fresh(self) -> bool:
        return time.monotonic() < self._expires

    async def _read(self, engine: Engine, jid: int, tasks: Tasks, tids: range) -> list[replies.Cost]:
        seconds, reached = 0.0, tasks.states.rfind(DONE, tids.start, tids.stop)
        try:  # the points are spent on the part that has run
            rows, seconds = await engine.read(_costs, jid, range(tids.start, max(reached, tids.start) + 1))
        finally:
            self._expires = time.monotonic() + seconds * REUSE_PER_SECOND_READ
        return [
            {
                "first": first,
                "last": last,
                "title": tasks.title(first),
                "seconds": mean,
                "mostSeconds": most,
                "peakMemory": memory,
            }
            for first, last, mean, most, memory in rows
        ]


_readings: WeakKeyDictionary[Tasks, dict[range, _Reading]] = WeakKeyDictionary()


def _costs(connection: Connection, jid: int, tids: range) -> tuple[list[Any], float]:
    """The rows, and how long they took to read."""
    began, tid = time.monotonic(), col(AttemptRow.tid)
    seconds = col(AttemptRow.ended) - col(AttemptRow.started)
    query = (
        select(func.min(tid), func.max(tid), func.avg(seconds), func.max(seconds), func.max(AttemptRow.peak_memory))
        .where(col(AttemptRow.jid) == jid, tid.between(tids[0], tids[-1]), col(AttemptRow.outcome) == "succeeded")
        .group_by(literal_column(f"(tid - {tids[0]}) / {round_span(len(tids), MAX_POINTS)}"))
    )
    return sorted(connection.execute(query)), time.monotonic() - began


@router.get("/costs")
async def list_costs(request: Request, job: str, step: str | None = None) -> replies.Page[replies.Cost]:
    """Of one step, or of the whole job. Where a point covers several tasks, it keeps the worst of them."""
    services = services_of(request)
    found = await services.jobs.open(job)
    tids = found.tasks.tids if step is None else next((it.tids for it in found.tasks.steps if it.name == step), None)
    if tids is None:
        raise NotFound(f"job {found.jid} has no step {step}")
    if not tids:
        return {"items": [], "next": None}
    readings = _readings[found.tasks] = {key: it for key, it in _readings.get(found.tasks, {}).items() if it.fresh}
    if tids not in readings:
        readings[tids] = _Reading(services.engine, found, tids)
    return {"items": await asyncio.shield(readings[tids].points), "next": None}
