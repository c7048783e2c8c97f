"""The values of an Iterate, and how much it would make."""

from collections.abc import Iterator
from decimal import Decimal

from harrow.errors import Invalid
from harrow.resources.job import MAX_TASKS
from harrow_api.tractor.script.statements import COMMANDS, MAX_COMMANDS, TOO_MANY, Statement
from harrow_api.tractor.script.substitution import Substitution
from harrow_api.tractor.script.values import Values

_RANGE = ("-from", "-to", "-by")


def loop_values(values: Values) -> Iterator[str]:
    start, step, count = _progression(values)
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
    """Refuse before any copy is made. A range that hangs on an outer loop's variable counts as one copy."""
    commands = 0
    pending = [(loop, 1)]
    while pending:
        (operator, _, _, options), copies = pending.pop()
        tasks += copies * (operator == "Task")
        commands += copies * (operator in COMMANDS)
        repeats = copies * _copies(options, substitution) if operator == "Iterate" else copies
        if tasks > MAX_TASKS or max(commands, repeats) > MAX_COMMANDS:
            raise Invalid(TOO_MANY)
        for option, body in options.items():
            if type(body) is list:
                pending += [(statement, repeats if option == "-template" else copies) for statement in body]


def _copies(options: dict[str, str], substitution: Substitution) -> int:
    try:
        written = {option: substitution.value(options.get(option, "")) for option in _RANGE}
        return _progression(Values("", written, False))[2]
    except Invalid:
        return 1
