"""What has changed since the last commit, and what to tell blades once it is durable."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt, Expansion, Job, Key

HARROW = "harrow"  # who acted, when nobody asked


def storable(text: str) -> str:
    """Replace what a database would refuse: NUL, and halves of surrogate pairs."""
    return text.encode(errors="replace").decode().replace("\0", " ")


class Order(NamedTuple):
    verb: Literal["run", "stop", "logged", "acknowledge", "dismiss", "hang up"]
    key: Key = ("", 0, 0)
    size: int = 0


class Event(NamedTuple):
    """One line of a job's record. The jid is 0 for something done to the farm."""

    jid: int
    time: float
    who: str
    action: str
    detail: str


DocumentKey = tuple[str, str]  # kind and name


@dataclass(slots=True)
class Changes:
    jobs: dict[Job, None] = field(default_factory=dict)  # whose own row has changed
    archive: dict[Job, None] = field(default_factory=dict)  # that have entered or left it
    tasks: dict[tuple[Job, int], str] = field(default_factory=dict)  # with the latest reason
    attempts: dict[Attempt, None] = field(default_factory=dict)
    expansions: list[tuple[Job, Expansion, int, bytes]] = field(default_factory=list)  # with its parent, packed
    documents: dict[DocumentKey, str | None] = field(default_factory=dict)  # as JSON; None removes
    replaced: dict[DocumentKey, Any] = field(default_factory=dict)  # what each of those was before
    events: list[Event] = field(default_factory=list)
    orders: dict[Blade, list[Order]] = field(default_factory=dict)
    touched: dict[Job, None] = field(default_factory=dict)  # whose status may have changed
    reloaded: list[Job] = field(default_factory=list)  # from the store, after a fault
    authors: set[tuple[Job | DocumentKey, object]] = field(default_factory=set)  # who is told if that is taken back

    def __bool__(self) -> bool:
        return bool(self.touched or self.documents or self.events or self.orders or self.archive)
