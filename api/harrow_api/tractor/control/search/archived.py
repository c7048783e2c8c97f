"""Which of the archive's jobs a search has to read. The answer may admit too many, and never too few."""

import operator
import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, false, or_, select, true
from sqlmodel import col

from harrow_api.tractor.control.search import literals
from harrow_api.tractor.control.search.clause import Clause, Joined, Not, Test
from harrow_api.tractor.control.search.tables import Field
from harrow_engine.farm.changes import storable
from harrow_engine.store.tables import ArchiveRow

MOST_PARTS = 100  # SQLite takes a chain of them as nesting
MOST_VALUES = 5000  # in one query, well below what a database binds

# Fields that are columns of the archive.
_COLUMNS: dict[tuple[str, str], Any] = {
    **{(table, "jid"): ArchiveRow.jid for table in ("Job", "Task", "Command", "Invocation")},
    ("Job", "owner"): ArchiveRow.owner,
    ("Job", "tier"): ArchiveRow.tier,
    ("Job", "priority"): ArchiveRow.priority,
    ("Job", "numerror"): ArchiveRow.errors,
    ("Job", "spooltime"): ArchiveRow.submitted,
    ("Job", "starttime"): ArchiveRow.started,
    ("Job", "stoptime"): ArchiveRow.ended,
}
_WHILE_IT_RAN = {("Invocation", "starttime"), ("Invocation", "stoptime"), ("Task", "activetime")}
_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_ -]+")


def can_order_by(field: Field) -> bool:
    """Not by one that may be null, which the databases sort differently."""
    return (field.table, field.name) in _COLUMNS and field.name != "starttime"


def jids(connection: Connection, clause: Clause, now: float, by: Field | None, descending: bool) -> list[int]:
    """Return the candidates, by a field and then by jid."""
    key = col(_COLUMNS[by.table, by.name] if by else ArchiveRow.jid)
    where = _where(clause, now)
    if len(where.compile(compile_kwargs={"render_postcompile": True}).params) > MOST_VALUES:
        where = true()
    query = select(col(ArchiveRow.jid)).where(where)
    if by is None:  # sorted here, so that the database is free to use an index
        return sorted(connection.scalars(query.execution_options(yield_per=MOST_VALUES)), reverse=descending)
    query = query.order_by(key.desc() if descending else key, col(ArchiveRow.jid))
    return list(connection.scalars(query.execution_options(yield_per=MOST_VALUES)))


def _where(clause: Clause, now: float) -> ColumnElement[bool]:
    if isinstance(clause, Joined):
        parts = [_where(part, now) for part in clause.parts[:MOST_PARTS]]
        if clause.word == "and":
            return and_(true(), *parts)
        return or_(false(), *parts) if len(parts) == len(clause.parts) else true()
    if isinstance(clause, Not) or not isinstance(field := clause.left, Field):
        return true()
    words = clause.right if isinstance(clause.right, tuple) else (clause.right,)
    if any(isinstance(word, Field) or storable(word) != word for word in words):
        return true()
    return _test(field, clause, [str(word) for word in words], now)


def _test(field: Field, test: Test, words: list[str], now: float) -> ColumnElement[bool]:
    key, word = (field.table, field.name), test.operator
    if word == "like":
        is_plain = key == ("Job", "title") and len(words) == 1 and _PLAIN_WORD.fullmatch(words[0])
        return col(ArchiveRow.words).contains(words[0].casefold(), autoescape=True) if is_plain else true()
    if key in (("Job", "numactive"), ("Job", "numready")) and (word, words) in (("", []), (">", ["0"])):
        return false() if field.name == "numactive" else col(ArchiveRow.phase) == "Failed"  # it may have stopped itself
    if key == ("Task", "state") and word in ("=", "in"):
        return or_(false(), *(_WITH_TASKS.get(state, false()) for state in set(words)))
    if key not in _COLUMNS and key not in _WHILE_IT_RAN:
        return true()
    values = [literals.value_of(text, field, now) for text in words]
    if key in _WHILE_IT_RAN:
        after = col(ArchiveRow.ended) >= values[0] if word in (">", ">=", "=") else true()
        return after & (col(ArchiveRow.submitted) <= values[0] if word in ("<", "<=", "=") else true())
    column = col(_COLUMNS[key])
    if word == "in":
        return column.in_(values)
    return _COMPARE[word](column, values[0]) if word in _COMPARE else true()


# The jobs that can have a task in each state.
_WITH_TASKS: dict[str, ColumnElement[bool]] = {
    "error": col(ArchiveRow.phase) == "Failed",
    "ready": col(ArchiveRow.phase) == "Failed",
    "blocked": col(ArchiveRow.progress) < 1,
    "done": true(),
}
