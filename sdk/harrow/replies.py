"""The shapes of the API's replies. They are plain dicts, so that a client need not load the resource models."""

from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict  # pydantic cannot describe the standard one before Python 3.12

T = TypeVar("T")

Manifest = dict[str, Any]  # a resource with its status; see harrow.resources
TaskState = Literal["blocked", "ready", "active", "error", "done", "skipped", "detached"]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: int | None  # pass it as `after` for the next page


class Attempt(TypedDict):
    number: int
    cid: int
    blade: str
    host: str
    slots: int
    started: float  # seconds since the epoch
    ended: float | None
    outcome: Literal["running", "succeeded", "failed", "lost", "stopped", "deferred"]
    reason: str
    exitCode: int | None
    cpuSeconds: float | None
    peakMemory: int | None  # bytes


class Task(TypedDict):
    tid: int
    title: str
    state: TaskState
    attempts: int
    reason: str
    progress: int
    step: str | None
    parent: int  # in a Tractor script's tree; 0 is the job
    last: Attempt | None
    log: str  # a path on this server


class TaskDetails(Task):
    commands: list[list[str]]
    needs: list[tuple[int, int]]  # ranges of tids, ends included
    history: list[Attempt]


class Obstacle(TypedDict):
    reason: str
    message: str
    remedy: str


class Why(TypedDict):
    jid: int
    phase: str
    obstacles: list[Obstacle]


class Event(TypedDict):
    time: float
    who: str
    action: str
    detail: str


class Acted(TypedDict):
    tasks: int  # how many the action applied to
    job: Manifest


class RunningTask(TypedDict):
    jid: int
    tid: int
    owner: str
    started: float
    progress: int


class Blade(TypedDict):
    name: str
    host: str
    address: str
    state: Literal["idle", "busy", "draining", "closed", "benched", "sick", "lost"]
    pool: str  # the pool that started it, if any did
    size: str
    slots: int
    freeSlots: int
    millicores: int
    memory: int
    gpus: int
    provides: list[str]
    pools: list[str]
    excludedPools: list[str]
    poolsChanged: bool  # by a wrangler
    closed: bool
    heldFor: int | None  # the jid of a large task for which it is being left to empty
    joined: float
    heard: float
    tasks: list[RunningTask]


class Host(TypedDict):
    name: str
    blades: int
    closed: bool
    benchedUntil: float | None


class Token(TypedDict):
    name: str
    user: str
    role: str
    created: float
    token: NotRequired[str]  # only in the reply that creates it


class Identity(TypedDict):
    name: str
    role: str
