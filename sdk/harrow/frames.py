"""Frame lists, and their division into chunks. Both are held as ranges, so a million frames cost no more than ten."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

from harrow.errors import Invalid

MAX_FRAME = 2**31 - 1
MAX_OVERLAPPING_FRAMES = 1_000_000  # ranges that overlap are compared frame by frame

_NUMBER = r"[0-9]{1,12}"
_ITEM = re.compile(
    rf"(-?{_NUMBER})(?:(?:-|\s+-\s+|\s*:\s*)(-?{_NUMBER})(?:\s*(?:x|:|by|step|every)\s*(-?{_NUMBER}))?)?(?:[\s,]+|$)",
    re.IGNORECASE,
)


@lru_cache(maxsize=8)  # no more, since a short list can make half a million ranges
def parse_frames(text: str) -> tuple[range, ...]:
    """The frames of a list such as `1-100x5, 7`, in the order written, each frame once."""
    runs = written_runs(text)
    return tuple(_joined(_without_repeats(runs) if _overlap(runs) else runs))


def overlapping_frames(text: str) -> int:
    """How many frames `parse_frames` would compare one by one."""
    runs = written_runs(text)
    return sum(map(len, runs)) if _overlap(runs) else 0


def written_runs(text: str) -> list[range]:
    """With any repeats still in them."""
    text = text.strip()
    if not text:
        raise Invalid("the frame list is empty")
    runs, position = [], 0
    while position < len(text):
        item = _ITEM.match(text, position)
        if not item:
            raise Invalid(
                f"cannot read {text[position : position + 20]!r} in the frame list; "
                "write frames as 7, 1-100 or 1-100x5, split by commas or spaces"
            )
        runs.append(_run(item))
        position = item.end()
    return runs


def _run(item: re.Match[str]) -> range:
    first, last, step = int(item[1]), int(item[2] or item[1]), int(item[3] or 1)
    if max(abs(first), abs(last)) > MAX_FRAME:
        raise Invalid(f"{item[0].strip(', ')!r} is past the largest frame number, {MAX_FRAME}")
    if step == 0 or (step < 0 and first < last):
        raise Invalid(f"the step of {item[0].strip(', ')!r} never reaches its last frame")
    return range(first, last + 1, abs(step)) if first <= last else range(first, last - 1, -abs(step))


def _ascending(run: range) -> range:
    return run if run.step > 0 else run[::-1]


def _overlap(runs: Iterable[range]) -> bool:
    ordered = sorted(map(_ascending, runs), key=lambda run: run[0])
    return any(low[-1] >= high[0] for low, high in pairwise(ordered))


def _without_repeats(runs: list[range]) -> Iterator[range]:
    if sum(map(len, runs)) > MAX_OVERLAPPING_FRAMES:
        raise Invalid(f"a frame list whose ranges overlap may name at most {MAX_OVERLAPPING_FRAMES:,} frames")
    seen: set[int] = set()
    for run in runs:
        start = 0
        for repeat in [*sorted(map(run.index, seen.intersection(run))), len(run)]:
            if start < repeat:
                yield run[start:repeat]
            start = repeat + 1
        seen.update(run)


def _joined(runs: Iterable[range]) -> list[range]:
    """Make `1,2,3` the same as `1-3`, so that it can be one chunk."""
    joined: list[range] = []
    for run in runs:
        if len(run) == 1:
            run = range(run[0], run[0] + 1)
        if joined and joined[-1].step == run.step == 1 and joined[-1].stop == run.start:
            run = range(joined.pop().start, run.stop)
        joined.append(run)
    return joined


class Chunks:
    """A frame list cut into tasks. A chunk never crosses from one range to the next, and always ascends."""

    def __init__(self, frames: str, size: int = 1) -> None:
        self.runs = parse_frames(frames)
        self.size = size
        self._starts = list(accumulate((-(-len(run) // size) for run in self.runs), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> range:
        number = bisect_right(self._starts, index) - 1
        offset = (index - self._starts[number]) * self.size
        return _ascending(self.runs[number][offset : offset + self.size])

    def covers(self, other: "Chunks") -> bool:
        """Whether it certainly has every frame that `other` has."""
        ours = self.runs[0]
        return self.runs == other.runs or (
            abs(ours.step) == 1 and all(run[0] in ours and run[-1] in ours for run in other.runs)
        )

    def holding(self, low: int, high: int) -> Iterator[range]:
        """The indexes of the chunks that hold a frame from `low` to `high`."""
        pieces = self._pieces
        for place in range(bisect_left(pieces, low, key=lambda piece: piece[0][-1]), len(pieces)):
            frames, number = pieces[place]
            if frames[0] > high:
                return
            if held := frames[bisect_left(frames, low) : bisect_right(frames, high)]:
                run, start = self.runs[number], self._starts[number]
                one, other = run.index(held[0]) // self.size, run.index(held[-1]) // self.size
                yield range(start + min(one, other), start + max(one, other) + 1)

    @cached_property
    def _pieces(self) -> list[tuple[range, int]]:
        """Disjoint ranges in ascending order, each with the number of its run."""
        if _overlap(self.runs):
            pieces = [(range(frame, frame + 1), number) for number, run in enumerate(self.runs) for frame in run]
        else:
            pieces = [(_ascending(run), number) for number, run in enumerate(self.runs)]
        return sorted(pieces, key=lambda piece: piece[0][0])


def describe_frames(frames: range) -> str:
    if len(frames) == 1:
        return str(frames[0])
    return f"{frames[0]}-{frames[-1]}" + (f"x{frames.step}" if frames.step != 1 else "")
