"""What Harrow can store and show again. JSON can spell more than that."""

import math
from collections.abc import Iterable
from typing import Any

from harrow.errors import Invalid

MAX_NESTING = 64  # lists and mappings within one another, in one field
HOLDS_NUL = "text may not hold a NUL character"
HOLDS_SURROGATE = "text may not hold half a surrogate pair, such as \\ud800"
_MOST_STEPS_SHOWN = 10


def check_storable(value: Any) -> None:
    """Refuse NUL, half a surrogate pair, a number that is not finite and deep nesting, anywhere in a value."""
    if fault := _fault_in(value, 0):
        path, cause = fault
        raise Invalid(f"{path_text(path[:_MOST_STEPS_SHOWN])}: {cause}" if path else cause)


def path_text(path: Iterable[Any]) -> str:
    """Spell the way to a value, such as `.steps[0].name`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{str(part)[:100]}" for part in path)


def _fault_in(value: Any, depth: int) -> tuple[list[Any], str] | None:
    if isinstance(value, str):
        return ([], cause) if (cause := _fault_in_text(value)) else None
    if isinstance(value, float):
        return None if math.isfinite(value) else ([], "a number must be finite")
    if not isinstance(value, (dict, list, tuple)):
        return None
    if depth == MAX_NESTING:
        return [], f"a field may have at most {MAX_NESTING} levels of nesting"
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(key, str) and (cause := _fault_in_text(key)):
            return [], f"in the key {key[:40]!r}, {cause}"
        if fault := _fault_in(item, depth + 1):
            return [key, *fault[0]], fault[1]
    return None


def _fault_in_text(text: str) -> str | None:
    if "\0" in text:
        return HOLDS_NUL
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return HOLDS_SURROGATE
    return None
