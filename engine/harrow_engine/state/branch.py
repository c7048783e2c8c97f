"""The branch tree. Between a branch and its jobs stand its queues."""

from collections import deque
from collections.abc import Iterator

from harrow.resources.branch import BranchSpec
from harrow_engine.state.contender import Contender
from harrow_engine.state.ranking import Ranking


class Branch(Contender):
    __slots__ = ("children", "hosts", "jobs", "queues", "ranking", "recent_starts", "serial", "spec")
    parent: "Branch | None"

    def __init__(self, spec: BranchSpec, parent: "Branch | None", serial: int) -> None:
        super().__init__(parent)
        self.spec = spec
        self.serial = serial
        self.children: dict[str, Branch] = {}  # by path
        self.queues: dict[str, Queue] = {}  # by owner; "" with solveJobs
        self.ranking = Ranking()  # of both
        self.jobs = 0
        self.hosts: dict[str, int] = {}  # running tasks
        self.recent_starts: deque[float] = deque()  # kept only under maxTasksPerSecond

    @property
    def path(self) -> str:
        return self.spec.path

    def lineage(self) -> Iterator["Branch"]:
        """Itself, and its ancestors up to the root."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


class Queue(Contender):
    __slots__ = ("owner", "ranking", "serial")
    parent: Branch

    def __init__(self, branch: Branch, owner: str, serial: int) -> None:
        super().__init__(branch)
        self.owner = owner
        self.ranking = Ranking()  # of its jobs
        self.serial = serial


def paths_down_to(path: str) -> list[str]:
    """`/a/b` gives `/a` and `/a/b`."""
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[:depth]) for depth in range(2, len(parts) + 1)]
