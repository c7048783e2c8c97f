"""A job's failed tasks, grouped by how they ended and by what their logs say."""

import asyncio
import os
import re
from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from sqlalchemy import Connection, and_, select
from sqlmodel import col

from harrow import replies
from harrow_api.access import USERS
from harrow_api.services import services_of
from harrow_engine.graph.tasks import ERROR
from harrow_engine.store.tables import AttemptRow, TaskRow

router = APIRouter(prefix="/jobs/{job}", dependencies=[USERS], tags=["tasks"])

MAX_EXAMINED = 1000
MAX_TITLES = 12
TAIL_BYTES = 16 * 2**10
_HEADER = re.compile(r"^====\[.* \]====$", re.MULTILINE)
_FOOTER = re.compile(r"(====)?\[\d{4}/\d\d/\d\d \d\d:\d\d:\d\d .*(, rc=|process complete)")
_CUT = re.compile(r"\[harrow: .* \(attempt \d+ of J\d+/T\d+, byte \d+\)")
_ALARMING = re.compile(r"error|fatal|exception|fail|abort|cannot|not found|denied", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|-?\d+")


class _Failure(NamedTuple):
    tid: int
    reason: str
    host: str | None  # None if it was killed before it ever ran
    attempt: int


@router.get("/errors")
async def group_errors(request: Request, job: str) -> replies.Errors:
    """Lines that differ only in their numbers, as they do from frame to frame, are one cause."""
    services = services_of(request)
    found = await services.jobs.open(job)
    tasks, logs = found.tasks, services.engine.logs
    tids = list(islice(tasks.each(ERROR, range(tasks.tids.stop)), MAX_EXAMINED))
    if not tids:
        return {"causes": [], "unexamined": 0}
    unexamined = max(0, found.counts[ERROR] - len(tids))
    failures = await services.engine.read(_failures, found.jid, tids)

    def group() -> list[replies.Cause]:
        groups: dict[tuple[str, str], tuple[str, list[_Failure]]] = {}
        for failure in failures:
            line, shape = _telling_line(logs.path(found.owner, found.jid, failure.tid), failure)
            groups.setdefault((failure.reason, shape), (line, []))[1].append(failure)
        return [
            {
                "reason": alike[0].reason,
                "line": line,
                "tids": [failure.tid for failure in alike],
                "titles": [tasks.title(failure.tid) for failure in alike[:MAX_TITLES]],
                "hosts": dict(Counter(failure.host for failure in alike if failure.host).most_common()),
            }
            for line, alike in sorted(groups.values(), key=lambda group: -len(group[1]))
        ]

    return {"causes": await asyncio.to_thread(group), "unexamined": unexamined}


def _failures(connection: Connection, jid: int, tids: list[int]) -> list[_Failure]:
    task: Any = TaskRow
    latest = and_(task.jid == AttemptRow.jid, task.tid == AttemptRow.tid, task.attempts == AttemptRow.number)
    query = (
        select(task.tid, task.reason, col(AttemptRow.host), task.attempts)
        .outerjoin(AttemptRow, latest)
        .where(task.jid == jid, task.tid.in_(tids))
    )
    known = {row[0]: _Failure(*row) for row in connection.execute(query)}
    return [known.get(tid) or _Failure(tid, "the store has no record of it", None, 0) for tid in tids]


@lru_cache(maxsize=8 * MAX_EXAMINED)
def _telling_line(path: str, failure: _Failure) -> tuple[str, str]:
    """The last attempt's last alarming line, or else its last line; and that line without its numbers."""
    if not (failure.attempt and os.path.isfile(path)):
        return "", ""
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - TAIL_BYTES))
        text = _HEADER.split(file.read().decode(errors="replace"))[-1]
    lines = [line for line in map(str.strip, _COLOUR.sub("", text).splitlines()) if line and not _FOOTER.match(line)]
    lines = [line for line in lines if line != f"[harrow: {failure.reason}]"]  # it is shown already
    lines = [line for line in lines if not _CUT.match(line)]  # it says nothing of why the task failed
    line = next(filter(_ALARMING.search, reversed(lines)), lines[-1] if lines else "")[:400]
    return line, _NUMBER.sub("#", line)
