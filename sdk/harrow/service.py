"""Service expressions, such as `linux && !gpu`: what a task requires of a blade. The language is Tractor's."""

import operator
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

from harrow.errors import Invalid

MAX_LENGTH = 8192
MAX_NESTING = 32
METRICS = ("mem", "disk", "ncpus", "cpu", "sa")

Term = Callable[[Container[str], Mapping[str, float]], float]

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?![\w.]))|@\.(?P<metric>\w+)|(?P<key>\w[\w.:-]*)"""
    r"""|(?P<pattern>"[^"]*"|'[^']*')|(?P<operator>&&|\|\||[<>=!]=|[-+*/<>!(),]))"""
)
# Loosest first. Generators join whole requirements with commas, so the comma ranks below `||`.
_LEVELS: list[dict[str, Callable[[float, float], float]]] = [
    {",": lambda a, b: bool(a and b)},
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: a / b if b else 0},
]


@dataclass(frozen=True)
class Service:
    """`test(held, metrics)` is true for a blade, given the `atoms` that hold for it and its metrics."""

    atoms: frozenset[str]  # keys and patterns, case-folded
    uses_metrics: bool
    test: Term


def check_service(text: str) -> None:
    """The limit is on one field. The scheduler parses several joined, and must never be refused."""
    if len(text) > MAX_LENGTH:
        raise Invalid(f"a service expression may have at most {MAX_LENGTH} characters")
    parse_service(text)


@lru_cache(maxsize=4096)
def parse_service(text: str) -> Service:
    if not (text := _trimmed(text)):
        return Service(frozenset(), False, lambda held, metrics: True)
    parser = _Parser(text)
    test = parser.expression(0, 0)
    if parser.kind != "end":
        parser.fail("expected an operator such as && or ||")
    return Service(frozenset(parser.atoms), parser.uses_metrics, test)


def all_of(*services: str) -> str:
    return ",".join(filter(None, map(_trimmed, services)))


def _trimmed(text: str) -> str:
    return " ".join(text.split()).strip(", ")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.atoms: set[str] = set()
        self.uses_metrics = False
        self.kind = self.value = ""
        self.start = self.end = 0
        self.advance()

    def fail(self, cause: str) -> NoReturn:
        raise Invalid(f"{cause} at character {self.start + 1} of the service expression {self.text[:80]!r}")

    def advance(self) -> str:
        passed, self.start = self.value, self.end
        if self.end == len(self.text):
            self.kind, self.value = "end", ""
        elif (token := _TOKEN.match(self.text, self.end)) and token.lastgroup:
            self.kind, self.value = token.lastgroup, token[token.lastgroup]
            self.start, self.end = token.start(self.kind), token.end()
        else:
            self.fail(f"unexpected {self.text[self.end :].lstrip()[0]!r}")
        return passed

    def expression(self, level: int, depth: int) -> Term:
        if level == len(_LEVELS):
            return self.operand(depth)
        first, rest = self.expression(level + 1, depth), []
        while self.value in _LEVELS[level]:
            rest.append((_LEVELS[level][self.advance()], self.expression(level + 1, depth)))

        def fold(held: Container[str], metrics: Mapping[str, float]) -> float:
            value = first(held, metrics)
            for combine, term in rest:
                value = combine(value, term(held, metrics))
            return value

        return fold if rest else first

    def operand(self, depth: int) -> Term:
        if depth > MAX_NESTING:
            self.fail(f"more than {MAX_NESTING} levels of nesting")
        if self.kind == "number":
            number = float(self.advance())
            return lambda held, metrics: number
        if self.kind == "metric":
            if self.value.lower() not in METRICS:
                self.fail(f"@.{self.value} is none of @.mem, @.disk, @.nCPUs, @.cpu and @.sa")
            name, self.uses_metrics = self.advance().lower(), True
            return lambda held, metrics: metrics.get(name, 0)
        if self.kind in ("key", "pattern"):
            word = self.advance()
            atom = (word[1:-1] if word[0] in "'\"" else word).casefold()
            self.atoms.add(atom)
            return lambda held, metrics: atom in held
        if self.value in ("!", "-"):
            apply: Callable[[float], float] = operator.not_ if self.advance() == "!" else operator.neg
            inner = self.operand(depth + 1)
            return lambda held, metrics: apply(inner(held, metrics))
        if self.value != "(":
            self.fail("expected a key")
        self.advance()
        group = self.expression(0, depth + 1)
        if self.value != ")":
            self.fail("expected )")
        self.advance()
        return group
