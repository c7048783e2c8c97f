"""One transaction's rows, and the SQL that writes them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import chain, count
from typing import Any

import sqlalchemy
from sqlmodel import SQLModel

from harrow_engine.farm.faults import PARKED, WITH_THEIR_JOB
from harrow_engine.store import tables  # noqa: F401 (it fills SQLModel.metadata)

ROWS_PER_STATEMENT = 48  # SQLite keeps 128 prepared statements: one of each length for tasks and for attempts
# Statements for one row each, other than upserts. The last values of a row are its key.
_AMENDMENTS = {
    "remove document": "DELETE FROM document WHERE kind = ? AND name = ?",
    "unarchive": "DELETE FROM archive WHERE jid = ?",
    "mark deleted": "UPDATE job SET deleted = ?, live = ? WHERE jid = ?",
    "mark archived": "UPDATE job SET live = false WHERE jid = ?",
}

Row = tuple[Any, ...]
Statement = tuple[str, Row]  # and the values for its marks
Owner = int | tuple[str, str]  # a jid, which is 0 for the farm's own events, or the key of a document


@dataclass(slots=True)
class Batch:
    """Rows by table, in the order of its columns, to be inserted or replaced; or by the name of an amendment."""

    rows: dict[str, list[Row]] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    def owners(self) -> list[Owner]:
        return list(dict.fromkeys(_owner(table, row) for table, rows in self.rows.items() for row in rows))

    def of(self, owners: Iterable[Owner]) -> "Batch":
        """Return the part that belongs to these."""
        wanted = set(owners)
        parts = {table: [row for row in rows if _owner(table, row) in wanted] for table, rows in self.rows.items()}
        return Batch({table: rows for table, rows in parts.items() if rows})

    def statements(self) -> list[Statement]:
        """Many rows go in one statement, since after each the writer's thread waits for the interpreter's lock."""
        statements: list[Statement] = []
        for table, rows in self.rows.items():
            if table in _AMENDMENTS:
                statements += [(_AMENDMENTS[table], row) for row in rows]
                continue
            for start in range(0, len(rows), ROWS_PER_STATEMENT):
                some = rows[start : start + ROWS_PER_STATEMENT]
                statements.append((_upsert(table, len(some)), tuple(chain.from_iterable(some))))
        return statements

    def for_postgresql(self) -> list[Statement]:
        """A small batch becomes one statement, and so takes one round trip."""
        statements = self.statements()
        if len(self) > ROWS_PER_STATEMENT:
            return [(_as_one(sql), values) for sql, values in statements]
        parts, values = zip(*statements, strict=True)
        return [(_as_one(*parts), tuple(chain.from_iterable(values)))]


def _owner(table: str, row: Row) -> Owner:
    if table.endswith("document") and (row[0] in WITH_THEIR_JOB or (table, row[0]) == ("remove document", PARKED)):
        return int(row[1].partition("/")[0])
    owner: Owner = row[:2] if table.endswith("document") else row[-1 if table in _AMENDMENTS else 0]
    return owner


@cache
def _upsert(name: str, rows: int) -> str:
    """Plain SQL that both databases take. Binding tuples to it costs a fraction of binding dicts to an expression."""
    table = SQLModel.metadata.tables[name]
    columns = [column for column in table.columns if column is not table.autoincrement_column]

    def listed(form: str, which: Sequence[sqlalchemy.Column[Any]]) -> str:
        return ", ".join(form.format(f'"{column.name}"') for column in which)

    values = ", ".join([f"({listed('?', columns)})"] * rows)
    return (
        f'INSERT INTO "{table.name}" ({listed("{}", columns)}) VALUES {values} '
        f"ON CONFLICT ({listed('{}', list(table.primary_key))}) "
        f"DO UPDATE SET {listed('{0} = excluded.{0}', [column for column in columns if not column.primary_key])}"
    )


@lru_cache(maxsize=1024)
def _as_one(*statements: str) -> str:
    """For PostgreSQL, with its own marks. It runs the parts in any order, which is safe while no two share a row."""
    numbers = count(1)
    parts = ", ".join(f"part{number} AS ({sql})" for number, sql in enumerate(statements))
    return re.sub(r"\?", lambda _: f"${next(numbers)}", f"WITH {parts} SELECT")
