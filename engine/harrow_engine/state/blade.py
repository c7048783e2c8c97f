"""Blades, and the hosts they run on."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from harrow_engine.state.capacity import Capacity

if TYPE_CHECKING:
    from harrow_engine.scheduler.profiles import Profile
    from harrow_engine.state.job import Attempt, Key


class BladeFacts(NamedTuple):
    """What a blade said of itself, and what its credential proves."""

    name: str
    host: str  # the Kubernetes node for a pod, and the blade's name otherwise
    capacity: Capacity
    provides: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    excluded_pools: tuple[str, ...] = ()
    pool: str = ""  # the pool for which a driver started it
    size: str = ""
    address: str = ""
    credential: str = ""
    instance: str = ""


@dataclass(eq=False, slots=True)
class Host:
    name: str
    blades: dict["Blade", None] = field(default_factory=dict)
    closed: bool = False
    benched_until: float = 0
    strikes: int = 0  # tasks that failed here and then succeeded elsewhere, since its last success
    failed_at: float = 0  # when a task last failed here, by the steady clock; 0 if none is known to have


@dataclass(eq=False, slots=True)
class Blade:
    facts: BladeFacts
    host: Host
    serial: int
    free: Capacity
    joined: float
    heard: float
    own_work_at: float  # when it last ran a task that it was started for
    connected: bool = False
    draining: bool = False  # it was told to stop, and said so
    retiring: bool = False  # the planner is taking it away
    lost: bool = False
    fault: str = ""  # why it is set aside
    # A wrangler's word, kept by name.
    closed: bool = False
    reserved_for: str = ""
    pools: tuple[str, ...] | None = None
    excluded_pools: tuple[str, ...] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    attempts: dict["Key", "Attempt"] = field(default_factory=dict)
    strays: dict["Key", int] = field(default_factory=dict)  # superseded attempts that still take these many slots
    rival: tuple[str, float] = ("", 0)  # another process that wants its name, and since when
    profile: "Profile | None" = None
    listed: "tuple[int, int, Blade] | None" = None  # its entry among its profile's free blades

    @property
    def name(self) -> str:
        return self.facts.name
