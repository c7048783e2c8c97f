"""Tasks that are listed one by one, as a Tractor script lists them, rather than derived from a step."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import chain, pairwise
from typing import Any, Final, Literal, Self, TypeVar, overload

import msgpack
from pydantic import Field

from harrow.resources.job import Execution
from harrow_engine.graph.groups import Groups

T = TypeVar("T")

NO_COMMAND = -1  # the kind of a node without commands
MANY_NEEDS = 1000  # a node with more is slow to decode, and so is kept decoded
DECODED_NODES = 256  # the most that one fragment keeps at hand
DECODED_OPTIONS = 2**14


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


# Plain tuples, which are stored as they are.
Command = tuple[int, tuple[str, ...], int]  # cid, argv, index into the fragment's options
Node = tuple[
    str,  # title
    int,  # the parent's tid, for display; 0 is the job
    Sequence[int],  # the tids that must be done first
    tuple[Command, ...],  # run in order; may be empty
    dict[str, Any] | None,  # attributes that the engine only carries
]
# Places in a Node.
TITLE: Final = 0
PARENT: Final = 1
NEEDS: Final = 2
COMMANDS: Final = 3


_REQUIRING = "service", "slots", "resources", "limits", "optionalLimits"  # the options that blades are chosen by


class _Packed(Sequence[T]):
    """Values that lie one after another in msgpack, and are decoded when asked for. Threads may share it."""

    def __init__(
        self, packed: bytes, offsets: "array[int]", make: Callable[[Any], T], most_decoded: int, kept: dict[int, T]
    ) -> None:
        self._packed, self._offsets, self._make, self._most_decoded = packed, offsets, make, most_decoded
        self._kept = kept  # decoded for good, by place
        self._decoded: dict[int, T] = {}  # lately

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if (value := self._decoded.get(index)) is None:
            place = range(len(self))[index]
            if (value := self._kept.get(place)) is None:
                piece = self._packed[self._offsets[place] : self._offsets[place + 1]]
                value = self._make(msgpack.unpackb(piece, use_list=False))
            if len(self._decoded) >= self._most_decoded:
                self._decoded = {}
            self._decoded[index] = value
        return value


class _Source:
    """Bytes that are read through Python, so that other threads get a turn even within a node of millions of needs."""

    def __init__(self, packed: bytes) -> None:
        self._file = BytesIO(packed)

    def read(self, size: int) -> bytes:
        return self._file.read(size)


class Fragment:
    """A whole script, or tasks that a running command added. Its tids go on from the job's highest.

    It stays packed as it is stored, with an index of arrays. Millions of tuples would stop the event loop for seconds
    whenever they were copied, collected or freed. Making one does all the work that grows with its size.

    Commands of one *kind* ask the same of a blade, and all or none follow a mark, however else their options differ.
    """

    nodes: Sequence[Node]
    options: Sequence[NodeOptions]
    closing: tuple[Command, ...]  # the job's own commands, run as task 0 when nothing else can run
    kinds: list[NodeOptions]  # the options of one command of each kind
    last_cid: int
    dependants: Groups  # by tid: the places of the nodes that need it
    topmost: "array[int]"  # the places of the nodes whose parent is outside the fragment
    # By a node's place:
    parents: "array[int]"
    need_counts: "array[int]"
    first_kinds: "array[int]"  # of its first command

    def __init__(self, nodes: Sequence[Node], options: Sequence[NodeOptions], closing: tuple[Command, ...] = ()):
        packer, packed = msgpack.Packer(), BytesIO()

        def write(values: Sequence[Any]) -> "array[int]":
            packed.write(packer.pack_array_header(len(values)))
            offsets = array("Q", [packed.tell()])
            for value in values:
                packed.write(packer.pack(value))
                offsets.append(packed.tell())
            return offsets

        written = [each.as_written() for each in options]
        packed.write(packer.pack_array_header(3))
        node_offsets, option_offsets = write(nodes), write(written)
        packed.write(packer.pack(closing))
        wide = self._index_nodes(nodes)
        firsts = self._index_options(written)
        self._finish(packed.getvalue(), node_offsets, option_offsets, closing, wide, {it: options[it] for it in firsts})

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        reader = msgpack.Unpacker(_Source(packed), read_size=2**16, max_buffer_size=0, use_list=False)

        def read(offsets: "array[int]") -> Iterator[Any]:
            count = reader.read_array_header()
            offsets.append(reader.tell())
            for _ in range(count):
                yield reader.unpack()
                offsets.append(reader.tell())

        if reader.read_array_header() != 3:
            raise ValueError("it is not a packed script")
        self, node_offsets, option_offsets = cls.__new__(cls), array("Q"), array("Q")
        wide = self._index_nodes(read(node_offsets))
        firsts = self._index_options(read(option_offsets))
        options = _Packed(packed, option_offsets, NodeOptions.parse, 0, {})
        self._finish(packed, node_offsets, option_offsets, reader.unpack(), wide, {it: options[it] for it in firsts})
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fragment) and msgpack.unpackb(self._packed) == msgpack.unpackb(other._packed)

    def pack(self) -> bytes:
        return self._packed

    def largest_part(self) -> int:
        """Return about the most bytes that a node without its needs, any options, or the closing commands take."""
        nodes, options = self._offsets
        sizes = (
            stop - start - 5 * needs for (start, stop), needs in zip(pairwise(nodes), self.need_counts, strict=True)
        )
        return max(chain(sizes, (stop - start for start, stop in pairwise(options)), [len(self._packed) - options[-1]]))

    def _index_nodes(self, nodes: Iterable[Node]) -> dict[int, Node]:
        """Returns those with many needs, by place. `first_kinds` is left with the places of options."""
        parents, counts, firsts, last_cid = array("I"), array("I"), array("i"), 0
        needed, needing, wide = array("I"), array("I"), dict[int, Node]()
        for place, (title, parent, needs, commands, attributes) in enumerate(nodes):
            parents.append(parent)
            counts.append(len(needs))
            if commands:
                firsts.append(commands[0][2])
                if commands[-1][0] > last_cid:
                    last_cid = commands[-1][0]
            else:
                firsts.append(NO_COMMAND)
            if needs:
                for need in needs:
                    needed.append(need)
                    needing.append(place)
                if len(needs) > MANY_NEEDS:
                    wide[place] = title, parent, needed[-len(needs) :], commands, attributes
        self.parents, self.need_counts, self.first_kinds, self.last_cid = parents, counts, firsts, last_cid
        self.dependants, outside = Groups(needed, needing), min(parents, default=0)
        self.topmost = array("I", (place for place, parent in enumerate(parents) if parent == outside))
        return wide

    def _index_options(self, written: Iterable[dict[str, Any]]) -> list[int]:
        """Returns the place of the first options of each kind."""
        known: dict[str, int] = {}
        kinds, firsts = array("i"), list[int]()
        for place, fields in enumerate(written):
            kinds.append(
                known.setdefault(repr([*map(fields.get, _REQUIRING), bool(fields.get("follows"))]), len(known))
            )
            if len(known) > len(firsts):
                firsts.append(place)
        if len(known) < len(kinds):
            kinds.append(NO_COMMAND)  # which is also its place, from the end
            self.first_kinds = array("i", (kinds[place] for place in self.first_kinds))
        return firsts

    def _finish(
        self,
        packed: bytes,
        node_offsets: "array[int]",
        option_offsets: "array[int]",
        closing: tuple[Command, ...],
        wide: dict[int, Node],
        kinds: dict[int, NodeOptions],
    ) -> None:
        self._packed, self.closing, self.kinds = packed, closing, list(kinds.values())
        self._offsets = node_offsets, option_offsets
        self.last_cid = max([self.last_cid, *(command[0] for command in closing)])
        self.nodes = _Packed[Any](packed, node_offsets, tuple, DECODED_NODES, wide)
        self.options = _Packed(packed, option_offsets, NodeOptions.parse, DECODED_OPTIONS, kinds)
