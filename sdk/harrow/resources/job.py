"""The Job resource."""

from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from harrow.errors import Invalid
from harrow.frames import MAX_OVERLAPPING_FRAMES, Chunks, Runs, overlapping_frames, parse_frames, written_runs
from harrow.patterns import check_pattern
from harrow.placeholders import filled_size, placeholders_in
from harrow.resources.common import (
    Count,
    Model,
    Name,
    Priority,
    Resource,
    Resources,
    Seconds,
    ServiceText,
    Slots,
    Status,
    Text,
    Time,
    checked_by,
)
from harrow.service import Services

MAX_TASKS = 5_000_000
MAX_STEPS = 10_000
MAX_CHUNK = 10_000  # keeps $(FRAMES) within what the kernel allows one argument
MAX_LAUNCH_BYTES = 4 * 2**20  # one task's command, variables and outputs, with its frames filled in
MAX_PATTERNS = 128  # different ones, in one job
MAX_UNMATCHED_FRAMES = 250_000  # that wait frame by frame for a step with other frames; each is looked up by itself
MAX_AFTER_JOBS = 10_000
MAX_WINDOW = 10_000  # each task that ends has so many others checked

Phase = Literal["Pending", "Running", "Paused", "Succeeded", "Failed"]


def check_owner(owner: str) -> None:
    """An owner names a folder of logs."""
    if (
        owner in ("", ".", "..")
        or "/" in owner
        or "\\" in owner
        or not owner.isprintable()
        or len(owner.encode()) > 128
    ):
        raise Invalid(f"{owner[:40]!r} cannot be an owner: use up to 128 bytes of printable text without slashes")


def _check_variable(name: str) -> None:
    if not name or "=" in name:
        raise Invalid(f"{name!r} cannot name an environment variable")


Owner = Annotated[Text, checked_by(check_owner)]
Environment = dict[Annotated[Text, checked_by(_check_variable)], Text]


class FrameWindow(Model):
    before: Count = Field(0, description="Also wait for this many earlier frames.")
    after: Count = Field(0, description="Also wait for this many later frames.")


class Need(Model):
    step: Text = Field(description="The name of the step to wait for.")
    frames: FrameWindow | None = Field(
        None, description="Wait frame by frame; {} means the same frame. Without it, wait for the whole step."
    )


class Execution(Model):
    """What a command needs, and what to do when it fails. Edits apply to later attempts."""

    env: Environment = Field(default_factory=dict, description="Environment variables, added to the job's.")
    slots: Slots = Field(1, description="Slots that each task takes on one blade.")
    service: ServiceText = Field("", description='What a blade must provide, such as "linux && !gpu".')
    limits: list[Text] = Field(default_factory=list, description="Limits that each task counts against.")
    resources: Resources | None = Field(
        None, description="What each task takes from its blade. It selects the smallest of the pool's sizes that fits."
    )
    retries: Count | None = Field(
        None, description="Automatic retries after a failure that retryCodes does not list. The farm's default is 0."
    )
    retry_codes: list[int] = Field(
        default_factory=list,
        description="Exit codes that are worth a retry. A death by SIGINT, SIGTERM or SIGKILL (-2, -15, -9) "
        "is retried only if it is listed here.",
    )
    retry_code_retries: Count | None = Field(
        None, description="Automatic retries after one of retryCodes. The farm's default is 1."
    )
    fatal_codes: list[int] = Field(default_factory=list, description="Exit codes that are never retried.")
    no_licence_codes: list[int] = Field(
        default_factory=list,
        description="Exit codes that mean no licence was free. The task waits and runs again, and spends no retry.",
    )
    min_run_seconds: Seconds = Field(0, description="A success that is quicker than this counts as a failure.")
    max_run_seconds: Seconds = Field(0, description="Stop and fail an attempt that runs longer. 0 means no limit.")
    max_silence_seconds: Seconds = Field(
        0, description="Stop and fail an attempt that prints nothing for this long. 0 means no limit."
    )


class Step(Execution):
    name: Text = Field(min_length=1, max_length=253, description="Unique within the job.")
    command: list[Text] = Field(
        min_length=1,
        description="The program and its arguments, run without a shell. $(FRAME), $(FRAME_START), $(FRAME_END), "
        "$(FRAME_STEP) and $(FRAMES) are replaced, and $(FRAME:4) pads.",
    )
    frames: Annotated[Text, checked_by(written_runs)] | None = Field(
        None, description='Frames, such as "7", 1-100 or "1-100x5, 200". Without frames the step is one task.'
    )
    chunk: int = Field(1, ge=1, le=MAX_CHUNK, description="The most frames in one task.")
    needs: list[Need] = Field(default_factory=list, description="Steps that must be done first.")
    scouts: Literal["untilDone", "untilApproved"] | None = Field(
        None,
        description="Run the first, middle and last tasks first, and hold the rest until those are done, or until "
        "someone approves them.",
    )
    outputs: list[Text] = Field(
        default_factory=list,
        max_length=256,
        description="Files that each frame must write, such as out/f$(FRAME:4).exr. A task that exits 0 but leaves "
        "one missing, empty or untouched fails.",
    )
    fail_on: list[Annotated[str, Field(min_length=1, max_length=4096)]] = Field(
        default_factory=list,
        max_length=64,
        description="Regular expressions. A task fails if a line of its output matches one, whatever its exit code.",
    )
    expected_seconds: Seconds | None = Field(
        None, description="A task's likely run time, for forecasts, until some have run."
    )

    def chunks(self) -> Chunks | None:
        return None if self.frames is None else Chunks(self.frames, self.chunk)

    @model_validator(mode="after")
    def _placeholders_fit_the_frames(self) -> Self:
        for field, texts in ("command", self.command), ("env", list(self.env.values())), ("outputs", self.outputs):
            used = placeholders_in(texts)
            if used and self.frames is None:
                raise Invalid(f".{field}: $({min(used)}) is used, but the step has no frames")
            if "FRAME" in used and self.chunk > 1 and field != "outputs":
                raise Invalid(
                    f".{field}: $(FRAME) would skip frames when chunk is {self.chunk}; "
                    "use $(FRAME_START) and $(FRAME_END)"
                )
        runs = written_runs(self.frames) if self.frames else None
        strides = runs and self.chunk > 1 and runs.has_strides
        words = " ".join([*self.command, *self.env.values()])
        if strides and "$(FRAME_END" in words and "FRAME_STEP" not in words and "FRAMES" not in words:
            raise Invalid(
                ".command: from $(FRAME_START) to $(FRAME_END) would cover frames that the list steps over; "
                "pass $(FRAME_STEP) too, or use chunk: 1"
            )
        most = min(self.chunk, runs.total) if runs else 1
        size = filled_size(words, most) + most * sum(filled_size(output, most) for output in self.outputs)
        if size > MAX_LAUNCH_BYTES:
            raise Invalid(
                f".chunk: one task's command, variables and outputs would take over {MAX_LAUNCH_BYTES // 2**20} MiB"
            )
        return self


class Spooled(Model):
    """A job that came as a Tractor script."""

    graph: str = Field(description="Names the task graph in Harrow's store; it can be far larger than an object.")
    attributes: dict[str, Text] = Field(
        default_factory=dict, description="Tractor's job options that have no field of their own, such as projects."
    )
    notes: list[Text] = Field(default_factory=list, description="What the script asks for that has no effect.")


class JobSpec(Model):
    owner: Owner | None = Field(None, description="Whose job it is. The submitter by default. It cannot be changed.")
    title: Text = Field("", max_length=4096, description="A label for people. The job's name by default.")
    comment: Text = Field("", description="Free text.")
    priority: Priority = Field(0, description="Higher runs first, among the jobs of one queue.")
    tier: Name = Field("default", description="The Tier. Tiers rank above everything else.")
    pool: Name = Field("default", description="The Pool whose blades serve the job first.")
    pool_exclusive: bool = Field(False, description="Run only on blades that are assigned to the pool.")
    branch: Text = Field("/", max_length=4096, description="The branch path asked for; status says where it landed.")
    paused: bool = Field(False, description="Start nothing new. Running tasks go on.")
    max_active: Count | None = Field(None, description="The most tasks that may run at once.")
    after: Time | None = Field(None, description="Start nothing before this time.")
    after_jobs: list[Text] = Field(
        default_factory=list,
        max_length=MAX_AFTER_JOBS,
        description="Jobs, by name or by jid in quotes, that must succeed first.",
    )
    service: ServiceText = Field("", description="What a blade must provide, besides what each step asks.")
    limits: list[Text] = Field(default_factory=list, description="Limits that every task counts against.")
    working_dir: Text | None = Field(None, description="The folder in which commands run.")
    env: Environment = Field(default_factory=dict, description="Environment variables for every command.")
    steps: list[Step] = Field(
        default_factory=list,
        max_length=MAX_STEPS,
        description="The work. Step names, frames, chunk, needs and scouts are fixed once the job is accepted.",
    )
    deadline: Time | None = Field(None, description="It is flagged when the forecast misses this time.")
    halt_after: Count | None = Field(
        None,
        description="Stop, as Failed, when this many tasks in a row end in error the same way. A retry or a skip "
        "revives it. 0 means never; the farm's default is 25.",
    )
    ttl_seconds_after_finished: Count | None = Field(
        None,
        description="Delete the job this long after it has ended. Leave it out under GitOps, which would rerun it.",
    )
    spooled: Spooled | None = Field(None, description="Set by Harrow, in place of steps, for a Tractor script.")

    @model_validator(mode="after")
    def _steps_are_sound(self) -> Self:
        if bool(self.steps) == bool(self.spooled):
            raise Invalid(".steps: a spooled job has no steps" if self.steps else ".steps: a job needs a step")
        for field, texts in ("env", self.env.values()), ("workingDir", [self.working_dir or ""]):
            if self.steps and (used := placeholders_in(texts)):
                raise Invalid(f".{field}: $({min(used)}) is replaced only in a step's command, env and outputs")
        _check_patterns(self.steps)
        _check_services(self.service, self.steps)
        _check_needs(self.steps, _frames_by_name(self.steps))
        return self


class _Frames(NamedTuple):
    runs: Runs
    tasks: int


def _frames_by_name(steps: list[Step]) -> dict[str, _Frames | None]:
    """Refuses a repeated name, and more frames than one job may have."""
    frames: dict[str, _Frames | None] = {}
    tasks = overlapping = 0
    for number, step in enumerate(steps):
        if step.name in frames:
            raise Invalid(f".steps[{number}].name: two steps are named {step.name!r}")
        overlapping += overlapping_frames(step.frames) if step.frames else 0
        if overlapping > MAX_OVERLAPPING_FRAMES:
            raise Invalid(
                f".steps[{number}].frames: in one job, lists whose ranges overlap may name at most "
                f"{MAX_OVERLAPPING_FRAMES:,} frames"
            )
        runs = parse_frames(step.frames) if step.frames else None
        count = runs.count_chunks(step.chunk) if runs else 1
        frames[step.name] = _Frames(runs, count) if runs else None
        tasks += count
        if tasks > MAX_TASKS:
            raise Invalid(f".steps[{number}].frames: that makes {tasks:,} tasks; a job may have {MAX_TASKS:,}")
    return frames


def _check_needs(steps: list[Step], frames: dict[str, _Frames | None]) -> None:
    unmatched = 0
    for number, step in enumerate(steps):
        for place, need in enumerate(step.needs):
            field = f".steps[{number}].needs[{place}]"
            if need.step not in frames:
                raise Invalid(f"{field}.step: there is no step named {need.step!r}")
            if need.frames:
                unmatched += _unmatched_frames(field, need.frames, frames[step.name], frames[need.step])
            if unmatched > MAX_UNMATCHED_FRAMES:
                raise Invalid(
                    f"{field}.frames: in one job, at most {MAX_UNMATCHED_FRAMES:,} frames may wait frame by frame "
                    "for a step with other frames; give both steps the same frames, or wait for the whole step"
                )
    try:
        TopologicalSorter({step.name: dict.fromkeys(need.step for need in step.needs) for step in steps}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        number = list(frames).index(cycle[0])
        raise Invalid(f".steps[{number}].needs: a cycle: {' needs '.join(cycle[:20])}") from None


def _check_services(service: str, steps: list[Step]) -> None:
    field = ".service"
    try:
        services, field = Services(service), ".steps"
        for step in steps:
            services.add(step.service)
    except Invalid as error:
        raise Invalid(f"{field}: {error}") from None


def _check_patterns(steps: list[Step]) -> None:
    seen: set[str] = set()
    for number, step in enumerate(steps):
        for place, pattern in enumerate(step.fail_on):
            if pattern in seen:
                continue
            seen.add(pattern)
            try:
                if len(seen) > MAX_PATTERNS:
                    raise Invalid(f"a job may have {MAX_PATTERNS} different patterns")
                check_pattern(pattern)
            except Invalid as error:
                raise Invalid(f".steps[{number}].failOn[{place}]: {error}") from None


def _unmatched_frames(field: str, window: FrameWindow, waiting: _Frames | None, needed: _Frames | None) -> int:
    if waiting is None or needed is None:
        raise Invalid(f"{field}.frames: waiting frame by frame needs frames on both steps")
    if min(window.before + window.after, waiting.tasks) > MAX_WINDOW:
        raise Invalid(f"{field}.frames: before and after may span {MAX_WINDOW:,} frames; wait for the whole step")
    return 0 if needed.runs.covers(waiting.runs) else waiting.runs.total


class TaskCounts(Model):
    total: int = Field(0, description="All tasks.")
    blocked: int = Field(0, description="Waiting for other tasks, or for a delay to pass.")
    ready: int = Field(0, description="Waiting for a blade.")
    active: int = Field(0, description="Running.")
    done: int = Field(0, description="Succeeded or skipped.")
    error: int = Field(0, description="Failed or killed, with no retry left.")


class JobStatus(Status):
    jid: int | None = Field(None, description="The job's number. It is never reused.")
    phase: Phase | None = Field(None, description="Failed means that nothing more can run and a task is in error.")
    tasks: TaskCounts | None = Field(None, description="How many tasks are in each state.")
    branch: str | None = Field(None, description="The branch in which the job landed.")
    submit_time: str | None = Field(None, description="When the job was accepted.")
    start_time: str | None = Field(None, description="When its first task started.")
    expected_end_time: str | None = Field(
        None, description="When the forecast has it end. It follows only large shifts."
    )
    end_time: str | None = Field(None, description="When it succeeded or failed.")


class Job(Resource):
    """Commands to run, over frames, in an order."""

    kind: Literal["Job"] = "Job"
    spec: JobSpec = Field(description="What to run, and where it stands in the queue.")
    status: JobStatus | None = Field(None, description="How far it has got. Written by Harrow.")
