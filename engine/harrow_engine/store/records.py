"""The types of what is stored as JSON, and reading it back.

A record may gain a field that has a default, and a reader passes over fields that it does not know, so the release
before can still open it. Any other change raises VERSION, and comes with a migration.
"""

import json
from functools import cache
from typing import Any, NotRequired, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from harrow.errors import Invalid
from harrow.resources.common import describe_errors
from harrow_engine.farm.actions import Action
from harrow_engine.farm.faults import PARKED, TO_HALT, UNFINISHED
from harrow_engine.identity import Role
from harrow_engine.policy import POLICY_KINDS

VERSION = 1  # of a document, and of a job's row together with its tasks' and its script

T = TypeVar("T")


class _Blade(TypedDict):
    name: str
    host: str
    capacity: tuple[int, int, int, int]
    provides: tuple[str, ...]
    pools: tuple[str, ...]
    excluded_pools: tuple[str, ...]
    pool: str
    size: str
    address: str
    credential: str
    instance: str


class _BladeSettings(TypedDict, total=False):
    closed: bool
    reserved_for: str
    pools: list[str]
    excluded_pools: list[str]


class _Host(TypedDict):
    closed: bool
    benched_until: float


class _Tasker(TypedDict):
    name: str
    launcher: str
    pool: str
    size: str
    requested: float
    flags: list[str]
    log_folder: str
    digest: str
    job: str
    joined: bool
    leaving: bool


class _Token(TypedDict):
    user: str
    role: Role
    created: float
    digest: str


class _Session(TypedDict):
    user: str
    proof: str
    basis: str
    began: float
    used: float


class _Action(TypedDict):
    action: Action
    who: str
    tasks: str  # a byte for each, compressed, in base 64


class _Result(TypedDict):
    attempt: int
    code: int | None
    cause: str
    message: str
    seconds: NotRequired[float | None]
    cpu_seconds: NotRequired[float | None]
    peak_memory: NotRequired[int | None]
    output_size: NotRequired[int | None]


DOCUMENTS: dict[str, Any] = {
    **dict.fromkeys(POLICY_KINDS, dict[str, Any]),  # manifests, by name
    "counter": int,
    "branch created": float,
    "blade": _Blade,
    "blade settings": _BladeSettings,
    "host": _Host,
    "tasker": _Tasker,
    "container ends": int,
    "warning": int,
    "hooks": list[str],
    "token": _Token,
    "tractor session": _Session,
    "saved filters": dict[str, dict[str, Any]],
    "usage": list[list[int]],
    UNFINISHED: _Action,
    PARKED: _Result,
    TO_HALT: bool,
}


def check_version(version: int) -> None:
    if version > VERSION:
        raise Invalid(f"a newer Harrow stored it, in version {version} of its format; this one reads {VERSION}")


def read(kind: type[T], text: str) -> T:
    """Raises Invalid, naming the field, if it is not of that type."""
    try:
        record: T = _reader(kind).validate_python(json.loads(text))  # type: ignore[arg-type]
    except ValidationError as error:
        raise Invalid(f"its record is damaged: {describe_errors(error.errors())}") from None
    except ValueError as error:
        raise Invalid(f"its record is not JSON: {error}") from None
    return record


@cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
