"""Reads the JSON that `tractor-spool` sends into the statements that the same job would have as a script."""

import json
import re
import sys
from typing import Any

from harrow.errors import Invalid
from harrow.resources.job import MAX_TASKS
from harrow_api.tractor.script.statements import MAX_DEPTH, TOO_DEEP, TOO_MANY, Fault, Options, Statement


def _options(same: str, **renamed: str) -> dict[str, str]:
    names = {key: key for key in same.split()} | {"minslots": "atleast", "maxslots": "atmost"} | renamed
    return {key: "-" + option for key, option in names.items()}


_JOB = _options(
    "title priority paused tier service maxactive serialsubtasks comment metadata editpolicy etalevel spoolhost "
    "spoolfile spoolcwd tags projects crews envkey afterjids dirmaps mail",
    aftertime="after",
)
_TASK = _options("title id service metadata serialsubtasks resumeblock preview chaser")
_COMMAND = _options(
    "service tags envkey msg metadata id refersto retryrc minrunsecs maxrunsecs resumewhile resumepin expand"
)
_MOST_CONTAINERS = 4 * MAX_TASKS  # more than a real job of the greatest length has room for
_TEXTS = {"-title", "-comment", "-metadata", "-msg"}
# What follows R or L in a command's type: the body that it belongs in, and the options that it implies.
_TYPES: dict[str, tuple[str, Options]] = {
    "C": ("-cmds", {}),
    "CX": ("-cmds", {"-expand": "1"}),
    "D": ("-cleanup", {}),
    "P": ("-postscript", {}),
    "PD": ("-postscript", {"-when": "done"}),
    "PE": ("-postscript", {"-when": "error"}),
}
_UNSTORABLE = re.compile(
    r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u0000|u[dD][89a-fA-F]\w\w)|.)"  # only the group is at fault
)


def read_json(text: str) -> list[Statement]:
    document = _load(text)
    if not isinstance(document, dict) or not isinstance(document.get("data"), dict):
        raise Fault(0, 'a job in JSON is an object that has "data"')
    version = str(document.get("TractorJob", "2.0"))
    if not re.fullmatch(r"[01](\.[0-9]+)?|2(\.0+)?", version):
        raise Fault("TractorJob", f"version {version[:20]} is not known; 2.0 is the newest")
    job: list[Statement] = []
    instances: list[tuple[list[Statement], list[Statement]]] = []
    pending, tasks = [(document, job, 0)], 0
    while pending:
        node, siblings, depth = pending.pop()
        data = (node.get("data") or {}) if isinstance(node, dict) else None
        if not isinstance(data, dict):
            raise Fault("children", 'each child is an object that has "data"')
        place = f"task {str(data.get('title', ''))[:60]!r}" if depth else "the job"
        if depth > MAX_DEPTH:
            raise Fault(place, TOO_DEEP)
        try:
            options = _convert(data, _TASK if depth else _JOB)
            for command in _listed(data, "commands"):
                _add_command(options, command, place, of_job=not depth)
            subtasks = options["-subtasks"] = []
            if ants := _listed(data, "ants"):
                instances.append((subtasks, [("Instance", place, [str(name)], {}) for name in ants]))
            children = _listed(node, "children")
            if (tasks := tasks + len(children)) > MAX_TASKS:
                raise Invalid(TOO_MANY)
            pending += [(child, subtasks, depth + 1) for child in reversed(children)]
        except Invalid as error:
            raise Fault(place, error) from None
        siblings.append(("Task" if depth else "Job", place, [], options))
    for subtasks, last in instances:  # after the children, so that they hold up no serial child
        subtasks += last
    return job


def _load(text: str) -> Any:
    if text.count('"data"') > MAX_TASKS + 1 or text.count("{") + text.count("[") > _MOST_CONTAINERS:
        raise Fault("the job", TOO_MANY)
    if "\\u" in text and (bad := next((found for found in _UNSTORABLE.finditer(text) if found[1]), None)):
        raise Fault(bad.start(), f"{bad[0]} is no character that text can hold")
    # The json module recurses twice for each level of tasks.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 3 * MAX_DEPTH))
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise Fault(error.pos, f"not JSON: {error.msg}") from None
    except ValueError:
        raise Fault("the job", "a number has thousands of digits") from None
    except RecursionError:
        raise Fault("the job", TOO_DEEP) from None


def _listed(data: dict[str, Any], key: str) -> list[Any]:
    items = data.get(key) or []
    if not isinstance(items, list):
        raise Invalid(f'"{key}" must be a list')
    return items


def _add_command(options: Options, command: Any, place: str, of_job: bool) -> None:
    if not isinstance(command, dict):
        raise Invalid('each of "commands" must be an object')
    kind = str(command.get("type") or "RC").upper()
    if kind[0] not in "RL" or kind[1:] not in _TYPES:
        raise Invalid(f"{kind[:20]!r} is not a type of command")
    body, implied = _TYPES[kind[1:]]
    if body == ("-cmds" if of_job else "-postscript"):
        raise Invalid(f"a command of type {kind} belongs to {'a task' if of_job else 'the job'}")
    argv = _value(command.get("argv") or "")
    statement = ("RemoteCmd" if kind[0] == "R" else "Cmd", place, [argv], implied | _convert(command, _COMMAND))
    options.setdefault(body, []).append(statement)


def _convert(data: dict[str, Any], names: dict[str, str]) -> Options:
    options: Options = {}
    for key, value in data.items():
        if value and (option := names.get(key)):
            if type(value) is str:
                options[option] = tuple(value.split()) if option == "-tags" else value
            else:
                options[option] = json.dumps(value) if option in _TEXTS else _value(value)
    return options


def _value(value: Any, levels: int = 2) -> Any:
    if type(value) is list and levels:
        return tuple([item if type(item) is str else _value(item, levels - 1) for item in value])
    if isinstance(value, dict | list):
        raise Invalid(f"expected text or a number, not {type(value).__name__}")
    return str(int(value) if isinstance(value, bool) else value)
