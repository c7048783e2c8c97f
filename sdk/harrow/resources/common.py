"""What every kind of resource shares."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from harrow.errors import Invalid
from harrow.patterns import check_pattern
from harrow.quantities import memory_bytes, millicores
from harrow.service import check_service
from harrow.storable import HOLDS_SURROGATE, check_storable, path_text

GROUP = "harrow.farm"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
MAX_REPORTED_ERRORS = 10
_MANY_ERRORS = 1000
_SAMPLE_TIME = "2027-01-05T22:00:00+01:00"


class Model(BaseModel):
    """camelCase in manifests and snake_case in Python. Unknown fields are refused."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, fields: Any) -> Any:
        """As in Kubernetes."""
        if isinstance(fields, dict) and None in fields.values():
            return {name: value for name, value in fields.items() if value is not None}
        return fields

    @field_validator("*")
    @classmethod
    def _can_be_stored(cls, value: Any) -> Any:
        """Whatever the field's type. A model within it has checked its own fields."""
        check_storable(value)
        return value

    @classmethod
    def parse(cls, fields: Any) -> Self:
        """Validate, with a message that names each faulty field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise Invalid(describe_errors(_errors_in(error))) from None

    def as_written(self) -> dict[str, Any]:
        """JSON data that holds only the fields that were given."""
        return self.model_dump(mode="json", exclude_unset=True)


def _errors_in(error: ValidationError) -> Iterator[Mapping[str, Any]]:
    """Yield its errors. Listing very many would take a kilobyte each, and stop other threads meanwhile."""
    if error.error_count() < _MANY_ERRORS:
        yield from error.errors()
        return
    text, end = error.json(include_url=False, include_context=False, include_input=False), 0
    for _ in range(error.error_count()):
        found, end = json.JSONDecoder().raw_decode(text, end + 1)  # past the bracket or the comma
        yield found


def describe_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    lines = []
    for error in islice(errors, MAX_REPORTED_ERRORS):
        place = path_text(error["loc"]).lstrip(".")
        cause = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            cause = "unknown field"
        elif error["type"] == "string_unicode":
            cause = HOLDS_SURROGATE
        elif error["type"] == "list_type" and isinstance(error.get("input"), dict):
            cause = missing_dash(error["input"])
        elif error["type"] == "timezone_aware":
            cause = f"it needs a time zone, as in {_SAMPLE_TIME}"
        elif error["type"] == "string_pattern_mismatch" and error.get("ctx", {}).get("pattern") == NAME_PATTERN:
            cause = f"{error['input']!r} is not a valid name: use lower-case letters, digits, '-' and '.'"
        # A check on a whole object starts its message with the path of the field at fault.
        has_path = cause.startswith((".", "["))
        lines.append(f"{place}{cause}".lstrip(".") if has_path else f"{place}: {cause}".lstrip(": "))
    return "; ".join(lines)


def missing_dash(mapping: Mapping[Any, Any]) -> str:
    """Say what is wrong with a mapping that stands where a list belongs."""
    first = repr(str(next(iter(mapping), "name"))[:40])[1:-1]
    return f"it must be a list, not a mapping; start each item with a dash, as in `- {first}: ...`"


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386: objects merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


def _whole_number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _spelled_out(value: Any) -> Any:
    """pydantic would read 20270105 as seconds since 1970."""
    check_storable(value)  # since it is about to be shown
    if not isinstance(value, datetime) and not re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", str(value)):
        raise Invalid(f"cannot read {value!r} as a time; write it as {_SAMPLE_TIME}")
    return value


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Text = Annotated[str, BeforeValidator(_whole_number_as_text), checked_by(check_storable)]
Time = Annotated[AwareDatetime, BeforeValidator(_spelled_out)]
Name = Annotated[str, Field(pattern=NAME_PATTERN, max_length=253)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
Slots = Annotated[int, Field(ge=1, le=65536)]
Seconds = Annotated[float, Field(ge=0, le=10**9)]
Priority = Annotated[float, Field(ge=-(10**9), le=10**9)]
Pattern = Annotated[str, Field(max_length=4096), checked_by(check_pattern)]
ServiceText = Annotated[Text, checked_by(check_service)]
_QUANTITY = Field(json_schema_extra={"x-kubernetes-int-or-string": True})
Cpu = Annotated[str, BeforeValidator(_number_as_text), checked_by(millicores), _QUANTITY]
Memory = Annotated[str, BeforeValidator(_number_as_text), checked_by(memory_bytes), _QUANTITY]


class Resources(Model):
    cpu: Cpu | None = Field(None, description="Cores, such as 4 or 500m.")
    memory: Memory | None = Field(None, description="Memory, such as 512Mi or 16Gi.")
    gpus: Count = Field(0, description="Whole GPUs.")


class Metadata(Model):
    name: Name | None = None
    generate_name: Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9.]*$", max_length=240)] | None = None
    namespace: str | None = None
    labels: dict[Text, Text] = Field(default_factory=dict)
    annotations: dict[Text, Text] = Field(default_factory=dict)
    uid: str | None = None
    generation: int = 0
    # Kubernetes adds these, so they come back when someone applies what `kubectl get` printed.
    creation_timestamp: str | None = None
    resource_version: str | None = None


class Condition(Model):
    type: str = Field(description="What the condition is about.")
    status: Literal["True", "False"] = Field(description="Whether it holds.")
    reason: str = Field(description="The cause, as one word for programs.")
    message: str = Field("", description="The cause, for people.")
    observed_generation: int | None = Field(None, description="The generation of the spec that it describes.")
    last_transition_time: str | None = Field(None, description="When its status last changed.")


class Status(Model):
    observed_generation: int | None = Field(None, description="The generation of the spec that Harrow last read.")
    conditions: list[Condition] = Field(default_factory=list, description="What holds now, and why.")


class Resource(Model):
    api_version: Literal["harrow.farm/v1alpha1"] = "harrow.farm/v1alpha1"
    kind: str
    metadata: Metadata = Field(default_factory=Metadata)
    spec: Model

    @property
    def name(self) -> str:
        return self.metadata.name or ""

    def manifest(self) -> dict[str, Any]:
        """What to apply: the fields that were given, without status."""
        written = self.model_dump(mode="json", exclude_unset=True, include={"metadata", "spec"})
        return {"apiVersion": API_VERSION, "kind": self.kind, "metadata": {}, "spec": {}} | written
