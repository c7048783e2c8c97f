"""Reads a configuration file: JSON, with comments and trailing commas."""

import json
import re
from pathlib import Path
from typing import Any

from harrow.errors import Invalid, TooLarge
from harrow_api.tractor.script.statements import decode, describe_place

MAX_BYTES = 16 * 2**20

_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|(?:#|//)[^\n]*+|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+(?:[\]}}]|\Z))")


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise Invalid(f"cannot read {path}: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise TooLarge(f"{path}: a configuration file may have at most {MAX_BYTES // 2**20} MiB")
        if not content.strip():  # as a failed or unfinished save leaves it
            raise Invalid(f"{path}: it is empty; write {{}} if that is meant")
        try:
            self._text = _blanked(_TRAILING_COMMA, _blanked(_COMMENT, decode(content)))
            self.fields = _parse(self._text)
        except Invalid as error:
            raise Invalid(f"{path}: {error}") from None

    def fault(self, key: str, cause: object) -> Invalid:
        place = describe_place(self._text, max(0, self._text.rfind(f'"{key}"')))
        return Invalid(f"{self.path}: {place}: {key}: {cause}")


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """With spaces, so that an error's line and column are still the file's."""
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _parse(text: str) -> dict[str, Any]:
    bare = not text.lstrip().startswith(("{", "["))  # lines copied from the manual, without the outer braces
    try:
        fields = json.loads(f"{{{text}}}" if bare else text, strict=False)
    except json.JSONDecodeError as error:
        found = text[error.pos - bare :].partition("\n")[0][:20]
        raise Invalid(f"{describe_place(text, error.pos - bare)}: {error.msg}, not {found!r}") from None
    except (RecursionError, ValueError):
        raise Invalid("it is nested too deeply, or holds a number that is too long") from None
    if not isinstance(fields, dict):
        raise Invalid("expected settings in braces")
    return fields


def folded(fields: object) -> dict[str, Any]:
    """An object's fields by lower-case name."""
    return {name.strip().lower(): value for name, value in mapping(fields).items()}


def mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Invalid(f"expected names and values in braces, not {json.dumps(value)[:40]}")
    return value


def sequence(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Invalid(f"expected a list in square brackets, not {json.dumps(value)[:40]}")
    return value


def text(value: object) -> str:
    if type(value) not in (str, int, float):
        raise Invalid(f"expected text, not {json.dumps(value)[:40]}")
    return str(value).strip()


def texts(value: object) -> list[str]:
    """One by itself stands for a list of one."""
    return list(filter(None, map(text, value if isinstance(value, list) else [value])))


def number(value: object) -> int | float:
    if not re.fullmatch(r"[-+]?([0-9]{1,15}(\.[0-9]*)?|\.[0-9]+)(e-[0-9]+)?", text(value)):
        raise Invalid(f"expected a number, not {json.dumps(value)[:40]}")
    found = float(text(value))
    return int(found) if found.is_integer() else found
