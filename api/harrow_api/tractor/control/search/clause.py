"""Parses a search clause into a tree. Nothing in it is ever run."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from harrow.errors import Invalid
from harrow_api.tractor.control.search.tables import Field, Table

MAX_CHARACTERS = 2**18
MAX_TOKENS = 30_000  # SQLite binds up to 32,766 values
MAX_TESTS = 2_000
MAX_DEPTH = 50

_TOKEN = re.compile(r"""'(?:[^']|'')*+'|"[^"]*+"|[!<>=]=|[^\s!()\[\],<>='"]+|\S""")
_COMPARISONS = {"=": "=", "==": "=", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_RELATIONS = ("in", "like", "has")
_PUNCTUATION = "!()[],<>="

Operand = Field | str


@dataclass(frozen=True)
class Test:
    """A field on its own has no operator."""

    left: Operand
    operator: str = ""
    right: Operand | tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Not:
    part: "Clause"


@dataclass(frozen=True)
class Joined:
    word: str  # and, or
    parts: tuple["Clause", ...]


Clause = Test | Not | Joined
EVERYTHING = Joined("and", ())


def joined(word: str, parts: list[Clause]) -> Clause:
    flat = [it for part in parts for it in (part.parts if isinstance(part, Joined) and part.word == word else [part])]
    return flat[0] if len(flat) == 1 else Joined(word, tuple(flat))


def of_job(table: Table, jid: int) -> Clause:
    return Test(table.field("jid"), "=", str(jid))


def fields_in(clause: Clause) -> Iterator[Field]:
    if isinstance(clause, Test):
        operands = clause.left, *(clause.right if isinstance(clause.right, tuple) else [clause.right])
        yield from (operand for operand in operands if isinstance(operand, Field))
    else:
        for part in clause.parts if isinstance(clause, Joined) else [clause.part]:
            yield from fields_in(part)


def parse_clause(text: str, table: Table, aliases: Mapping[str, str]) -> Clause:
    return _Parser(table, {**table.aliases, **aliases}).whole(text, 0) if text.strip() else EVERYTHING


class _Token(NamedTuple):
    text: str  # empty at the end
    column: int


class _Parser:
    def __init__(self, table: Table, aliases: Mapping[str, str]) -> None:
        self._table, self._aliases = table, aliases
        self._ahead: list[_Token] = []  # reversed
        self._characters = self._tokens = self._tests = 0  # aliases count each time they are used

    def whole(self, text: str, depth: int) -> Clause:
        self._characters += len(text)
        tokens = [_Token(it[0], it.start() + 1) for it in _TOKEN.finditer(text, 0, MAX_CHARACTERS)]
        self._tokens += len(tokens)
        if self._characters > MAX_CHARACTERS or self._tokens > MAX_TOKENS:
            raise Invalid(f"a search may have {MAX_CHARACTERS:,} characters and {MAX_TOKENS:,} words and signs")
        outer, self._ahead = self._ahead, [_Token("", len(text) + 1), *reversed(tokens)]
        clause = self._either(depth)
        if self._next:
            self._expected("'and', 'or' or the end")
        self._ahead = outer
        return clause

    @property
    def _next(self) -> str:
        return self._ahead[-1].text

    def _take(self, *words: str) -> str:
        return self._ahead.pop().text.lower() if self._next.lower() in words else ""

    def _fail(self, cause: str) -> NoReturn:
        raise Invalid(f"column {self._ahead[-1].column} of the search: {cause}")

    def _expected(self, what: str) -> NoReturn:
        self._fail(f"expected {what}, not {repr(self._next[:40]) if self._next else 'the end'}")

    def _series(self, word: str, part: Callable[[], Clause]) -> Clause:
        parts = [part()]
        while self._take(word):
            parts.append(part())
        return joined(word, parts)

    def _either(self, depth: int) -> Clause:
        return self._series("or", lambda: self._series("and", lambda: self._factor(depth)))

    def _factor(self, depth: int) -> Clause:
        if depth > MAX_DEPTH:
            self._fail(f"brackets, 'not' and aliases may nest {MAX_DEPTH} deep")
        if self._take("not"):
            return Not(self._factor(depth + 1))
        if self._take("("):
            clause = EVERYTHING if self._next == ")" else self._either(depth + 1)  # tq sends "registered and ()"
            return clause if self._take(")") else self._expected("')'")
        word, left = self._next, self._operand()
        negated = self._take("not")
        operator = self._take(*_RELATIONS) or ("" if negated else _COMPARISONS.get(self._take(*_COMPARISONS), ""))
        if negated and not operator:
            self._expected("'in', 'like' or 'has'")
        if not operator and word in self._aliases:
            return self.whole(self._aliases[word], depth + 1)
        right: Operand | tuple[Operand, ...] = ()
        if operator in _RELATIONS and self._take("["):
            right = self._list()
        elif operator:
            right = self._operand()
        test = Test(left, operator, right)
        if not any(fields_in(test)):
            self._fail(self._table.unknown(word))
        self._tests += 1
        if self._tests > MAX_TESTS:
            self._fail(f"a search may have {MAX_TESTS:,} tests; a list, as in 'jid in [1 2 3]', counts as one")
        return Not(test) if negated else test

    def _list(self) -> tuple[Operand, ...]:
        operands = []
        while not self._take("]"):
            operands.append(self._operand())
            self._take(",")
        return tuple(operands)

    def _operand(self) -> Operand:
        text = self._next
        if not text or text[0] in _PUNCTUATION:
            self._expected("a field or a value")
        if text in ("'", '"'):
            self._fail("this quote is never closed")
        if text[0] in "'\"":
            self._ahead.pop()
            return text[1:-1].replace("''", "'") if text[0] == "'" else text[1:-1]
        if "`" in text:
            self._fail("back-quotes are not run; put the command's output in the search instead")
        self._ahead.pop()
        return self._table.names.get(text, text)
