"""What branches, queues and jobs have in common: each competes with its siblings for the next slot."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harrow_engine.scheduler.cohorts import Cohort

Rank = tuple[Any, ...]  # sorts best first, is unique among siblings, and ends with the contender itself


class Contender:
    __slots__ = ("parent", "rank", "running_slots", "running_tasks", "served", "waiting")

    def __init__(self, parent: "Contender | None") -> None:
        self.parent = parent
        self.rank: Rank | None = None  # None while nothing in it may start
        self.running_tasks = 0
        self.running_slots = 0
        self.served = 0  # the number of the last dispatch that went to it
        # For each cohort, the ranks of the children that have such work, in order. A job has its lane there.
        self.waiting: dict[Cohort, Any] = {}
