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
from harrow_engine.store.batch import Batch
from harrow_engine.store.lease import LEASE_SECONDS, Lease

WAL_BYTES_KEPT = 64 * 2**20
WRITER_CACHE_BYTES = 64 * 2**20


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
    arguments = {"connect_timeout": 10, "tcp_user_timeout": 1000 * LEASE_SECONDS} | given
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

    def commit(self, batch: Batch) -> None:
        if batch:
            self._lease.commit(batch.for_sqlite() if self.is_local else batch.for_postgresql())

    def reader(self) -> Connection:
        return self._engine.connect()

    def close(self) -> None:
        self._lease.release()
        self._engine.dispose()


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in "journal_mode=WAL", "synchronous=FULL", f"journal_size_limit={WAL_BYTES_KEPT}":
        connection.execute(f"PRAGMA {pragma}")
