"""The schema. Times are seconds since the epoch. A change here needs a migration in migrations/versions."""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, Integer, LargeBinary, String, text
from sqlmodel import Field, SQLModel

_CLUSTERED = {"sqlite_with_rowid": False}  # one B-tree to update instead of two
_ROW_NUMBER: Any = BigInteger().with_variant(Integer(), "sqlite")  # which makes it the key of the table itself
_IN_BYTE_ORDER: Any = String().with_variant(String(collation="C"), "postgresql")  # as Python and SQLite sort text


def _index_where_set(column: str) -> Index:
    """An index that costs nothing for the jobs that have no such value."""
    rows = text(f"{column} IS NOT NULL")
    return Index(f"ix_job_{column}", column, sqlite_where=rows, postgresql_where=rows)


class JobRow(SQLModel, table=True):
    __tablename__ = "job"
    __table_args__ = (
        Index("ix_job_live", "jid", sqlite_where=text("live = 1"), postgresql_where=text("live")),
        _index_where_set("deleted"),
        _index_where_set("script"),
    )

    jid: int = Field(primary_key=True, sa_type=BigInteger, sa_column_kwargs={"autoincrement": False})
    manifest: str  # JSON
    memo: str  # JSON: state.job.Memo
    counts: str  # JSON: tasks by state, exact once the job has ended
    script: str | None
    submitted: float = Field(sa_type=Double)
    started: float | None = Field(sa_type=Double)
    ended: float | None = Field(sa_type=Double)
    deleted: float | None = Field(sa_type=Double)
    failed: bool
    live: bool  # it is loaded at each start: it is not archived yet, or it is deleted and still runs something
    version: int = Field(sa_column_kwargs={"server_default": "1"})  # see records.py


class ArchiveRow(SQLModel, table=True):
    """A job that ended a while ago and is not deleted, in as much as is needed to find, list and expire it."""

    __tablename__ = "archive"
    __table_args__ = (
        *(Index(f"ix_archive_{it}", it, "jid", "phase") for it in ("owner", "tier", "pool", "branch_key", "errors")),
        *(Index(f"ix_archive_{it}", it, "jid") for it in ("name", "title_key", "phase", "priority", "progress")),
        *(Index(f"ix_archive_{it}", it) for it in ("submitted", "ended")),
        Index("ix_archive_tally", "branch_key", "phase"),
        Index("ix_archive_keeping", "keeping", "kept_since"),
    )

    jid: int = Field(primary_key=True, sa_type=_ROW_NUMBER, sa_column_kwargs={"autoincrement": False})
    uid: str
    name: str = Field(sa_type=_IN_BYTE_ORDER)
    owner: str = Field(sa_type=_IN_BYTE_ORDER)
    title_key: str = Field(sa_type=_IN_BYTE_ORDER)  # what it is sorted by
    words: str  # what a search looks in
    tier: str = Field(sa_type=_IN_BYTE_ORDER)
    pool: str = Field(sa_type=_IN_BYTE_ORDER)
    branch: str = Field(sa_type=_IN_BYTE_ORDER)
    branch_key: str = Field(sa_type=_IN_BYTE_ORDER)  # as much of that as an index can hold
    phase: str = Field(sa_type=_IN_BYTE_ORDER)
    priority: float = Field(sa_type=Double)
    errors: int
    progress: float = Field(sa_type=Double)
    submitted: float = Field(sa_type=Double)
    started: float | None = Field(sa_type=Double)
    ended: float = Field(sa_type=Double)
    keeping: str  # see summary.Keeping
    kept_since: float = Field(sa_type=Double)
    edition: str | None  # of its resource; None once that has left the cluster


class TaskRow(SQLModel, table=True):
    """Only tasks that were attempted or acted on have a row."""

    __tablename__ = "task"
    __table_args__ = _CLUSTERED

    jid: int = Field(primary_key=True, sa_type=BigInteger)
    tid: int = Field(primary_key=True)
    state: str
    reason: str
    changed: float = Field(sa_type=Double)
    attempts: int
    history: str | None  # JSON: state.job.History


class AttemptRow(SQLModel, table=True):
    __tablename__ = "attempt"
    __table_args__ = _CLUSTERED

    jid: int = Field(primary_key=True, sa_type=BigInteger)
    tid: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    cid: int
    blade: str
    host: str
    slots: int
    holding: str | None  # JSON: the capacity and limits that it takes, while it runs
    stopping: str | None
    started: float = Field(sa_type=Double)
    ended: float | None = Field(sa_type=Double)
    outcome: str
    reason: str
    code: int | None
    cpu_seconds: float | None = Field(sa_type=Double)
    peak_memory: int | None = Field(sa_type=BigInteger)


class ScriptRow(SQLModel, table=True):
    """A spooled task graph. It is stored before the Job that refers to it exists."""

    __tablename__ = "script"

    name: str = Field(primary_key=True)
    created: float = Field(sa_type=Double)
    fragment: bytes = Field(sa_type=LargeBinary)


class ExpansionRow(SQLModel, table=True):
    __tablename__ = "expansion"

    jid: int = Field(primary_key=True, sa_type=BigInteger)
    first_tid: int = Field(primary_key=True)
    tid: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    part: int = Field(primary_key=True)
    parent: int
    fragment: bytes = Field(sa_type=LargeBinary)


class EventRow(SQLModel, table=True):
    __tablename__ = "event"

    number: int | None = Field(default=None, primary_key=True)
    jid: int = Field(index=True, sa_type=BigInteger)
    time: float = Field(sa_type=Double)
    who: str
    action: str
    detail: str


class DocumentRow(SQLModel, table=True):
    """Small facts that are all loaded at start: policy resources, tokens, blades, closed hosts and counters."""

    __tablename__ = "document"

    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    body: str  # JSON: see records.py
    version: int = Field(sa_column_kwargs={"server_default": "1"})
