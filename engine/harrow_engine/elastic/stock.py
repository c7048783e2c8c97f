"""What one round of planning knows: the blades of each bucket, the room on them, and how many more there may be."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from math import inf

from harrow.resources.pool import Blades
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.state.capacity import UNBOUNDED, Capacity


class Spare:
    """Blades with room, grouped by how much, so that thousands alike cost one look."""

    def __init__(self) -> None:
        self._names: defaultdict[Capacity, deque[str]] = defaultdict(deque)

    def add(self, name: str, free: Capacity) -> None:
        if free.slots > 0:
            self._names[free].append(name)

    def room_for(self, need: Capacity) -> int:
        return sum(free.how_many(need) * len(names) for free, names in self._names.items())

    def fill(self, count: int, need: Capacity, used: set[str]) -> int:
        """Returns how many tasks found no room."""
        for free, names in list(self._names.items()):
            each = free.how_many(need)
            while count and each and names:
                name, placed = names.popleft(), min(count, each)
                used.add(name)
                self.add(name, free.less(need, placed))
                count -= placed
        self._names = defaultdict(deque, {free: names for free, names in self._names.items() if names})
        return count


@dataclass(eq=False)
class Stock:
    """One bucket's part."""

    bucket: Bucket
    spec: Blades
    capacity: Capacity
    least: int  # the pool's min, in its smallest size
    max_idle_seconds: float
    max_life_seconds: float
    # What there is.
    kept: dict[str, None] = field(default_factory=dict)
    busy: Spare = field(default_factory=Spare)
    idle: Spare = field(default_factory=Spare)
    coming: Spare = field(default_factory=Spare)
    allowance: int = 0  # how many more may be starting
    # What is wanted.
    ready_tasks: int = 0
    owners: set[str] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)  # taskers whose room was counted on
    new: int = 0
    new_room: Spare = field(default_factory=Spare)  # what those have left
    unserved: int = 0  # blades that there is work for, and no leave to start; counted up to one past the allowance
    priority: float = -inf  # the best tier's, of the tasks that could start
    starving: float = -inf  # the same, of those that have no blade anywhere
    held_back: Obstacle | None = None

    @property
    def short(self) -> int:
        """How many more it would start if other blades made way."""
        return min(self.unserved, self.allowance - self.new)


class Caps:
    """How many blades each pool and the farm may add. Those on their way out still count."""

    def __init__(self, stocks: Collection[Stock], present: Counter[str], most: int | None) -> None:
        self.farm = UNBOUNDED if most is None else most - present.total()
        self.pools: dict[str, int] = {}
        self._reserved: Counter[str] = Counter()  # of the farm's, for pools below their min
        kept = Counter(stock.bucket.pool for stock in stocks for _ in stock.kept)
        for stock in stocks:
            pool = stock.bucket.pool
            self.pools[pool] = stock.spec.max - present[pool]
            lacking = max(0, min(stock.least - kept[pool], self.pools[pool], self.farm))
            self._reserved[pool] += lacking
            self.farm -= lacking

    def left(self, stock: Stock) -> int:
        pool = stock.bucket.pool
        return max(0, min(stock.allowance - stock.new, self.pools[pool], self.farm + self._reserved[pool]))

    def add(self, stock: Stock, count: int) -> None:
        pool = stock.bucket.pool
        reserved = min(count, self._reserved[pool])
        stock.new += count
        self.pools[pool] -= count
        self._reserved[pool] -= reserved
        self.farm -= count - reserved
