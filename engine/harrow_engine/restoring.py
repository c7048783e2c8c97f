"""Turns stored data back into models, checking its types but none of the rules for new input.

What one release accepted must open in every later one, however strict that has become.
"""

import operator
from datetime import datetime
from functools import cache, partial, reduce
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import AwareDatetime, BaseModel, PlainValidator, TypeAdapter, ValidationError

from harrow import resources
from harrow.errors import Invalid
from harrow.resources.common import describe_errors
from harrow.resources.job import JobSpec

M = TypeVar("M", bound=BaseModel)

# Validating the fields of a job's spec takes one of these beside them.
_PLAIN_WORK = {"steps": [{"name": "step", "command": ["true"]}], "spooled": {"graph": ""}}


def restore(model: type[M], fields: Any) -> M:
    """Raises Invalid for a wrong type, and for an unknown field, since leaving that out could change what runs."""
    if not isinstance(fields, dict):
        raise Invalid(f"a {model.__name__} must be a mapping")
    (readers, required), values = _readers(model), {}
    for key, value in fields.items():
        if key not in readers:
            raise Invalid(f".{key}: unknown field; a newer Harrow may have stored it")
        name, reader = readers[key]
        try:
            if value is not None:
                values[name] = reader.validate_python(value)
        except ValidationError as error:
            raise Invalid("." + describe_errors({**it, "loc": (key, *it["loc"])} for it in error.errors())) from None
    if missing := required - values.keys():
        raise Invalid(f".{min(missing)}: it is missing")
    return _made(model, values)


def _made(model: type[M], values: dict[str, Any]) -> M:
    """Copying a blank one takes a fifth of the time that `model_construct` does."""
    blank, fresh = _blank(model)
    made: M = blank.model_copy(update=values)
    made.__dict__.update((name, make()) for name, make in fresh if name not in values)
    return made


@cache
def _blank(model: type[M]) -> tuple[M, list[tuple[str, Any]]]:
    """Return one with no field set, and the factories of the defaults that two must not share."""
    fields = model.model_fields.items()
    return model.model_construct(), [(name, it.default_factory) for name, it in fields if it.default_factory]


@cache
def _readers(model: type[BaseModel]) -> tuple[dict[str, tuple[str, TypeAdapter[Any]]], set[str]]:
    """Return each field's name and reader by its stored key, and the names of the fields that are required."""
    fields = model.model_fields.items()
    readers = {field.alias or name: (name, TypeAdapter(_bare(field.annotation))) for name, field in fields}
    return readers, {name for name, field in fields if field.is_required()}


def _bare(kind: Any) -> Any:
    """Return a type without its constraints and validators."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _bare(parts[0])
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_bare, parts))
    if origin in (list, dict):
        return origin[tuple(map(_bare, parts))]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return Annotated[Any, PlainValidator(partial(restore, kind))]
    return datetime if kind is AwareDatetime else kind


def revise(known: resources.Resource | None, manifest: dict[str, Any]) -> resources.Resource:
    """Parse a resource's next version. Of a job's spec only the fields that differ from `known` are validated.

    So a large job is quick to edit, and one from a laxer release can still be paused.
    """
    if not isinstance(known, resources.Job) or not isinstance(spec := manifest.get("spec"), dict):
        return resources.parse_resource(manifest)
    before = known.spec.as_written()
    same = {key for key, value in spec.items() if key in before and before[key] == value}
    work = {key: plain for key, plain in _PLAIN_WORK.items() if key in same and before[key]}
    parsed = resources.Job.parse(manifest | {"spec": {key: it for key, it in spec.items() if key not in same} | work})
    kept = (name for name, field in JobSpec.model_fields.items() if field.alias in same)
    parsed.spec = parsed.spec.model_copy(update={name: getattr(known.spec, name) for name in kept})
    return parsed
