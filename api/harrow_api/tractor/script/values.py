"""Reads an operator's options as text, numbers, flags, lists and times. An empty value means unset."""

import contextlib
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from harrow.errors import Invalid
from harrow.service import check_service
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.statements import Notes, Options

TRUTHS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("", "0", "false", "no", "off"), False)
_TIME = re.compile(r"(?:(\d\d?)\s+(\d\d?)\s+)?(\d\d?):(\d\d)")


class Values:
    """Remembers what was asked for, so that the rest can be reported."""

    def __init__(self, operator: str, options: Options, halve_backslashes: bool) -> None:
        self.operator = operator
        self._unread = dict(options)
        self._halve_backslashes = halve_backslashes

    def take(self, option: str) -> Any:
        return self._unread.pop(option, "")

    def text(self, option: str) -> str:
        value = self.take(option)
        return value if isinstance(value, str) else " ".join(map(str, value))

    def word(self, option: str) -> str:
        return self.text(option).strip()

    def resource(self, option: str) -> str:
        if (text := self.word(option)) and not resource_name(text):
            raise Invalid(f"{option} needs a name with a Latin letter or a digit in it, not {text[:40]!r}")
        return resource_name(text)

    def number(self, option: str) -> float:
        text = self.word(option) or "0"
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(text)):
                return number
        raise Invalid(f"{option} needs a number, not {text[:40]!r}")

    def count(self, option: str) -> int:
        """Generators write -1 as well as 0 for "unset"."""
        if (number := self.number(option)) >= 2**31:
            raise Invalid(f"{option} cannot be as large as {number:g}")
        return max(0, int(number))

    def flag(self, option: str) -> bool:
        text = self.word(option)
        if text.lower() not in TRUTHS:
            raise Invalid(f"{option} needs 0 or 1, not {text[:40]!r}")
        return TRUTHS[text.lower()]

    def split(self, value: str | tuple[Any, ...]) -> list[Any]:
        if isinstance(value, str):
            return tcl.split_list(value, halve_backslashes=self._halve_backslashes)
        return list(value)

    def words(self, option: str) -> list[str]:
        with _naming(option):
            return [word for element in self.split(self.take(option)) if (word := str(element).strip())]

    def names(self, option: str) -> list[str]:
        """A list whose elements hold no spaces or commas, which may therefore separate them too."""
        return " ".join(self.words(option)).replace(",", " ").split()

    def integers(self, option: str) -> list[int]:
        names = self.names(option)
        if wrong := [name for name in names if not re.fullmatch(r"[-+]?[0-9]{1,18}", name)]:
            raise Invalid(f"{option} needs whole numbers, not {wrong[0][:40]!r}")
        return list(map(int, names))

    def environment_keys(self) -> list[str]:
        keys = self.words("-envkey")
        if "setenv" in keys:  # the flat form, in which the rest of the list is one key
            start = keys.index("setenv")
            keys[start:] = [" ".join(keys[start:])]
        return keys

    def service(self) -> str:
        service = re.sub(r"(?<![\w.:-])local:", "", self.word("-service"))
        with _naming("-service"):
            check_service(service)
        return service

    def time(self, option: str) -> datetime | None:
        """`month day hour:minute` in the nearest year, `hour:minute` today, or seconds since 1970."""
        text, now = self.word(option), datetime.now()
        if re.fullmatch(r"[0-9]{0,11}(\.[0-9]+)?", text):
            return datetime.fromtimestamp(float(text)).astimezone() if float(text or 0) else None
        times = []
        if found := _TIME.fullmatch(text):
            month, day, hour, minute = found.groups()
            for year in (now.year - 1, now.year, now.year + 1):
                with contextlib.suppress(ValueError):
                    times.append(datetime(year, int(month or now.month), int(day or now.day), int(hour), int(minute)))
        if not times:
            raise Invalid(f"{option} needs {{month day hour:minute}} or {{hour:minute}}, not {text[:40]!r}")
        return min(times, key=lambda time: abs(time - now)).astimezone()

    def note_unread(self, notes: Notes) -> None:
        for option, value in self._unread.items():
            if type(value) is list and value:  # passing over a body would lose work
                raise Invalid(f"{self.operator} has no option {option}")
            notes.add(f"{self.operator} {option} is not a known option, and is ignored")


@contextlib.contextmanager
def _naming(option: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(f"{option}: {error}") from None


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def resource_name(text: str) -> str:
    """The name that a Tractor tier, tag or profile has as a resource."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")
