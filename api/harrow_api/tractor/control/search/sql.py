"""Compiles a clause to SQL, and tests rows with it. No text of the user's is in the SQL: every value is bound."""

import json
import sqlite3
import time
import weakref
from collections.abc import Callable
from itertools import chain
from typing import Any

from harrow.errors import Invalid
from harrow.patterns import check_pattern, compile_pattern
from harrow_api.tractor.control.search import literals
from harrow_api.tractor.control.search.clause import Clause, Joined, Not, Operand, Test
from harrow_api.tractor.control.search.rows import Row
from harrow_api.tractor.control.search.tables import Field, Kind

MAX_PATTERN_CHARACTERS = 4096  # of all patterns in one search
_MAX_BOUND = 32_766
_GROUP = 50  # SQLite takes a chain of ANDs or ORs as nesting, of which it allows 1,000 levels


class Compiled:
    def __init__(self, clause: Clause, now: float) -> None:
        self.columns: dict[Field, str] = {}
        self.values: list[Any] = []
        self._now = now
        self._pattern_room = MAX_PATTERN_CHARACTERS
        self.sql = self._clause(clause)

    def _clause(self, clause: Clause) -> str:
        if isinstance(clause, Not):
            return f"NOT {self._clause(clause.part)}"
        if isinstance(clause, Joined):
            return _chain(clause.word.upper(), list(map(self._clause, clause.parts)))
        return self._test(clause)

    def _test(self, test: Test) -> str:
        left, operator, right = test.left, test.operator, test.right
        listed = right if isinstance(right, tuple) else (right,)
        field = next(operand for operand in (left, *listed) if isinstance(operand, Field))
        if not operator:
            column = self._column(field)
            unset = "'[]'" if field.is_list else "''" if field.kind is Kind.TEXT else "0"
            return f"coalesce({column} != {unset}, 0)"
        if operator == "like":
            return _chain("OR", [self._like(left, pattern) for pattern in listed])
        if operator == "has" or (operator == "in" and isinstance(left, Field) and left.is_list):
            return _chain("AND" if operator == "has" else "OR", [self._holds(left, element) for element in listed])
        if operator == "in" and isinstance(right, Field) and right.is_list:
            return self._holds(right, left)
        first, others = self._operand(left, field), ", ".join(self._operand(operand, field) for operand in listed)
        return f"{first} IN ({others})" if operator == "in" else f"{first} {operator} {others}"

    def _like(self, subject: Operand, pattern: Operand) -> str:
        if isinstance(pattern, Field) or not isinstance(subject, Field):
            raise Invalid("'like' takes a field and a pattern; quote a pattern that is also the name of a field")
        self._pattern_room -= len(pattern)
        if self._pattern_room < 0:
            raise Invalid(f"the patterns of a search may have {MAX_PATTERN_CHARACTERS:,} characters in all")
        check_pattern(pattern)
        form = "list_text" if subject.is_list else "time_text" if subject.kind is Kind.TIME else ""
        return f"found({self._bind(pattern)}, {form}({self._column(subject)}))"

    def _holds(self, array: Operand, element: Operand) -> str:
        if not (isinstance(array, Field) and array.is_list):
            raise Invalid("'has' takes a field that is a list, as in \"projects has [a b]\"")
        if isinstance(element, Field):
            value = self._column(element)
        else:
            value = self._bind(literals.value_of(element, array, self._now))
        return f"{value} IN (SELECT value FROM json_each({self._column(array)}))"

    def _operand(self, operand: Operand, like: Field) -> str:
        if isinstance(operand, Field):
            if (operand.kind is Kind.TEXT, operand.is_list) != (like.kind is Kind.TEXT, like.is_list):
                raise Invalid(f"{like.name} cannot be compared with the field {operand.name}; for the word, quote it")
            return self._column(operand)
        if like.is_list:
            return self._bind(json.dumps(literals.array_of(operand, like, self._now)))
        return self._bind(literals.value_of(operand, like, self._now))

    def _column(self, field: Field) -> str:
        return self.columns.setdefault(field, f"c{len(self.columns)}")

    def _bind(self, value: Any) -> str:
        self.values.append(value)
        return "?"


def _chain(word: str, parts: list[str]) -> str:
    if len(parts) > _GROUP:
        return _chain(word, [_chain(word, parts[start : start + _GROUP]) for start in range(0, len(parts), _GROUP)])
    return f"({f' {word} '.join(parts)})" if parts else str(int(word == "AND"))


def _unless_null(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: None if None in values else function(*values)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "found": lambda pattern, text: compile_pattern(pattern).search(str(text)) is not None,
    "list_text": lambda text: literals.array_text(json.loads(text)),
    "time_text": literals.time_text,
}


class Sieve:
    """A private table that has only the columns which the clause tests. One thread uses it at a time."""

    def __init__(self, clause: Clause, now: float, deadline: float) -> None:
        self._compiled = compiled = Compiled(clause, now)
        self._select = f"SELECT json_group_array(rowid - 1) FROM page WHERE {compiled.sql}"
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False, cached_statements=8)
        weakref.finalize(self, database.close)
        for name, function in _FUNCTIONS.items():
            database.create_function(name, -1, _unless_null(function))
        database.execute(f"CREATE TABLE page ({', '.join(compiled.columns.values()) or 'unused'})")
        database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        self._matching()

    def keep(self, rows: list[Row]) -> list[Row]:
        if self._compiled.sql == "1" or not rows:
            return rows
        columns = [_column_of(field, rows) for field in self._compiled.columns] or [[None] * len(rows)]
        marks, step = f"({','.join('?' * len(columns))})", _MAX_BOUND // len(columns)
        self._database.execute("DELETE FROM page")
        # Many rows to a statement: each statement lets go of the interpreter, and has to queue for it again.
        for start in range(0, len(rows), step):
            some = list(zip(*(column[start : start + step] for column in columns), strict=True))
            self._database.execute(f"INSERT INTO page VALUES {','.join([marks] * len(some))}", [*chain(*some)])
        return [rows[index] for index in self._matching()]

    def _matching(self) -> list[int]:
        try:
            (found,) = self._database.execute(self._select, self._compiled.values).fetchone()
        except sqlite3.OperationalError as error:
            raise Invalid(f"the search nests too deeply, or takes too long ({error})") from None
        return sorted(json.loads(found))


def _column_of(field: Field, rows: list[Row]) -> list[Any]:
    values = map(field.get, rows)
    return [None if it is None else json.dumps(list(it)) for it in values] if field.is_list else list(values)
