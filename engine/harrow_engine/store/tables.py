"""The schema. Times are seconds since the epoch. A change here needs a migration in migrations/versions."""

from sqlalchemy import BigInteger, Double, LargeBinary
from sqlmodel import Field, SQLModel

_CLUSTERED = {"sqlite_with_rowid": False}  # one B-tree to update instead of two


class JobRow(SQLModel, table=True):
    __tablename__ = "job"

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
    live: bool  # something of it runs, or still may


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
    body: str  # JSON
