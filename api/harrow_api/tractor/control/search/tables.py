"""What a table is: fields with a kind, and the names by which a search may call them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import Enum
from typing import Any

from harrow.errors import Invalid
from harrow_api.tractor.control.search.rows import Row

Getter = Callable[[Row], Any]


class Kind(Enum):
    TEXT = "text"
    NUMBER = "a number"
    SECONDS = "a duration, such as 90 or 2h"
    GIGABYTES = "a size, such as 4 (GB) or 500M"
    TIME = "a time, such as -2h, 5pm or 3/15"
    FLAG = "true or false"
    WORDS = "a list of words"
    NUMBERS = "a list of numbers"


@dataclass(frozen=True, eq=False)
class Field:
    table: str
    name: str
    kind: Kind
    get: Getter
    aliases: Sequence[str]
    joined_by: str  # the attribute of a row that it needs

    @property
    def is_list(self) -> bool:
        return self.kind in (Kind.WORDS, Kind.NUMBERS)

    def outer_joined(self) -> "Field":
        """The same field in another table, where it is null for a row that joins nothing."""
        get, joined_by = self.get, self.joined_by
        return replace(self, get=lambda row: None if getattr(row, joined_by) is None else get(row))


def define(table: str, joined_by: str, columns: Mapping[str, tuple[Kind, Getter]]) -> list[Field]:
    """A key is a name and its aliases."""
    return [Field(table, names.split()[0], *column, names.split()[1:], joined_by) for names, column in columns.items()]


class Table:
    def __init__(self, own: list[Field], *joined: list[Field], aliases: Mapping[str, str] | None = None) -> None:
        self.name, self.own, self.aliases = own[0].table, own, aliases or {}
        self.names: dict[str, Field] = {}
        for field in *own, *(field.outer_joined() for fields in joined for field in fields):
            for name in field.name, *field.aliases:
                self.names.setdefault(name, field)
                self.names[f"{field.table}.{name}"] = field

    def field(self, name: str) -> Field:
        if name not in self.names:
            raise Invalid(self.unknown(name))
        return self.names[name]

    def unknown(self, name: str) -> str:
        near = get_close_matches(name[:40], [*self.names, *self.aliases], 1)
        advice = f"; did you mean {near[0]}?" if near else ""
        return f"the {self.name.lower()} table has no field {name[:40]}{advice}"

    def key(self, field: Field) -> str:
        """What a reply calls it."""
        return field.name if field.table == self.name else f"{field.table}.{field.name}"
