"""What a word in a search means, which depends on the field that it is compared with."""

import csv
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from harrow.errors import Invalid
from harrow_api.tractor.control.search.tables import Field, Kind
from harrow_api.tractor.script.values import TRUTHS

_AMOUNT = re.compile(r"([-+]?(?:[0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+))([a-z]*)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_GIGABYTES = {unit + end: 1024.0**power for power, unit in enumerate("kmgtp", -2) for end in ("", "b")}
_UNITS: dict[Kind, dict[str, Any]] = {Kind.SECONDS: _SECONDS, Kind.GIGABYTES: {"b": 1024.0**-3, **_GIGABYTES}}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST = datetime(1, 1, 1, tzinfo=UTC).timestamp()
_LAST = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_MARGIN = 3 * 86400  # a zone is up to a day from UTC, and Python looks a day further for a change of the clocks
_DATE = re.compile(
    r"(?:(\d\d?)/(\d\d?)(?:/(\d\d|\d{4}))?(?:[|. ]|$))?(?:(\d\d?)(?=[:ap])(?::(\d\d)(?::(\d\d))?)?([ap]m)?)?", re.ASCII
)


def value_of(text: str, field: Field, now: float) -> Any:
    """For an array field, one of its elements."""
    kind, word = field.kind, text.strip().lower()
    if kind in (Kind.TEXT, Kind.WORDS):
        return text
    value: float | None = None
    if kind is Kind.FLAG:
        value = (TRUTHS | {"t": True, "f": False}).get(word)
    elif amount := _AMOUNT.fullmatch(word):
        number = float(amount[1]) if "." in amount[1] else int(amount[1])
        if not amount[2]:
            value = number
        elif kind is Kind.TIME and amount[2] in _SECONDS:
            value = now + number * _SECONDS[amount[2]]
        elif amount[2] in _UNITS.get(kind, ()):
            value = float(number * _UNITS[kind][amount[2]])
    if value is None and kind is Kind.TIME:
        value = _date(word, datetime.fromtimestamp(now))
    if value is None:
        raise Invalid(f"{field.name} is {kind.value}, and cannot be compared with {text[:40]!r}")
    return value


def _date(text: str, now: datetime) -> float | None:
    times = []
    if text and (found := _DATE.fullmatch(text)):
        month, day, year, hour, minute, second, half = found.groups()
        hours = int(hour) % 12 + 12 * (half == "pm") if half and int(hour) <= 12 else int(hour or 0)
        years = [int(year) + 2000 * (len(year) == 2)] if year else range(now.year - 1, now.year + 2)
        for candidate in years:
            with suppress(ValueError, OverflowError):
                date = candidate, int(month or now.month), int(day or now.day)
                times.append(datetime(*date, hours, int(minute or 0), int(second or 0)).timestamp())
    else:
        with suppress(ValueError, OverflowError):
            times.append(datetime.fromisoformat(text.upper()).timestamp())
    return min(times, key=lambda time: abs(time - now.timestamp()), default=None)


def array_of(text: str, field: Field, now: float) -> list[Any]:
    """From PostgreSQL's spelling, `{a,"b c"}`."""
    if text.startswith("{") and text.endswith("}"):
        with suppress(csv.Error):
            elements = next(csv.reader([text[1:-1]], skipinitialspace=True, escapechar="\\"))
            return [value_of(element, field, now) for element in elements]
    raise Invalid(f'{field.name} is a list: write "x in {field.name}", "{field.name} has [x y]" or \'{{x,y}}\'')


def array_text(elements: list[Any]) -> str:
    def spelled(text: str) -> str:
        return text if re.fullmatch(r'[^\s{},"\\]+', text) else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'

    return "{" + ",".join(spelled(str(element)) for element in elements) + "}"


def time_text(seconds: float) -> str:
    """As PostgreSQL writes it: `2018-07-22 14:17:13.046+02`."""
    if _FIRST + _MARGIN < seconds < _LAST - _MARGIN:
        time = datetime.fromtimestamp(seconds).astimezone()
    else:  # programs send these for "unset" and "never", and local time might leave the years 1 to 9999
        time = _EPOCH + timedelta(seconds=min(max(seconds, _FIRST), _LAST))
    return time.isoformat(" ", "milliseconds").removesuffix(":00")
