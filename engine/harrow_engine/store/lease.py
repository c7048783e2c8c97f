"""The right to write. On PostgreSQL it is an advisory lock on the one connection that writes, so whoever has lost the
lock has lost the means to write with it. SQLite's is the lock on the data folder, which the server already holds."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from harrow.errors import Unavailable
from harrow_engine.store.batch import Statement

LEASE_SECONDS = 10  # PostgreSQL ends the session of a leader that is frozen or cut off for this long
RENEW_SECONDS = 1
_READ_ONLY = "25006"  # the SQLSTATE for a write to a replica: the primary is now elsewhere
_LOCK_KEY = int.from_bytes(b"harrow")
# No timeout covers a leader that falls silent halfway through sending a statement, so a standby ends its session.
_END_STALLED_LEADER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {_LOCK_KEY}
    AND datname = current_database() AND state = 'active' AND wait_event = 'ClientRead'
    AND state_change < now() - make_interval(secs => %s)
"""


class Lease:
    def __init__(self, connection: Connection, on_lost: Callable[[str], object]) -> None:
        self._connection, self._on_lost = connection, on_lost
        self._driver: Any = connection.connection.driver_connection
        self.shared = connection.dialect.name == "postgresql"
        self._in_use = threading.Lock()
        self._over = threading.Event()
        self._renewed = time.monotonic()

    def acquire(self) -> bool:
        if not self.shared:
            return True
        with self._connection.begin():
            # A replica grants the lock whoever holds it on the primary.
            if self._connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
                raise Unavailable("it is read-only, as a replica is")
            if not self._connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({_LOCK_KEY})").scalar():
                self._connection.exec_driver_sql(_END_STALLED_LEADER, (LEASE_SECONDS,))
                return False
            for timeout in "idle_session_timeout", "idle_in_transaction_session_timeout":
                self._connection.exec_driver_sql(f"SET {timeout} = '{LEASE_SECONDS}s'")
        # A thread of its own, since loading a large farm keeps the event loop busy for longer than the lease.
        threading.Thread(target=self._keep, name="lease", daemon=True).start()
        return True

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._leading(), self._connection.begin():
            yield self._connection

    def commit(self, statements: list[Statement], keep: bool) -> None:
        """One transaction, straight to the driver: for a few rows, SQLAlchemy would take longer than the database.

        Without `keep` it is only a trial, and is rolled back.
        """
        driver_error = self._connection.dialect.loaded_dbapi.Error
        with self._leading():
            try:
                with self._cursor(alone=keep and len(statements) == 1) as cursor:
                    for sql, values in statements:
                        cursor.execute(sql, values)
                (self._driver.commit if keep else self._driver.rollback)()
            except Exception as error:
                with suppress(driver_error):
                    self._driver.rollback()
                if isinstance(error, driver_error):
                    raise DBAPIError(None, None, error) from None
                raise

    @contextmanager
    def _cursor(self, alone: bool) -> Iterator[Any]:
        if not self.shared:
            yield self._driver
            return
        from psycopg import RawCursor

        self._driver.autocommit = alone  # spares the round trips of BEGIN and COMMIT
        try:
            yield RawCursor(self._driver)
        finally:
            if alone and not self._driver.closed:
                self._driver.autocommit = False

    @contextmanager
    def _leading(self) -> Iterator[None]:
        with self._in_use:
            if self._over.is_set():  # left to itself, SQLAlchemy would connect again, without the lock
                raise Unavailable("this server no longer leads")
            try:
                yield
            except DBAPIError as error:
                if self.shared and (self._driver.closed or getattr(error.orig, "sqlstate", "") == _READ_ONLY):
                    self._over.set()
                    self._on_lost(str(error.orig))
                raise
            self._renewed = time.monotonic()

    def confirm(self) -> None:
        if self.shared and time.monotonic() > self._renewed + 2 * RENEW_SECONDS:
            self._renew()

    def _renew(self) -> None:
        with self.transaction() as connection:
            connection.exec_driver_sql("SELECT 1")

    def _keep(self) -> None:
        while not self._over.wait(RENEW_SECONDS):
            with suppress(DBAPIError, Unavailable):
                self._renew()

    def release(self) -> None:
        self._over.set()
        with self._in_use:
            self._connection.invalidate()  # a pooled session would keep the lock
            self._connection.close()
