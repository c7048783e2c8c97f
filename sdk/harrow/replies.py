"""The shapes of the API's replies. They are plain dicts, so that a client need not load the resource models."""

from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict  # pydantic cannot describe the standard one before Python 3.12

T = TypeVar("T")

Manifest = dict[str, Any]  # a resource with its status; see harrow.resources
TaskState = Literal["blocked", "ready", "active", "error", "done", "skipped", "detached"]
BladeState = Literal["idle", "busy", "draining", "closed", "benched", "sick", "lost"]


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


class Image(TypedDict):
    tid: int
    path: str  # as the step lists it
    thumbnail: str  # a path on this server; it changes when the task runs again


class TaskDetails(Task):
    images: list[Image]  # the first few, once it is done, if the server has previewFolders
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


class DeletedJob(TypedDict):
    jid: int
    title: str
    owner: str
    deleted: float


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
    state: BladeState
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


class JobRow(TypedDict):
    """A job in one line, at the same cost whatever the size of its spec."""

    jid: int
    name: str
    title: str
    owner: str
    phase: str
    paused: bool
    priority: float
    tier: str
    pool: str
    branch: str
    tasks: dict[str, int]  # as in the Job's status
    waiting: str  # the most telling obstacle, if any
    submitted: float
    started: float | None
    ended: float | None
    expectedEnd: float | None
    deadline: float | None
    lateBecause: str  # empty unless the forecast misses the deadline


class Board(Page[JobRow]):
    total: int  # on all pages
    phases: dict[str, int]  # how many jobs each phase would give, with the other filters as they are


class Outcome(TypedDict):
    """Of a bulk action, for one job."""

    job: str
    tasks: int | None  # how many it applied to, for an action on tasks
    error: str  # empty if it worked


class SavedFilter(TypedDict):
    name: str
    query: dict[str, Any]  # parameters for /jobs or /board


class Section(TypedDict):
    """A step, or a script's tasks, as cells of `span` tasks each."""

    name: str
    first: int  # tids, ends included
    last: int
    span: int
    cells: str  # a digit for each: the index in TaskState of the state among its tasks that matters most
    labels: list[str] | None  # the first frame in each cell, or else the first tid


class Step(TypedDict):
    name: str
    frames: str | None
    first: int
    last: int
    tasks: dict[str, int]  # by state
    needs: list[tuple[str, bool]]  # a step, and whether frame by frame


class Overview(TypedDict):
    job: JobRow
    spooled: bool
    pictured: bool  # whether /images may list any
    conditions: list[dict[str, Any]]  # as in the Job's status
    obstacles: list[Obstacle]
    steps: list[Step]
    stepsOmitted: int
    grid: list[Section]


class TreeNode(TypedDict):
    tid: int
    title: str
    state: TaskState
    children: int


class Cost(TypedDict):
    """Of the successful attempts of neighbouring tasks."""

    first: int
    last: int
    title: str  # of the first
    seconds: float  # the mean
    mostSeconds: float
    peakMemory: int | None


class Cause(TypedDict):
    reason: str
    line: str  # the most telling line in the first task's log
    tids: list[int]
    titles: list[str]  # of the first few
    hosts: dict[str, int]


class Errors(TypedDict):
    causes: list[Cause]  # commonest first
    unexamined: int  # failed tasks beyond those


class Load(TypedDict):
    blades: int
    slots: int
    busySlots: int
    runningTasks: int
    readyTasks: int


class Sample(Load):
    time: float


class Summary(Sample):
    troubles: list[str]
    refreshSeconds: float  # when to ask again; it grows with the number of those who watch


class Holder(TypedDict):
    limit: str
    jid: int
    title: str
    owner: str
    tasks: int
    hosts: list[str]


class LaunchTrouble(TypedDict):
    pool: str
    size: str
    reason: str
    message: str
    failures: int  # in a row
    retryAt: float


class JobForecast(TypedDict):
    """Times are seconds since the epoch, and None where `note` says why there is none."""

    jid: int | None  # None for a job that only a what-if adds
    name: str
    owner: str
    remainingSeconds: float | None
    start: float | None
    earliest: float | None
    finish: float | None
    latest: float | None
    deadline: float | None
    lateBecause: str  # the limit that binds; empty unless the deadline is missed
    note: str
    finishWithoutChange: float | None  # in a what-if
    gainSeconds: float | None  # how much sooner the change makes it; negative if it loses


class Forecast(TypedDict):
    time: float
    total: int
    jobs: list[JobForecast]
