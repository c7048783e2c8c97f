"""The values of an Iterate, and how much it would make."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from harrow.errors import Invalid
from harrow.resources.job import MAX_TASKS
from harrow_api.tractor.script.statements import COMMANDS, MAX_COMMANDS, TOO_MANY, Statement
from harrow_api.tractor.script.substitution import Substitution, variables_in
from harrow_api.tractor.script.values import Values

_RANGE = ("-from", "-to", "-by")

Counted = tuple[Statement, int]  # with the number of its copies


def loop_values(values: Values) -> Iterator[str]:
    return _values(*_progression(values))


def _values(start: Decimal, step: Decimal, count: int) -> Iterator[str]:
    if start == int(start) and step == int(step):
        return map(str, range(int(start), int(start + step * count), int(step)))
    return (f"{(start + step * number).normalize():f}" for number in range(count))


def _progression(values: Values) -> tuple[Decimal, Decimal, int]:
    written = {option: values.word(option) for option in _RANGE}
    if not written["-from"] or not written["-to"]:
        raise Invalid("Iterate needs -from and -to")
    if written["-by"] in ("", "binary"):  # coarse to fine covers the same frames
        written["-by"] = "1"
    start, end, step = (Decimal(str(Values("", written, False).number(option))) for option in _RANGE)
    if not step:
        raise Invalid("-by may not be 0")
    steps = (end - start) / step
    if steps < 0:
        raise Invalid(f"counting from {written['-from']} by {written['-by']} never gets to {written['-to']}")
    if steps >= MAX_TASKS:
        raise Invalid(TOO_MANY)
    return start, step, int(steps) + 1


def check_size(loop: Statement, substitution: Substitution, tasks: int) -> None:
    """Refuse before any copy is made."""
    census, commands, passes = _Census(substitution), 0, 0
    walks = [iter([(loop, 1)])]
    while walks:
        if (found := next(walks[-1], None)) is None:
            walks.pop()
            continue
        statement, copies = found
        tasks += copies * (statement[0] == "Task")
        commands += copies * (statement[0] in COMMANDS)
        if statement[0] == "Iterate":
            count, values = census.range_of(statement)
            passes += copies * count
            walks.append(census.in_loop(statement, copies, count, values))
        elif statement[0] == "Assign":
            census.assign(statement)
        else:
            walks.append((inner, copies) for inner in _children(statement))
        if tasks > MAX_TASKS or max(commands, passes) > MAX_COMMANDS:
            raise Invalid(TOO_MANY)


class _Census:
    """A template is counted once and multiplied, unless the ranges in it differ from one copy to the next."""

    def __init__(self, substitution: Substitution) -> None:
        self._trial = Substitution(substitution.alfred)
        self._trial.variables = dict(substitution.variables)
        self._varying: dict[int, bool] = {}  # by the id of a loop

    def range_of(self, loop: Statement) -> tuple[int, Iterator[str]]:
        try:
            written = {option: self._trial.value(loop[3].get(option, "")) for option in _RANGE}
            start, step, count = _progression(Values("", written, False))
        except Invalid:  # it is reported, with its own place, when the loop is written out
            return 1, iter(())
        return count, _values(start, step, count)

    def assign(self, statement: Statement) -> None:
        with suppress(ValueError):
            name, value = map(self._trial.value, statement[2])
            self._trial.variables[name] = value

    def in_loop(self, loop: Statement, copies: int, count: int, values: Iterator[str]) -> Iterator[Counted]:
        name, template, variables = "".join(loop[2]), _body(loop, "-template"), self._trial.variables
        yield from ((inner, copies) for inner in _body(loop, "-subtasks"))
        if id(loop) not in self._varying:
            self._varying[id(loop)] = _ranges_vary(template, name)
        if not self._varying[id(loop)]:
            yield from ((inner, copies * count) for inner in template)
            return
        hidden = variables.get(name)
        for variables[name] in values:
            yield from ((inner, copies) for inner in template)
        variables.pop(name, None)
        if hidden is not None:
            variables[name] = hidden


def _ranges_vary(template: list[Statement], variable: str) -> bool:
    changing, used, pending = {variable}, set(), list(template)
    while pending:
        operator, _, words, options = statement = pending.pop()
        pending += _children(statement)
        if operator == "Assign":
            changing.update(words[:1])
        elif operator == "Iterate":
            used.update(variables_in(" ".join(options.get(option, "") for option in _RANGE)))
    return bool(changing & used)


def _body(statement: Statement, option: str) -> list[Statement]:
    """One that is still text is not counted here, but as it is written out."""
    return body if type(body := statement[3].get(option)) is list else []


def _children(statement: Statement) -> list[Statement]:
    return [inner for option in statement[3] for inner in _body(statement, option)]
