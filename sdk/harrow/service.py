"""Service expressions, such as `linux && !gpu`: what a task requires of a blade. The language is Tractor's."""

import operator
import re
import sys
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from harrow.caching import TextCache
from harrow.errors import Invalid

MAX_LENGTH = 8192
MAX_NESTING = 32
# In one job. The scheduler parses each different expression, and tries each wildcard pattern on every blade's names.
MAX_CHARACTERS = 2**22
MAX_WILDCARDS = 256
MAX_WILDCARD_CHARACTERS = 2**14
METRICS = ("mem", "disk", "ncpus", "cpu", "sa")

_NUMBER_TEXT = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?![\w.])"
_TOKEN = re.compile(rf"""{_NUMBER_TEXT}|@\.\w+|\w[\w.:-]*|"[^"]*"|'[^']*'|&&|\|\||[<>=!]=|\S""")
_OPERAND = re.compile(rf"""(?P<number>{_NUMBER_TEXT})|@\.(?P<metric>\w+)|(?P<key>\w.*)|["'](?P<pattern>.*)["']""")

# Loosest first. Generators join whole requirements with commas, so the comma ranks below `||`.
# Sums and products are floats, since a whole number could grow too large to meet one.
_LEVELS: list[dict[str, Callable[[float, float], float]]] = [
    {",": lambda a, b: bool(a and b)},
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"+": lambda a, b: float(a) + b, "-": lambda a, b: float(a) - b},
    {"*": lambda a, b: float(a) * b, "/": lambda a, b: a / b if b else 0},
]

# A Service is a program for a stack, one byte for each step. The binary operators' codes follow these.
_ATOM, _NUMBER, _METRIC, _NOT, _NEGATE = range(5)
_OPERATIONS = dict(enumerate((it for level in _LEVELS for it in level.values()), _NEGATE + 1))
_CODES = {symbol: code for code, symbol in enumerate((it for level in _LEVELS for it in level), _NEGATE + 1)}
_BINARY = {symbol: (rank, _CODES[symbol]) for rank, level in enumerate(_LEVELS) for symbol in level}
_DECIDED_BY = {_CODES[","]: False, _CODES["&&"]: False, _CODES["||"]: True}  # on either side, whatever the other is
_UNARY = {"!": _NOT, "-": _NEGATE}


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Service:
    """A parsed expression. `held` is those of its `atoms` that hold for a blade."""

    atoms: frozenset[str]  # keys and patterns, case-folded
    uses_metrics: bool
    _codes: bytes
    _operands: tuple[Any, ...]  # one for each code that pushes a value

    def test(self, held: Container[str], metrics: Mapping[str, float]) -> bool:
        """Whether it is true for a blade with these atoms and metrics."""
        operands = iter(self._operands)
        below: list[float] = []
        top: float = True  # what the empty expression gives
        for code in self._codes:
            if code == _ATOM:
                below.append(top)
                top = next(operands) in held
            elif code > _NEGATE:
                top = _OPERATIONS[code](below.pop(), top)
            elif code >= _NOT:
                top = not top if code == _NOT else -top
            else:
                below.append(top)
                top = next(operands) if code == _NUMBER else metrics.get(next(operands), 0)
        return bool(top)

    def could_hold(self, held: Container[str]) -> bool:
        """Whether some metrics could make it true for a blade with these atoms. Only its no is certain."""
        operands = iter(self._operands)
        stack: list[float | None] = [True]  # None is a value that depends on the metrics
        for code in self._codes:
            if code < _NOT:
                operand = next(operands)
                stack.append(operand in held if code == _ATOM else operand if code == _NUMBER else None)
            elif code > _NEGATE:
                right = stack.pop()
                stack[-1] = _combined(code, stack[-1], right)
            elif stack[-1] is not None:
                stack[-1] = not stack[-1] if code == _NOT else -stack[-1]
        return stack[-1] is None or bool(stack[-1])


def _combined(code: int, left: float | None, right: float | None) -> float | None:
    if left is not None and right is not None:
        return _OPERATIONS[code](left, right)
    known = right if left is None else left
    return bool(known) if known is not None and bool(known) is _DECIDED_BY.get(code) else None


def check_service(text: str) -> None:
    """The limit is on one field. The scheduler parses several joined, and must never be refused."""
    if len(text) > MAX_LENGTH:
        raise Invalid(f"a service expression may have at most {MAX_LENGTH} characters")
    _checked(text)


def parse_service(text: str) -> Service:
    """One that is still in use is not parsed again, however many others have been since."""
    return _in_use.get(text) or _in_use.setdefault(text, _parsed(text))


def is_pattern(atom: str) -> bool:
    return "*" in atom or "?" in atom


class Services:
    """Counts the different expressions of one job, and refuses the one that takes them past a limit."""

    def __init__(self, of_job: str = "") -> None:
        """`of_job` is joined to each of the others."""
        self._texts, self._wildcards = set[str](), set[str]()
        self._characters, self._joined = 0, len(of_job)
        self._add_wildcards(of_job)

    def add(self, text: str) -> None:
        if text in self._texts:
            return
        self._texts.add(text)
        self._characters += self._joined + len(text)
        if self._characters > MAX_CHARACTERS:
            raise Invalid(
                f"the different service expressions, each with the job's added, may have {MAX_CHARACTERS:,} "
                "characters in all"
            )
        self._add_wildcards(text)

    def _add_wildcards(self, text: str) -> None:
        if is_pattern(text):
            self._wildcards.update(filter(is_pattern, _parsed(text).atoms))
            if len(self._wildcards) > MAX_WILDCARDS or sum(map(len, self._wildcards)) > MAX_WILDCARD_CHARACTERS:
                raise Invalid(
                    f"a job's service expressions may have {MAX_WILDCARDS} different wildcard patterns, of "
                    f"{MAX_WILDCARD_CHARACTERS:,} characters in all"
                )


def all_of(*services: str) -> str:
    return ",".join(filter(None, map(_trimmed, services)))


def _trimmed(text: str) -> str:
    return " ".join(text.split()).strip(", ")


class _Parser:
    """Reads tokens from left to right, and holds each operator back until its right side has been read."""

    def __init__(self, text: str) -> None:
        self.text = _trimmed(text)
        self.tokens = [*_TOKEN.findall(self.text), ""]
        self.place = 0
        self.codes = bytearray()
        self.operands: list[Any] = []
        self.meanings: dict[str, tuple[int, Any]] = {}

    def service(self) -> Service:
        if self.text:
            self.expression(0)
        if self.tokens[self.place]:
            self.fail("expected an operator such as && or ||")
        atoms = frozenset({value for code, value in self.meanings.values() if code == _ATOM})
        return Service(atoms, _METRIC in self.codes, bytes(self.codes), tuple(self.operands))

    def fail(self, cause: str) -> NoReturn:
        token = next(islice(_TOKEN.finditer(self.text), self.place, None), None)
        if token and not (token[0] in _BINARY or token[0] in ("!", "(", ")") or _OPERAND.fullmatch(token[0])):
            cause = f"unexpected {token[0]!r}"
        start = token.start() if token else len(self.text)
        raise Invalid(f"{cause} at character {start + 1} of the service expression {self.text[:80]!r}")

    def expression(self, depth: int) -> None:
        waiting: list[tuple[int, int]] = []
        self.operand(depth)
        while binary := _BINARY.get(self.tokens[self.place]):
            while waiting and waiting[-1][0] >= binary[0]:
                self.codes.append(waiting.pop()[1])
            waiting.append(binary)
            self.place += 1
            self.operand(depth)
        while waiting:
            self.codes.append(waiting.pop()[1])

    def operand(self, depth: int) -> None:
        if depth > MAX_NESTING:
            self.fail(f"more than {MAX_NESTING} levels of nesting")
        token = self.tokens[self.place]
        if token in _UNARY:
            self.place += 1
            self.operand(depth + 1)
            self.codes.append(_UNARY[token])
            return
        if token == "(":
            self.place += 1
            self.expression(depth + 1)
            if self.tokens[self.place] != ")":
                self.fail("expected )")
        else:
            code, value = self.meanings.get(token) or self.meanings.setdefault(token, self.meaning(token))
            self.codes.append(code)
            self.operands.append(value)
        self.place += 1

    def meaning(self, token: str) -> tuple[int, Any]:
        if not (found := _OPERAND.fullmatch(token)):
            self.fail("expected a key")
        if found["number"]:
            return _NUMBER, float(token)
        if metric := found["metric"]:
            if metric.lower() not in METRICS:
                self.fail(f"@.{metric} is none of @.mem, @.disk, @.nCPUs, @.cpu and @.sa")
            return _METRIC, metric.lower()
        return _ATOM, (found["key"] or found["pattern"]).casefold()


def _size_of(service: Service) -> int:
    parts = service.atoms, service._codes, service._operands, *set(service._operands)
    return sum(map(sys.getsizeof, parts))


_in_use: WeakValueDictionary[str, Service] = WeakValueDictionary()
_parsed = TextCache(lambda text: _Parser(text).service(), _size_of, 32 * 2**20)
# A job is validated several times, and its texts fit here even if what they parse to does not fit above.
_checked = TextCache(lambda text: bool(_parsed(text)), lambda _: 0, 16 * 2**20)
