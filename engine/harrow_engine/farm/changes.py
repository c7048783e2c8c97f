"""What has changed since the last commit, and what to tell blades once it is durable."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from harrow_engine.graph.nodes import Fragment
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt, Expansion, Job, Key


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


@dataclass(slots=True)
class Changes:
    jobs: dict[Job, None] = field(default_factory=dict)  # whose own row has changed
    tasks: dict[tuple[Job, int], str] = field(default_factory=dict)  # with the latest reason
    attempts: dict[Attempt, None] = field(default_factory=dict)
    expansions: list[tuple[Job, Expansion, int, Fragment]] = field(default_factory=list)  # with the parent's tid
    documents: dict[tuple[str, str], Any] = field(default_factory=dict)  # None removes
    events: list[Event] = field(default_factory=list)
    orders: dict[Blade, list[Order]] = field(default_factory=dict)
    touched: dict[Job, None] = field(default_factory=dict)  # whose status may have changed

    def __bool__(self) -> bool:
        return bool(self.touched or self.documents or self.events or self.orders)
