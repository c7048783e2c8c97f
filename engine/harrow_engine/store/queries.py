"""Reads of what is kept only in the store: attempts, reasons and each job's record."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, select
from sqlmodel import col

from harrow_engine.store.tables import AttemptRow, EventRow, JobRow, TaskRow

PURGING = 0  # in place of the time at which a job was deleted


def _among(table: Any, jid: int, tids: Sequence[int]) -> Any:
    dense = bool(tids) and tids[-1] - tids[0] < 4 * len(tids)
    return select(table).where(table.jid == jid, table.tid.between(tids[0], tids[-1]) if dense else table.tid.in_(tids))


def tasks_and_attempts(
    connection: Connection, jid: int, tids: Sequence[int]
) -> tuple[dict[int, Any], dict[int, list[Any]]]:
    """Rows by tid, attempts oldest first. `tids` ascend, and rows of tasks between them may come too."""
    attempts: dict[int, list[Any]] = {}
    for row in connection.execute(_among(AttemptRow, jid, tids).order_by(AttemptRow.tid, AttemptRow.number)):
        attempts.setdefault(row.tid, []).append(row)
    return {row.tid: row for row in connection.execute(_among(TaskRow, jid, tids))}, attempts


def events(connection: Connection, jid: int, most: int) -> list[Any]:
    """The latest, oldest first."""
    query = select(EventRow).where(col(EventRow.jid) == jid).order_by(col(EventRow.number).desc()).limit(most)
    return list(connection.execute(query))[::-1]


def job_row(connection: Connection, jid: int) -> Any:
    """None for a job that is being purged, since what is left of it cannot be restored."""
    row = connection.execute(select(JobRow).where(col(JobRow.jid) == jid)).first()
    return None if row and row.deleted == PURGING else row


def attempted_tids(connection: Connection, jid: int) -> list[int]:
    query = select(col(TaskRow.tid)).where(col(TaskRow.jid) == jid, col(TaskRow.attempts) > 0)
    return list(connection.scalars(query.execution_options(yield_per=5000)))
