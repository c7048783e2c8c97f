"""Jobs, and the attempts at their tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from harrow import resources
from harrow.placeholders import filled_size, for_each_frame, frame_variables, substitute
from harrow.resources.common import GROUP
from harrow.resources.job import Execution, JobSpec, Phase, Step
from harrow.service import all_of
from harrow_engine.graph.nodes import COMMANDS, NodeOptions
from harrow_engine.graph.tasks import State, Tasks
from harrow_engine.state.blade import Blade
from harrow_engine.state.branch import Queue
from harrow_engine.state.capacity import ANYWHERE, Capacity, Preference, Requirement
from harrow_engine.state.contender import Contender
from harrow_engine.state.limit import limit_name

if TYPE_CHECKING:
    from harrow_engine.farm.failures import Result
    from harrow_engine.scheduler.cohorts import Lane

Key = tuple[str, int, int]  # the job's UID, the tid, and the attempt

LOCK_ANNOTATION = f"{GROUP}/locked-by"
UNKNOWN_OWNER = "nobody"
_QUOTED_BYTES = 2**16
_KNOWN_OPTIONS = 2**15  # whose requirements a job remembers; a script's commands may each have their own
_CLOSING = {"done": ("always", "done", "cleanup"), "error": ("always", "error"), "deleted": ("cleanup",)}


class Command(NamedTuple):
    cid: int
    argv: tuple[str, ...] | list[str]
    options: Execution


@dataclass
class History:
    """What an unfinished task carries from one attempt to the next. Most tasks never have one."""

    command: int = 0  # how many of its commands have succeeded
    retries: int = 0
    losses: int = 0
    resumes: int = 0
    failed_hosts: list[str] = field(default_factory=list)
    excused: int = 0  # how many of those came before a person's retry, which may have followed a repair
    avoid_until: float = 0
    not_before: float = 0
    memory: int = 0  # the request, once raised by an out-of-memory kill
    blade: str = ""  # where it should run next


@dataclass
class Memo:
    """What a job has to remember besides its spec and its tasks."""

    branch: str = ""  # where it landed
    awaited: list[str] = field(default_factory=list)  # those of afterJobs that have not succeeded yet
    closing_for: str = ""  # the ending for which task 0 runs: done, error or deleted
    marks: dict[str, str] = field(default_factory=dict)  # blade names; see NodeOptions
    edits: dict[str, dict[str, Any]] = field(default_factory=dict)  # to listed commands, by cid
    approved: list[str] = field(default_factory=list)  # steps that no longer wait for their scouts
    detaching: list[tuple[int, int]] = field(default_factory=list)  # added tids, from and before, yet to be detached
    halted: str = ""  # why it stopped itself
    paused_at: float = 0
    logs_removed: float = 0  # when
    restored: float = 0  # when it was last brought back from the deleted jobs
    left_cluster: bool = False  # its Job was taken out of Kubernetes, some days after it ended
    store_lost: str = ""  # the phase that Kubernetes showed when the store turned out not to know the job


class Expansion(NamedTuple):
    """Tasks that an attempt added."""

    tid: int
    attempt: int
    part: int
    added: range


class Expectation(NamedTuple):
    """What the job's status shows of the forecast."""

    finish: float | None = None
    late_because: str = ""


@dataclass(eq=False)
class Acting:
    """An action on a job's tasks. A large one is carried out in slices, during which the job starts nothing."""

    action: str
    steps: Iterator[object] = field(default_factory=lambda: iter(()))  # what is left to do
    count: int = 0  # of the tasks that it applies to
    done: bool = False


class Job(Contender):
    parent: Queue | None
    tasks: Tasks  # a job from the archive has none until it is opened: see `loaded`

    def __init__(self, jid: int, resource: resources.Job, submitted: float) -> None:
        super().__init__(None)
        self.jid = jid
        self.submitted = submitted
        self.started: float | None = None
        self.ended: float | None = None
        self.deleted: float | None = None
        self.failed = False
        self.memo = Memo()
        self.counts = [0] * len(State)
        self.histories: dict[int, History] = {}
        self.delayed: set[int] = set()
        self.attempts: dict[int, Attempt] = {}  # those that run, by tid
        self.expansions: list[Expansion] = []
        self.lanes: dict[Requirement, Lane] = {}
        self.streak: tuple[object, int] = None, 0  # how its last tasks failed, and how many in a row
        self.expectation = Expectation()
        self.unreleased: list[range] = []  # tasks that may wait for nothing any more, and are yet to be looked at
        self.chores: list[Iterator[None]] = []  # see transitions.do_chore
        self.doing_chores = False  # at this moment, so one that causes another leaves it for later
        self.acting: Acting | None = None
        self.archived = False  # it has ended, and the store lists it, so it need not stay in memory
        self.fault = ""  # why it is set aside
        self.strikes: list[float] = []  # when it was lately to blame for a fault
        self.parked: dict[int, Attempt] = {}  # those that ended while it was set aside, by tid
        self._edited_options: dict[int, tuple[dict[str, Any], NodeOptions]] = {}
        self.describe(resource)

    def describe(self, resource: resources.Job) -> None:
        self.resource = resource
        self.spec: JobSpec = resource.spec
        self.name = resource.name
        self.uid = resource.metadata.uid or ""
        self.owner = resource.spec.owner or UNKNOWN_OWNER
        self._requirements: dict[int, tuple[Execution, Requirement]] = {}

    @property
    def loaded(self) -> bool:
        return hasattr(self, "tasks")

    @property
    def locked_by(self) -> str:
        return self.resource.metadata.annotations.get(LOCK_ANNOTATION, "")

    @property
    def stopped(self) -> bool:
        """Its ready tasks are not even offered to the scheduler."""
        return self.deleted is not None or bool(self.memo.halted or self.fault)

    @property
    def phase(self) -> Phase:
        if self.ended is not None:
            return "Failed" if self.failed else "Succeeded"
        return "Paused" if self.spec.paused else "Pending" if self.started is None else "Running"

    def block_ready(self) -> None:
        """Make every ready task blocked, and have all tasks looked at again. Its lanes must be gone."""
        self.tasks.block_ready()
        self.unreleased[:] = self.all_tids()

    def all_tids(self) -> list[range]:
        """Last first, since `unreleased` is taken from its end."""
        return [*reversed(self.tasks.stretches()), range(1)]

    def history(self, tid: int) -> History:
        """Change it only while the task is not ready, since a ready task is filed under its requirement."""
        return self.histories.get(tid) or self.histories.setdefault(tid, History())

    def commands(self, tid: int) -> list[Command]:
        if step := self.tasks.step(tid):
            spec = self.spec.steps[step.number]
            return [Command(tid, spec.command, spec)]
        listed = self.tasks.node(tid)[COMMANDS]
        options = self.tasks.options(tid) if listed else []
        return [self._edited(cid, argv, options[index]) for cid, argv, index in listed]

    def _edited(self, cid: int, argv: tuple[str, ...], options: NodeOptions) -> Command:
        if self.memo.edits and (edit := self.memo.edits.get(str(cid))):
            if self._edited_options.get(cid, (None,))[0] is not edit:
                self._edited_options[cid] = edit, NodeOptions.parse(edit["options"])
            return Command(cid, edit["argv"], self._edited_options[cid][1])
        return Command(cid, argv, options)

    def next_command(self, tid: int) -> Command | None:
        commands = self.commands(tid)
        if not tid:
            wanted = _CLOSING.get(self.memo.closing_for, ())
            commands = [command for command in commands if getattr(command.options, "when", "") in wanted]
        done = self.histories[tid].command if tid in self.histories else 0
        return commands[done] if done < len(commands) else None

    def follow_mark(self, tid: int) -> None:
        command = self.next_command(tid)
        if command and (blade := self.memo.marks.get(getattr(command.options, "follows", ""))):
            self.history(tid).blade = self.history(tid).blade or blade

    def requirement(self, tid: int) -> Requirement:
        command = self.next_command(tid)
        assert command
        # The options are kept beside the result, so that their id cannot pass to another object.
        known = self._requirements.get(id(command.options))
        if not known:
            if len(self._requirements) >= _KNOWN_OPTIONS:
                self._requirements.clear()
            known = self._requirements[id(command.options)] = command.options, self.requirement_of(command.options)
        history, capacity = self.histories.get(tid), known[1].capacity
        if history and history.memory > capacity.memory:
            return known[1]._replace(capacity=capacity._replace(memory=history.memory))
        return known[1]

    def preference(self, tid: int) -> Preference:
        if not (history := self.histories.get(tid)):
            return ANYWHERE
        return Preference(tuple(sorted(history.failed_hosts)) if history.avoid_until else (), history.blade)

    def requirement_of(self, options: Execution) -> Requirement:
        limits, optional = {limit_name(tag) for tag in (*self.spec.limits, *options.limits)}, set()
        if isinstance(options, NodeOptions):
            limits, optional = set(), limits | set(map(limit_name, options.optional_limits))
        return Requirement(
            Capacity.of(options.slots, options.resources),
            all_of(self.spec.service, options.service),
            tuple(sorted(limits)),
            tuple(sorted(optional)),
        )

    def outputs(self, tid: int, command: Command) -> list[str]:
        """The files that a task must write: `$(FRAME)` stands for each of its frames in turn."""
        if not (isinstance(command.options, Step) and command.options.outputs and (step := self.tasks.step(tid))):
            return []
        if (frames := step.frames(tid)) is None:
            return command.options.outputs
        each = for_each_frame(command.options.outputs, frames)
        return list(dict.fromkeys(chain.from_iterable(zip(*each, strict=True))))

    def quoted_argv(self, tid: int, command: Command) -> list[str]:
        """The argv for a log. Of a very long one it is only the start, as written, since many tasks may end at once."""
        step, text = self.tasks.step(tid), " ".join(command.argv)
        frames = step.frames(tid) if step else None
        if len(text) > _QUOTED_BYTES or (frames and filled_size(text, len(frames)) > _QUOTED_BYTES):
            return [f"{text[:1000]} ..."]
        variables = frames and frame_variables(frames, chunked=getattr(command.options, "chunk", 1) > 1)
        return [substitute(word, variables) if variables else word for word in command.argv]

    def launch(self, tid: int, command: Command) -> tuple[list[str], dict[str, str]]:
        """The argv and the environment, with the task's frames filled in."""
        step = self.tasks.step(tid)
        if step is None or (frames := step.frames(tid)) is None:
            return list(command.argv), self.spec.env | command.options.env
        variables = frame_variables(frames, chunked=self.spec.steps[step.number].chunk > 1)
        env = {name: substitute(value, variables) for name, value in command.options.env.items()}
        return [substitute(word, variables) for word in command.argv], self.spec.env | env | variables


@dataclass(eq=False, slots=True)
class Attempt:
    job: Job
    tid: int
    number: int
    command: Command
    blade: Blade
    taken: Capacity
    limits: tuple[str, ...]
    started: float
    progress: int = 0
    stored: bool = False  # it has a row, so its blade may have heard of it
    result: "Result | None" = None  # as its blade reported it
    adopted: bool = False  # from the store, so an earlier server may have begun its log
    stopping: State | None = None  # where the task goes once the blade has stopped it
    fault: tuple[int, str] | None = None  # a failure that the blade cannot know of
    ended: float | None = None
    outcome: str = ""
    reason: str = ""
    code: int | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    output_size: int | None = None
    key: Key = field(init=False)

    def __post_init__(self) -> None:
        self.key = self.job.uid, self.tid, self.number
