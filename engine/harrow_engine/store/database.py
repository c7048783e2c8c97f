"""Connections and migrations."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from harrow.errors import Conflict, Invalid, Unavailable
from harrow_engine.store.batch import Batch, Owner
from harrow_engine.store.lease import LEASE_SECONDS, Lease

WAL_BYTES_KEPT = 64 * 2**20
WRITER_CACHE_BYTES = 64 * 2**20
_POSTGRESQL_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "target_session_attrs": "read-write",  # of several hosts, never a replica
    "tcp_user_timeout": 1000 * LEASE_SECONDS,
    # That covers only data that is not acknowledged. These notice a host that dies while it owes an answer.
    "keepalives_idle": LEASE_SECONDS // 2,
    "keepalives_interval": 1,
}
_ABOUT_THE_ROWS = "21", "22", "23", "54", "P0"  # SQLSTATE classes: clashes, values, constraints, limits and triggers


def connect(data: Path, url: str) -> sqlalchemy.Engine:
    """PostgreSQL by its URL, or else SQLite in the data folder."""
    if not url:
        path = str(data / "harrow.db")
        engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=path), max_overflow=-1)
        sqlalchemy.event.listen(engine, "connect", _tune_sqlite)
        return engine
    if not url.startswith(("postgresql://", "postgres://")):
        raise Invalid(
            "the database must be a URL such as postgresql://USER:PASSWORD@HOST/NAME; without one it is SQLite"
        )
    if not find_spec("psycopg"):
        raise Invalid("PostgreSQL needs its driver: install Harrow with the extra [postgres]")
    from psycopg import ProgrammingError, conninfo

    try:
        given = conninfo.conninfo_to_dict(url)
    except ProgrammingError:  # its message would quote the password
        raise Invalid("the database URL is malformed; percent-encode any special character in it") from None
    arguments = _POSTGRESQL_DEFAULTS | given
    return sqlalchemy.create_engine(
        "postgresql+psycopg://", connect_args=arguments, max_overflow=-1, pool_pre_ping=True
    )


@contextmanager
def store_errors() -> Iterator[None]:
    """Turn trouble with the database or the disk into a message for the user."""
    try:
        yield
    except DBAPIError as error:
        raise Unavailable(f"the store cannot be used: {error.orig}") from None
    except OSError as error:
        raise Unavailable(f"{error.filename or 'a file'} cannot be used: {error.strerror}") from None


def migrate(connection: Connection, revision: str = "head") -> None:
    """Within the caller's transaction, so that a migration happens wholly or not at all."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "harrow_engine.store:migrations")
    begin_now(connection)
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise Conflict(f"the store was written by a newer Harrow than this one: {error}") from None


@contextmanager
def snapshot(engine: sqlalchemy.Engine) -> Iterator[Connection]:
    """A connection whose reads all see the same moment. On SQLite it holds up checkpoints, so keep it short."""
    with engine.connect() as connection:
        if connection.dialect.name == "postgresql":
            connection.execution_options(isolation_level="REPEATABLE READ")
        begin_now(connection)
        yield connection


def begin_now(connection: Connection) -> None:
    """SQLite's driver opens a transaction only for a change of rows, not for a read or a change of schema."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")


class Database:
    def __init__(self, engine: sqlalchemy.Engine, on_deposed: Callable[[str], object]) -> None:
        """`on_deposed` is called, on any thread, if the lead is lost. Nothing can be written after that."""
        self._engine = engine
        self._lease = Lease(writing := engine.connect(), on_deposed)
        self.is_local = not self._lease.shared
        if self.is_local:  # or a large batch would write the same pages again and again
            with writing.begin():
                writing.exec_driver_sql(f"PRAGMA cache_size = -{WRITER_CACHE_BYTES // 1024}")

    def lead(self) -> bool:
        """Become the one writer and bring the schema up to date, unless another server leads."""
        if not self._lease.acquire():
            return False
        try:
            with self.transaction() as connection:
                migrate(connection)
        except Conflict:
            self.close()
            raise
        return True

    def confirm_lead(self) -> None:
        """Before writing anything that the database cannot fence, such as a log."""
        self._lease.confirm()

    def transaction(self) -> AbstractContextManager[Connection]:
        return self._lease.transaction()

    def commit(self, batch: Batch) -> dict[Owner, str]:
        """Commit the rows of every owner but those whose rows the database will never take. Returns those, with why.

        Trouble that may pass, such as a full disk, is raised, and then nothing is committed.
        """
        refused: dict[Owner, str] = {}
        if cause := self._refusal(batch, keep=True):
            refused = self._refused_among(batch, batch.owners(), cause)
            if cause := self._refusal(batch.of(set(batch.owners()) - refused.keys()), keep=True):
                raise Unavailable(cause)
        return refused

    def _refused_among(self, batch: Batch, owners: list[Owner], cause: str) -> dict[Owner, str]:
        if len(owners) == 1:
            return {owners[0]: cause}
        refused: dict[Owner, str] = {}
        for half in owners[: len(owners) // 2], owners[len(owners) // 2 :]:
            if cause := self._refusal(part := batch.of(half), keep=False):
                refused |= self._refused_among(part, half, cause)
        return refused

    def _refusal(self, batch: Batch, keep: bool) -> str:
        """Write a batch, and return why its rows were refused, if they were."""
        try:
            if batch:
                self._lease.commit(batch.statements() if self.is_local else batch.for_postgresql(), keep)
        except DBAPIError as error:
            if not _is_about_the_rows(error.orig):
                raise
            return str(error.orig).partition("\n")[0]
        except (UnicodeError, OverflowError) as error:  # the driver cannot even send them
            return str(error)
        return ""

    def reader(self) -> Connection:
        return self._engine.connect()

    def close(self) -> None:
        self._lease.release()
        self._engine.dispose()


def _is_about_the_rows(error: BaseException | None) -> bool:
    if state := getattr(error, "sqlstate", None):
        return state[:2] in _ABOUT_THE_ROWS
    return type(error).__name__ in ("DataError", "IntegrityError")  # both drivers use the standard names


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in "journal_mode=WAL", "synchronous=FULL", f"journal_size_limit={WAL_BYTES_KEPT}":
        connection.execute(f"PRAGMA {pragma}")
