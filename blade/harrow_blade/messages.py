"""What a blade and the engine say to each other.

A blade opens one WebSocket at `SOCKET_PATH`, with a bearer token. Each binary frame is a msgpack array of every
message that has gathered. The blade starts with `Hello`. Blades outlive an engine upgrade, so within one `PROTOCOL`
fields are only added, and both sides ignore messages and fields that they do not know.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

import msgpack

PROTOCOL = 1
SOCKET_PATH = "/api/v1/blades/socket"
MAX_FRAME_BYTES = 16 * 2**20
MAX_STRUCTURE_BYTES = 2 * 2**20  # of a blade's frame, besides its text and data; a byte of it can unpack to sixty
ACKNOWLEDGE_OUTPUT_EVERY = 64 * 2**10
EXPANSION_FAILED = 20003  # Tractor's code, whichever side finds the fault

_PAYLOADS = b"\xc4\xc5\xc6\xd9\xda\xdb"  # the first bytes of msgpack's bin and longer str types

Key = tuple[str, int, int]  # the job's UID, the tid, and the attempt


class Metrics(TypedDict, total=False):
    """For service expressions such as `@.mem > 8`."""

    mem: float  # free, in GB
    disk: float  # free, in GB
    ncpus: float
    cpu: float  # load over cores


class Hello(TypedDict):
    type: Literal["hello"]
    protocol: int
    name: str
    instance: str  # random for each process: tells a reconnect from a restart
    slots: int
    provides: Sequence[str]
    pools: Sequence[str]
    excluded_pools: Sequence[str]
    millicores: int
    memory: int
    gpus: int
    bucket: NotRequired[tuple[str, str]]  # the pool and size for which a driver started this blade
    metrics: Metrics
    draining: bool
    attempts: Sequence[tuple[Key, int]]  # every attempt with no `Acknowledge` yet, running or not, and its slots


class Heartbeat(TypedDict):
    type: Literal["heartbeat"]
    metrics: Metrics


class Output(TypedDict):
    """Kept until `Logged` or `Acknowledge` covers it, and sent again after a reconnect."""

    type: Literal["output"]
    key: Key
    offset: int
    data: bytes


class Progress(TypedDict):
    type: Literal["progress"]
    key: Key
    percent: int


class Expansion(TypedDict):
    """A script of tasks to add. Sent before the attempt's `Result`, and again after a reconnect."""

    type: Literal["expansion"]
    key: Key
    number: int  # from 0 within the attempt
    siblings: bool  # TR_EXPAND_CHUNK, as opposed to -expand
    script: bytes


Cause = Literal["launch", "timeout", "silence", "memory", "stopped", "output", "pattern"]


class Result(TypedDict):
    """Sent after all output, once no process of the attempt is left, and after each reconnect until acknowledged."""

    type: Literal["result"]
    key: Key
    code: int  # -N for signal N
    seconds: float
    cpu_seconds: float
    peak_memory: int
    output_size: int
    cause: NotRequired[Cause]  # set when the exit code is not the whole story
    message: NotRequired[str]  # the cause in words


class Draining(TypedDict):
    """The blade will finish what it has and exit. It still runs a `Run` that crossed this message."""

    type: Literal["draining"]


class Welcome(TypedDict):
    type: Literal["welcome"]
    heartbeat_seconds: float


class Refusal(TypedDict):
    """The engine closes the socket next."""

    type: Literal["refusal"]
    message: str
    final: bool  # trying again cannot help


class TractorLaunch(TypedDict, total=False):
    """Its presence turns on Tractor's conventions: substitutions, TR_ variables, directives and built-ins."""

    cid: int
    projects: Sequence[str]
    spool_host: str
    spool_address: str
    spool_uuid: str
    env_keys: Sequence[str]  # those that the job and the command name
    env_key_rules: Sequence[tuple[Sequence[str], dict[str, str]]]  # the pool's: key patterns, and variables
    dirmaps: Sequence[tuple[str, str]]  # those of the pool's zone
    stdin: str
    expand: str  # "1" for standard output, or a file name
    resumes: int
    retried: bool
    exit_status_terminates: bool  # end a process that lingers after TR_EXIT_STATUS


class Run(TypedDict):
    type: Literal["run"]
    key: Key
    jid: int
    owner: str
    argv: Sequence[str]
    env: dict[str, str]
    slots: int
    cwd: NotRequired[str]
    gpus: NotRequired[int]
    max_seconds: NotRequired[float]
    max_silence_seconds: NotRequired[float]
    max_output: NotRequired[int]  # in bytes; past it the start and the end are kept
    outputs: NotRequired[Sequence[str]]  # files that exit code 0 must leave written and not empty; relative to `cwd`
    fail_on: NotRequired[Sequence[str]]  # RE2 patterns; a line of output that matches turns exit code 0 into a failure
    tractor: NotRequired[TractorLaunch]


class Stop(TypedDict):
    """End the attempt and everything it started. A `Result` follows as usual."""

    type: Literal["stop"]
    key: Key


class Logged(TypedDict):
    """Sent after each `ACKNOWLEDGE_OUTPUT_EVERY` bytes or so of one attempt."""

    type: Literal["logged"]
    key: Key
    size: int


class Acknowledge(TypedDict):
    """The result is durable, or was refused. Either way the blade forgets the attempt."""

    type: Literal["acknowledge"]
    key: Key


class Dismiss(TypedDict):
    """Nothing more will be assigned, so the blade may exit once it holds no attempt.

    It answers `Draining`, and is also how a driver ends an idle blade.
    """

    type: Literal["dismiss"]


FromBlade = Hello | Heartbeat | Output | Progress | Expansion | Result | Draining
ToBlade = Welcome | Refusal | Run | Stop | Logged | Acknowledge | Dismiss


def pack(messages: Sequence[FromBlade | ToBlade]) -> bytes:
    frame: bytes = msgpack.packb(messages)
    return frame


def frames(messages: Sequence[ToBlade]) -> list[bytes]:
    """One, unless their commands are so long that it takes several."""
    if len(frame := pack(messages)) <= MAX_FRAME_BYTES // 2 or len(messages) == 1:
        return [frame] if messages else []
    return frames(messages[: len(messages) // 2]) + frames(messages[len(messages) // 2 :])


def unpack_reports(frame: bytes) -> Any:
    """For the engine. Unless a frame is too short to matter, it is measured before anything is built from it."""
    if len(frame) > 2048:
        reader = msgpack.Unpacker(read_size=len(frame), max_buffer_size=len(frame))
        reader.feed(frame)
        try:
            if len(frame) > MAX_STRUCTURE_BYTES:
                _measure(reader, frame)
            else:
                reader.skip()  # unpacking sets aside room for whatever length an array claims
        except msgpack.OutOfData:
            raise ValueError("the frame ends early") from None
    return unpack(frame)


def _measure(reader: Any, frame: bytes) -> None:
    payload = 0
    for _ in range(reader.read_array_header()):
        if not (fields := reader.read_map_header()):
            raise ValueError("a message needs a type")
        for _ in range(2 * fields):
            start = reader.tell()
            reader.skip()
            payload += reader.tell() - start - 2 if frame[start] in _PAYLOADS else 0
            if reader.tell() - payload > MAX_STRUCTURE_BYTES:
                raise ValueError(f"a frame may have {MAX_STRUCTURE_BYTES} bytes besides its text and data")


def unpack(frame: bytes) -> Any:
    """Arrays come back as tuples, so that a `Key` can be hashed."""
    return msgpack.unpackb(frame, use_list=False)
