"""Tasks that are listed one by one, as a Tractor script lists them, rather than derived from a step."""

from typing import Any, Final, Literal, NamedTuple

import msgpack
from pydantic import Field

from harrow.resources.job import Execution


class NodeOptions(Execution):
    """Everything about a listed command but its argv. Commands with equal options share one object."""

    max_slots: int = 0  # take up to this many, if they are free
    optional_limits: list[str] = Field(default_factory=list)  # counted against only if such a Limit exists
    marks: list[str] = Field(default_factory=list)  # names under which the blade that ran it is remembered
    follows: str = ""  # run on the blade with this mark, if it is still there
    resume_codes: list[int] = Field(default_factory=list)  # exit codes that mean "run me again"
    resume_on_same_blade: bool = False
    # A clean-up also runs when its task is skipped. The other three are for the job's own commands.
    when: Literal["regular", "cleanup", "always", "done", "error"] = "regular"
    attributes: dict[str, Any] = Field(default_factory=dict)  # the engine only carries these


# Plain tuples, since a script may hold millions and they are stored and loaded as they are.
Command = tuple[int, tuple[str, ...], int]  # cid, argv, index into the fragment's options
Node = tuple[
    str,  # title
    int,  # the parent's tid, for display; 0 is the job
    tuple[int, ...],  # the tids that must be done first
    tuple[Command, ...],  # run in order; may be empty
    dict[str, Any] | None,  # attributes that the engine only carries
]
# Places in a Node.
TITLE: Final = 0
PARENT: Final = 1
NEEDS: Final = 2
COMMANDS: Final = 3


class Fragment(NamedTuple):
    """A whole script, or tasks that a running command added. Its tids go on from the job's highest."""

    nodes: list[Node]
    options: list[NodeOptions]
    closing: tuple[Command, ...] = ()  # the job's own commands, run as task 0 when nothing else can run

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb((self.nodes, [options.as_written() for options in self.options], self.closing))
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> "Fragment":
        nodes, options, closing = msgpack.unpackb(packed, use_list=False)
        return cls(list(nodes), [NodeOptions.parse(fields) for fields in options], closing)
