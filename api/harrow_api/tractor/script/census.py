"""Counts what a script with loops would make, so that one past a limit is refused before any of it is built.

It follows the walk in `graph`, with numbers in place of tasks. What it cannot work out it counts as little as it could
be, and leaves for that walk to refuse.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from harrow.errors import Invalid
from harrow.resources.job import MAX_TASKS
from harrow_api.tractor.script.loops import RANGE, progression
from harrow_api.tractor.script.statements import (
    BODIES,
    COMMANDS,
    MAX_BYTES,
    MAX_COMMANDS,
    MAX_WAITS,
    TOO_LONG_IN_FULL,
    TOO_MANY,
    TOO_MANY_WAITS,
    Fault,
    Statement,
    Walk,
    walk_through,
)
from harrow_api.tractor.script.substitution import ALLOWANCE_PER_TASK, Substitution, variables_in
from harrow_api.tractor.script.values import TRUTHS, Values

_LIMITS = {
    "tasks": (MAX_TASKS, TOO_MANY),
    "commands": (MAX_COMMANDS, TOO_MANY),
    "passes": (MAX_COMMANDS, TOO_MANY),
    "waits": (MAX_WAITS, TOO_MANY_WAITS),
    "characters": (MAX_BYTES, TOO_LONG_IN_FULL),
}


def check_size(body: list[Statement], serial: bool, substitution: Substitution, tasks: int, commands: int) -> None:
    """`tasks` and `commands` are those that the job has already."""
    census = _Census(substitution, Counter(tasks=tasks, commands=commands))
    walk_through(census.walk(body, _Parent(serial, 0)))
    if body:
        census.check(body[-1])


@dataclass(slots=True)
class _Parent:
    serial: bool
    gate: int  # how many tasks its next child must wait for
    children: int = 0


class _Census:
    def __init__(self, substitution: Substitution, totals: Counter[str]) -> None:
        self._totals = totals
        self._trial = Substitution(substitution.alfred)
        self._trial.variables = dict(substitution.variables)
        self._templates: dict[int, tuple[set[str], set[str]]] = {}  # by the id of a loop: see `_variables_of`

    def walk(self, statements: list[Statement], parent: _Parent) -> Walk:
        totals = self._totals
        for statement in statements:
            operator, _, words, options = statement
            totals["characters"] += sum([len(it) for it in (*words, *options.values()) if isinstance(it, str)])
            if operator == "Task":
                totals["tasks"] += 1
                totals["waits"] += parent.gate
                totals["characters"] -= ALLOWANCE_PER_TASK
                serial = "-serialsubtasks" in options and self._value(options["-serialsubtasks"]).strip().lower()
                task = _Parent(TRUTHS.get(serial or "", False), parent.gate)
                parent.children += 1
                parent.gate = 1 if parent.serial else parent.gate
                for body in options.keys() & BODIES:
                    yield self.walk(self._body(statement, body), task)
            elif operator in COMMANDS:
                totals["commands"] += 1
            elif operator == "Instance":
                parent.children += 1
                parent.gate += parent.serial
                totals["waits"] += parent.gate + 1
            elif operator == "Assign" and len(words) == 2:
                self._trial.variables[self._value(words[0])] = self._value(words[1])
            elif operator == "Iterate":
                yield from self._iterate(statement, parent)

    def _iterate(self, loop: Statement, parent: _Parent) -> Walk:
        name, template, variables = "".join(loop[2]), self._body(loop, "-template"), self._trial.variables
        count, values = self._range_of(loop)
        if id(loop) not in self._templates:
            self._templates[id(loop)] = _variables_of(template)
        assigned, shaping = self._templates[id(loop)]
        gate, known, hidden = parent.gate, parent.children, variables.get(name)
        yield self.walk(self._body(loop, "-subtasks"), parent)
        if not parent.serial:
            parent.gate += parent.children - known
        for done, variables[name] in enumerate(values, 1):
            totals, gate_before, children = self._totals.copy(), parent.gate, parent.children
            self._totals["passes"] += 1
            yield self.walk(template, parent)
            if done < count and parent.gate == gate_before and shaping.isdisjoint({name, *assigned}):
                # Every further pass adds what this one did.
                self._totals.update({key: (now - totals[key]) * (count - done) for key, now in self._totals.items()})
                parent.children += (parent.children - children) * (count - done)
                variables |= dict.fromkeys(assigned, "unknown")
                break
            self.check(loop)
        self.check(loop)
        variables.pop(name, None)
        if hidden is not None:
            variables[name] = hidden
        if not parent.serial:
            parent.gate = gate

    def check(self, statement: Statement) -> None:
        for name, (most, refusal) in _LIMITS.items():
            if self._totals[name] > most:
                raise Fault(statement[1], refusal)

    def _range_of(self, loop: Statement) -> tuple[int, Iterator[str]]:
        try:
            return progression(Values("", {option: self._value(loop[3].get(option, "")) for option in RANGE}, False))
        except Invalid:
            return 1, iter(["unknown"])

    def _value(self, word: str) -> str:
        try:
            return self._trial.value(word)
        except Invalid:
            return "unknown"

    def _body(self, statement: Statement, option: str) -> list[Statement]:
        if isinstance(body := statement[3].get(option, []), list):
            return body
        if "Assign" in body:  # it was not in braces, so it is still text
            self._trial.variables.clear()
        return []


def _variables_of(template: list[Statement]) -> tuple[set[str], set[str]]:
    """Those that it assigns, and those that decide its shape."""
    assigned, shaping, pending = set[str](), set[str](), list(template)
    while pending:
        operator, _, words, options = pending.pop()
        pending += [inner for body in options.values() if isinstance(body, list) for inner in body]
        assigned.update(words[:1] if operator == "Assign" else ())
        shaping.update(variables_in(" ".join(options.get(option, "") for option in (*RANGE, "-serialsubtasks"))))
    return assigned, shaping
