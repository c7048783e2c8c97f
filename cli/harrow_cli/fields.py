"""Turning `FIELD=VALUE` words into a patch. The models say what each field is, so no value is guessed at."""

import shlex
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from harrow.errors import Invalid
from harrow.manifests import read_documents
from harrow.resources import KINDS
from harrow.resources.common import Model, merge_patch
from harrow.resources.job import Step

_COMMAND_LINES = ("command", "wrapper")


def patch_from(kind: str, assignments: Sequence[str], spec: dict[str, Any]) -> dict[str, Any]:
    """An empty value removes the field. A step is reached as steps.NAME, and every step as steps.*."""
    model: Any = KINDS[kind.title()].model_fields["spec"].annotation
    patch: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise Invalid(f"cannot read {assignment!r}; write FIELD=VALUE")
        path = path.removeprefix("spec.")
        if kind == "job" and path.startswith("steps."):
            patch["steps"] = _edited_steps(patch.get("steps") or spec.get("steps", []), path[len("steps.") :], text)
        else:
            patch = _combined(patch, _patch(model, path, text))
    return patch


def _combined(first: Any, second: Any) -> Any:
    """Unlike applying one patch to the other, this keeps what removes a field."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {name: _combined(first.get(name), value) for name, value in second.items()}


def _edited_steps(steps: list[Any], path: str, text: str) -> list[Any]:
    names = [step["name"] for step in steps]
    name = max((it for it in [*names, "*"] if path.startswith(f"{it}.")), key=len, default=None)
    if name is None or not steps:
        raise Invalid(f"steps.{path}: write steps.NAME.FIELD; the steps are: {', '.join(names[:20]) or 'none'}")
    change = _patch(Step, path[len(name) + 1 :], text)
    return [merge_patch(step, change) if name in ("*", step["name"]) else step for step in steps]


def _patch(model: type[Model], path: str, text: str) -> dict[str, Any]:
    name, _, rest = path.partition(".")
    fields = {field.alias or "": field.annotation for field in model.model_fields.values()}
    if name not in fields:
        if "steps" in fields and name in (field.alias for field in Step.model_fields.values()):
            raise Invalid(f"{name} belongs to a step; write steps.NAME.{path}, or 'steps.*.{path}' for every step")
        close = get_close_matches(name, fields, 1)
        advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(fields)}"
        raise Invalid(f"there is no field {name}; {advice}")
    shape = next(_shapes(fields[name]), None)
    if not rest:
        return {name: _value(name, shape, text) if text else None}
    if shape is dict and name != "template":
        return {name: {rest: text or None}}
    if shape in (None, list, dict):
        raise Invalid(f"{path}: {name} is set as a whole; write {name}=VALUE")
    return {name: _patch(shape, rest, text)}


def _shapes(annotation: Any) -> Iterator[Any]:
    """list, dict or a model, from within unions. A plain value has none."""
    if (origin := get_origin(annotation)) in (list, dict):
        yield origin
    elif isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    else:
        for argument in get_args(annotation):
            yield from _shapes(argument)


def _value(name: str, shape: Any, text: str) -> Any:
    if shape is None:
        return text
    if shape is not list or text.startswith("["):
        return read_documents(f"{name}: {text}".encode(errors="surrogateescape"), name)[0][name]
    try:
        return shlex.split(text) if name in _COMMAND_LINES else comma_list(text)
    except ValueError as error:
        raise Invalid(f"{name}: {error}") from None


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
