"""A script as data: what both of its forms, Tcl and JSON, are read into. And how large it may be."""

from collections.abc import Iterator
from typing import Any

from harrow.errors import Invalid, TooLarge
from harrow.resources.job import MAX_LAUNCH_BYTES, MAX_STEPS, MAX_TASKS

MAX_BYTES = 256 * 2**20
MAX_COMPILED_BYTES = 2 * MAX_BYTES  # the store's driver copies them while every other thread waits
MAX_DEPTH = 1000
MAX_COMMANDS = 2 * MAX_TASKS
MAX_WAITS = 4 * MAX_TASKS
MAX_KINDS = MAX_STEPS  # the scheduler looks at each kind of command as it does at a step
MAX_TASK_COMMANDS = 10_000  # all of a task's are read whenever one of them starts or ends
MAX_NOTES = 40

TOO_LONG = f"a script may have at most {MAX_BYTES // 2**20} MB"
TOO_LONG_IN_FULL = f"{TOO_LONG}, with its loops and variables written out"
TOO_LONG_COMPILED = f"a script's tasks may take at most {MAX_COMPILED_BYTES // 2**20} MiB once compiled"
TASK_TOO_LONG = f"one task with its commands, or one command's options, may take {MAX_LAUNCH_BYTES // 2**20} MiB"
TOO_DEEP = f"a script may have at most {MAX_DEPTH:,} levels of nesting"
TOO_MANY = f"a job may have at most {MAX_TASKS:,} tasks and {MAX_COMMANDS:,} commands"
TOO_MANY_WAITS = f"a job's tasks may wait for one another {MAX_WAITS:,} times; put those that many wait for in one Task"
TOO_MANY_KINDS = f"a script may have {MAX_KINDS:,} different combinations of program, service, tags and slots"
TOO_MANY_IN_TASK = f"one list of commands may have at most {MAX_TASK_COMMANDS:,}; split it among tasks"

COMMANDS = frozenset({"RemoteCmd", "Cmd", "Command"})
OPERATORS = ("Job", "Task", "RemoteCmd", "Cmd", "Command", "Instance", "Iterate", "Assign")
BODIES = ("-subtasks", "-cmds", "-cleanup", "-postscript", "-init", "-template")

Place = int | str  # an offset into Tcl text; for JSON, words
# A value is text, a tuple (a list that JSON has split already) or a list (the statements of a body).
Options = dict[str, Any]
# The operator, its place, its positional words and its options. A plain tuple, since there may be millions.
Statement = tuple[str, Place, list[Any], Options]
# The walk of a body is a generator, which yields the walks of the bodies inside it.
Walk = Iterator["Walk"]


def walk_through(outermost: Walk) -> None:
    """The walks are kept on a list, so a script's depth costs no Python stack."""
    walks = [outermost]
    while walks:
        if (inner := next(walks[-1], None)) is None:
            walks.pop()
        else:
            walks.append(inner)


class Unsubstituted(str):
    """A word outside braces that holds `$` or `[`, as it was written. Its value depends on variables."""


class Fault(Exception):
    """Something wrong at a place. `located` makes the error that users see."""

    def __init__(self, place: Place, cause: str | Exception) -> None:
        super().__init__(str(cause))
        self.place = place

    def located(self, text: str) -> Invalid | TooLarge:
        limits = TOO_DEEP, TOO_MANY, TOO_MANY_WAITS, TOO_MANY_KINDS, TOO_MANY_IN_TASK, TOO_LONG_IN_FULL
        kind = TooLarge if str(self) in limits else Invalid
        return kind(f"{describe_place(text, self.place)}: {self}")


def describe_place(text: str, place: Place) -> str:
    if isinstance(place, str):
        return place
    line, column = text.count("\n", 0, place) + 1, place - text.rfind("\n", 0, place)
    return f"line {line}, column {column}"


def decode(content: bytes) -> str:
    """UTF-8 with any kind of line end, as Tcl's `source` reads it."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode()
        raise Invalid(f"{describe_place(before, len(before))}: this is not UTF-8; save the file as UTF-8") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise Invalid(describe_place(text, text.index("\0")) + ": a NUL character; save the file as UTF-8")
    return text


class Notes(dict[str, None]):
    """What a script asks for in vain: each thing once, in order, and few enough to fit a Job resource."""

    def add(self, note: str) -> None:
        if len(self) < MAX_NOTES:
            self[note[:300]] = None
        elif note not in self:
            self["and more"] = None
