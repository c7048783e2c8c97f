"""Connections, migrations, and the one writer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection
from sqlmodel import SQLModel

from harrow.errors import Conflict
from harrow_engine.store import tables

WAL_BYTES_KEPT = 64 * 2**20

Row = tuple[Any, ...]


@dataclass(slots=True)
class Batch:
    """One transaction. Rows are tuples in the order of their table's columns."""

    rows: dict[str, list[Row]] = field(default_factory=dict)  # by table; inserted or replaced
    removed_documents: list[Row] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.rows or self.removed_documents)


class Database:
    def __init__(self, url: sqlalchemy.URL) -> None:
        self._engine = sqlalchemy.create_engine(url, max_overflow=-1)
        if url.get_backend_name() == "sqlite":
            sqlalchemy.event.listen(self._engine, "connect", _tune_sqlite)
        self._writer = self._engine.connect()
        self._migrate()
        mark = "?" if self._engine.dialect.paramstyle == "qmark" else "%s"
        self._upserts = {name: _upsert(table, mark) for name, table in SQLModel.metadata.tables.items()}
        self._remove_document = f"DELETE FROM {tables.DocumentRow.__tablename__} WHERE kind = {mark} AND name = {mark}"

    @classmethod
    def in_folder(cls, data: Path) -> "Database":
        return cls(sqlalchemy.URL.create("sqlite", database=str(data / "harrow.db")))

    def _migrate(self) -> None:
        config = Config(attributes={"connection": self._writer})
        config.set_main_option("script_location", "harrow_engine.store:migrations")
        try:
            with self.transaction() as connection:
                if connection.dialect.name == "sqlite":
                    connection.exec_driver_sql("BEGIN")  # the driver opens no transaction for DDL by itself
                command.upgrade(config, "head")
        except CommandError as error:
            raise Conflict(f"the store was written by a newer Harrow than this one: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """For the writer's thread alone."""
        with self._writer.begin():
            yield self._writer

    def commit(self, batch: Batch) -> None:
        with self.transaction() as connection:
            for table, rows in batch.rows.items():
                connection.exec_driver_sql(self._upserts[table], rows)
            if batch.removed_documents:
                connection.exec_driver_sql(self._remove_document, batch.removed_documents)

    def reader(self) -> Connection:
        return self._engine.connect()

    def close(self) -> None:
        self._writer.close()
        self._engine.dispose()


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in "journal_mode=WAL", "synchronous=FULL", f"journal_size_limit={WAL_BYTES_KEPT}":
        connection.execute(f"PRAGMA {pragma}")


def _upsert(table: sqlalchemy.Table, mark: str) -> str:
    """Plain SQL that both databases take. Binding tuples to it costs a fraction of binding dicts to an expression."""
    columns = [column for column in table.columns if column is not table.autoincrement_column]

    def listed(form: str, which: Sequence[sqlalchemy.Column[Any]]) -> str:
        return ", ".join(form.format(f'"{column.name}"') for column in which)

    return (
        f'INSERT INTO "{table.name}" ({listed("{}", columns)}) VALUES ({listed(mark, columns)}) '
        f"ON CONFLICT ({listed('{}', list(table.primary_key))}) "
        f"DO UPDATE SET {listed('{0} = excluded.{0}', [column for column in columns if not column.primary_key])}"
    )
