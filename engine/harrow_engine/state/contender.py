"""What branches, queues and jobs have in common: each competes with its siblings for the next slot."""

from typing import TYPE_CHECKING, Any

from harrow_engine.state.ranking import Rank

if TYPE_CHECKING:
    from harrow_engine.scheduler.cohorts import Cohort
    from harrow_engine.state.branch import Branch, Queue


class Contender:
    __slots__ = ("kinds", "parent", "rank", "running_slots", "running_tasks", "served", "waiting")

    def __init__(self, parent: "Branch | Queue | None") -> None:
        self.parent = parent
        self.served = 0  # the number of the last dispatch that went to it
        self.clear()

    def clear(self) -> None:
        """Forget its rank, its usage and its waiting work."""
        self.rank: Rank | None = None  # None while nothing in it may start
        self.running_tasks = 0
        self.running_slots = 0
        # For each cohort, how many of its ranked children have such work. A job has its lane there.
        self.waiting: dict[Cohort, Any] = {}
        self.kinds = 0  # the bits of those cohorts
