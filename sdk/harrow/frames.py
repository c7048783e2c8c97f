"""Frame lists, and their division into chunks. Both are held as ranges, so a million frames cost no more than ten.

A long list is read on a thread, so no step here is one long call into C, which would stop every other thread.
"""

import hashlib
import heapq
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from harrow.caching import TextCache
from harrow.errors import Invalid

MAX_FRAME = 2**31 - 1
MAX_OVERLAPPING_FRAMES = 1_000_000  # ranges that overlap are compared frame by frame

_CACHE_BYTES = 32 * 2**20
_SORTED_AT_ONCE = 2**16
_RUN_NUMBERS = 2**31  # a frame times this, plus a run's number, sorts by frame and fits in 64 bits
_NUMBER = r"[0-9]{1,12}"
_ITEM = re.compile(
    rf"(-?{_NUMBER})(?:(?:-|\s++-\s++|\s*+:\s*+)(-?{_NUMBER})(?:\s*+(?:x|:|by|step|every)\s*+(-?{_NUMBER}))?)?"
    r"(?:[\s,]+|$)",
    re.IGNORECASE,
)


class Runs:
    """Ranges of frames in the order given, packed into an array. `1,2,3` becomes `1-3`, so that it can be one chunk."""

    def __init__(self, runs: Iterable[range]) -> None:
        self._packed = packed = array("q")  # each run's start, stop and step
        self.total = 0  # frames, with any repeats
        self.has_strides = False
        ascends = True
        lowest, highest = MAX_FRAME + 1, -MAX_FRAME - 1
        for run in runs:
            first, last, step = run.start, run[-1], run.step
            self.total += len(run)
            if first == last:
                step = 1
            elif abs(step) > 1:
                self.has_strides = True
            if step == 1 and packed and packed[-2] == first and packed[-1] == 1:
                packed[-2] = last + 1
            else:
                packed.fromlist([first, last + step, step])
            low, high = (first, last) if step > 0 else (last, first)
            if low <= highest:
                ascends = False
            if low < lowest:
                lowest = low
            if high > highest:
                highest = high
        self.lowest, self.highest = lowest, highest
        self._digest = hashlib.blake2b(packed, digest_size=16).digest()  # so that comparing long lists is quick
        keys = (min(run.start, run[-1]) * _RUN_NUMBERS + number for number, run in enumerate(self))
        by_lowest = array("q", keys) if ascends else _sorted(keys)
        self.overlap = not ascends and self._any_overlap(by_lowest)  # a run starts within another, on a frame or not
        self._pieces = None if self.overlap else by_lowest

    def __len__(self) -> int:
        return len(self._packed) // 3

    def __getitem__(self, number: int) -> range:
        packed, place = self._packed, 3 * number
        return range(packed[place], packed[place + 1], packed[place + 2])

    def __iter__(self) -> Iterator[range]:
        values = iter(self._packed)
        for start, stop, step in zip(values, values, values, strict=True):
            yield range(start, stop, step)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Runs) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"<Runs {','.join(map(describe_frames, islice(self, 10)))}{',...' * (len(self) > 10)}>"

    def covers(self, other: "Runs") -> bool:
        """Whether it certainly has every frame that `other` has."""
        ours = self[0]
        return self == other or (abs(ours.step) == 1 and other.lowest in ours and other.highest in ours)

    def count_chunks(self, size: int) -> int:
        return self.total if size == 1 else sum(-(-len(run) // size) for run in self)

    def pieces(self) -> "array[int]":
        """Where each run starts, with its number, in ascending order. If runs overlap, each frame is listed."""
        if self._pieces is None:  # not a cached_property, which in Python 3.11 has one lock for all instances
            keys = (frame * _RUN_NUMBERS + number for number, run in enumerate(self) for frame in run)
            self._pieces = _sorted(keys)
        return self._pieces

    def _any_overlap(self, by_lowest: Iterable[int]) -> bool:
        highest = self.lowest - 1
        for key in by_lowest:
            if key // _RUN_NUMBERS <= highest:
                return True
            highest = _ascending(self[key % _RUN_NUMBERS])[-1]
        return False


def _sorted(values: Iterator[int]) -> "array[int]":
    blocks = []
    while block := sorted(islice(values, _SORTED_AT_ONCE)):
        blocks.append(array("q", block))
    return blocks[0] if len(blocks) == 1 else array("q", heapq.merge(*blocks))


def _ascending(run: range) -> range:
    return run if run.step > 0 else run[::-1]


def _read(text: str) -> Runs:
    runs = Runs(_items(text.strip()))
    if runs.total > MAX_OVERLAPPING_FRAMES and runs.overlap:
        raise Invalid(f"a frame list whose ranges overlap may name at most {MAX_OVERLAPPING_FRAMES:,} frames")
    return runs


def _items(text: str) -> Iterator[range]:
    if not text:
        raise Invalid("the frame list is empty")
    position = 0
    while position < len(text):
        item = _ITEM.match(text, position)
        if not item:
            raise Invalid(
                f"cannot read {text[position : position + 20]!r} in the frame list; "
                "write frames as 7, 1-100 or 1-100x5, split by commas or spaces"
            )
        if item.lastindex == 1 and abs(frame := int(item[1])) <= MAX_FRAME:
            yield range(frame, frame + 1)
        else:
            yield _run(item)
        position = item.end()


def _run(item: re.Match[str]) -> range:
    first, last, step = int(item[1]), int(item[2] or item[1]), int(item[3] or 1)
    if max(abs(first), abs(last)) > MAX_FRAME:
        raise Invalid(f"{item[0].strip(', ')[:80]!r} is past the largest frame number, {MAX_FRAME}")
    if step == 0 or (step < 0 and first < last):
        raise Invalid(f"the step of {item[0].strip(', ')[:80]!r} never reaches its last frame")
    return range(first, last + 1, abs(step)) if first <= last else range(first, last - 1, -abs(step))


def _without_repeats(runs: Runs) -> Iterator[range]:
    seen: set[int] = set()
    for run in runs:
        start = 0
        for place, frame in enumerate(run):
            if frame not in seen:
                seen.add(frame)
                continue
            if start < place:
                yield run[start:place]
            start = place + 1
        if start < len(run):
            yield run[start:]


def _size_of(runs: Runs) -> int:
    """The bytes that it takes once its pieces have been listed too."""
    return 500 + 32 * len(runs) + (8 * runs.total if runs.overlap else 0)


_written = TextCache(_read, _size_of, _CACHE_BYTES)
_distinct = TextCache(lambda text: Runs(_without_repeats(_written(text))), _size_of, _CACHE_BYTES)


def written_runs(text: str) -> Runs:
    """The frames of a list, with any repeats still in them."""
    return _written(text)


def parse_frames(text: str) -> Runs:
    """The frames of a list such as `1-100x5, 7`, in the order written, each frame once."""
    runs = _written(text)
    return _distinct(text) if runs.overlap else runs


def overlapping_frames(text: str) -> int:
    """How many frames `parse_frames` would compare one by one."""
    runs = _written(text)
    return runs.total if runs.overlap else 0


class Chunks:
    """A frame list cut into tasks. A chunk never crosses from one range to the next, and always ascends.

    Making one does all the work that grows with the list, so that every later call is quick.
    """

    def __init__(self, frames: str, size: int = 1) -> None:
        self.runs = parse_frames(frames)
        self.size = size
        self._starts = array("q", accumulate((-(-len(run) // size) for run in self.runs), initial=0))
        self._pieces = self.runs.pieces()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> range:
        number = bisect_right(self._starts, index) - 1
        offset = (index - self._starts[number]) * self.size
        return _ascending(self.runs[number][offset : offset + self.size])

    def covers(self, other: "Chunks") -> bool:
        """Whether it certainly has every frame that `other` has."""
        return self.runs.covers(other.runs)

    def holding(self, low: int, high: int) -> Iterator[range]:
        """The indexes of the chunks that hold a frame from `low` to `high`."""
        pieces, single_frames = self._pieces, self.runs.overlap
        # The piece before may reach as far as `low`.
        for place in range(max(0, bisect_left(pieces, low * _RUN_NUMBERS) - 1), len(pieces)):
            lowest, number = divmod(pieces[place], _RUN_NUMBERS)
            if lowest > high:
                return
            run = self.runs[number]
            frames = range(lowest, lowest + 1) if single_frames else _ascending(run)
            if held := frames[bisect_left(frames, low) : bisect_right(frames, high)]:
                start = self._starts[number]
                one, other = run.index(held[0]) // self.size, run.index(held[-1]) // self.size
                yield range(start + min(one, other), start + max(one, other) + 1)


def describe_frames(frames: range) -> str:
    if len(frames) == 1:
        return str(frames[0])
    return f"{frames[0]}-{frames[-1]}" + (f"x{frames.step}" if frames.step != 1 else "")
