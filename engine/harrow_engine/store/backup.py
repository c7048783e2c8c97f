"""A copy of the store and the logs, taken while the farm runs, that restores into either database.

The file is a gzip of msgpack arrays: `["harrow backup", SCHEMA]`, then any number of `["rows", TABLE, COLUMNS, ROWS]`
and `["log", OWNER, JID, TID, OFFSET, BYTES]`, then `["end"]`.
"""

import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgpack
import sqlalchemy
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, MetaData, select

from harrow.errors import Conflict, Invalid
from harrow.resources.job import check_owner
from harrow_engine.logs import Logs
from harrow_engine.state.job import UNKNOWN_OWNER
from harrow_engine.store.database import migrate, snapshot
from harrow_engine.store.loading import RESTORED

MAGIC = "harrow backup"
ROWS_PER_RECORD = 1000
LOG_BYTES_PER_RECORD = 2**20


def _tables(connection: Connection) -> dict[str, sqlalchemy.Table]:
    """As they are, not as this version of Harrow would have them."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name != "alembic_version")
    return dict(found.tables)


def write_backup(store: sqlalchemy.Engine, logs: Logs | None, target: IO[bytes]) -> None:
    with gzip.open(target, "wb", compresslevel=3) as packed:
        for record in _records(store, logs):
            packed.write(msgpack.packb(record))


def _records(store: sqlalchemy.Engine, logs: Logs | None) -> Iterator[tuple[Any, ...]]:
    with snapshot(store) as connection:
        if not (schema := MigrationContext.configure(connection).get_current_revision()):
            raise Invalid("there is no farm in that store")
        yield MAGIC, schema
        tables = _tables(connection)
        for name, table in tables.items():
            # Events are numbered anew in their order, so that PostgreSQL's sequence goes on from the right place.
            columns = [column for column in table.columns if (name, column.name) != ("event", "number")]
            query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=ROWS_PER_RECORD)
            for rows in connection.execute(query).partitions():
                yield "rows", name, [column.name for column in columns], list(map(tuple, rows))
        job = tables["job"].c
        owners = [
            (row.jid, json.loads(row.manifest)["spec"].get("owner"))
            for row in connection.execute(select(job.jid, job.manifest))
        ]
    if logs:  # outside the snapshot, which holds up SQLite's checkpoints
        task = tables["task"].c
        for jid, owner in owners:
            with store.connect() as connection:
                tids = list(connection.scalars(select(task.tid).where(task.jid == jid, task.attempts > 0)))
            for tid in tids:
                yield from _log_records(logs, owner or UNKNOWN_OWNER, jid, tid)
    yield ("end",)


def _log_records(logs: Logs, owner: str, jid: int, tid: int) -> Iterator[tuple[Any, ...]]:
    with suppress(FileNotFoundError), open(logs.path(owner, jid, tid), "rb") as file:
        for offset in range(0, os.fstat(file.fileno()).st_size, LOG_BYTES_PER_RECORD):
            yield "log", owner, jid, tid, offset, file.read(LOG_BYTES_PER_RECORD)


def restore_backup(store: sqlalchemy.Engine, logs: Logs, source: IO[bytes]) -> None:
    """Into an empty store, in one transaction. The server migrates it when it next starts."""
    try:
        with gzip.open(source) as packed, store.begin() as connection:
            records = msgpack.Unpacker(packed, max_buffer_size=0)
            magic, schema = next(records)
            if magic != MAGIC:
                raise ValueError("its first record is not Harrow's")
            if _tables(connection):
                raise Conflict("that store is not empty; restore into a new data folder or a new database")
            migrate(connection, schema)
            _restore_records(connection, logs, records)
            packed.read()  # gzip checks its sum only at the end
    except (EOFError, StopIteration, gzip.BadGzipFile, zlib.error, ValueError, TypeError, KeyError) as error:
        raise Invalid(f"that is not a whole backup of Harrow, and the store is unchanged: {error}") from None


def _restore_records(connection: Connection, logs: Logs, records: Iterator[Any]) -> None:
    tables = _tables(connection)
    for record in records:
        match record:
            case ["rows", name, columns, rows]:
                connection.execute(tables[name].insert(), [dict(zip(columns, row, strict=True)) for row in rows])
            case ["log", owner, int(jid), int(tid), offset, data]:
                check_owner(owner)
                path = Path(logs.path(owner, jid, tid))
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:  # a log that survived is only ever added to
                    file.write(data[max(0, file.tell() - offset) :])
            case ["end"]:
                document = tables["document"]
                connection.execute(
                    document.delete().where(document.c.kind == RESTORED[0], document.c.name == RESTORED[1])
                )
                connection.execute(document.insert(), {"kind": RESTORED[0], "name": RESTORED[1], "body": "true"})
                return
    raise EOFError("it ends early")
