"""Tasks that are derived from a step. Nothing here is kept per task, so a step's size costs no time or memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harrow.frames import Chunks
from harrow.resources.job import FrameWindow, Need, Step


@dataclass(eq=False, slots=True)
class StepTasks:
    number: int
    name: str
    tids: range
    chunks: Chunks | None
    unmet: int  # its tasks that are not done
    scouts: tuple[int, ...]  # the tids that its other tasks wait for
    needs_approval: bool  # they then wait for a person too
    needs: list[tuple["StepTasks", FrameWindow | None]] = field(default_factory=list)
    dependants: list[tuple["StepTasks", FrameWindow | None]] = field(default_factory=list)
    covered_by: set["StepTasks"] = field(default_factory=set)  # the steps that it needs which have all its frames

    def frames(self, tid: int) -> range | None:
        return None if self.chunks is None else self.chunks[tid - self.tids.start]

    def near(self, frames: range | None, before: int, after: int) -> Iterator[range]:
        """Its tasks that hold one of `frames`, or a frame at most so far before or after one."""
        assert frames is not None and self.chunks is not None
        gapless = frames.step <= before + after + 1
        for low, high in [(frames[0], frames[-1])] if gapless else zip(frames, frames, strict=True):
            for indexes in self.chunks.holding(low - before, high + after):
                yield self.tids[indexes.start : indexes.stop]

    def covers(self, other: "StepTasks") -> bool:
        """Whether it certainly has every frame that `other` has."""
        assert self.chunks is not None and other.chunks is not None
        return self.chunks.covers(other.chunks)


def lay_out(steps: Sequence[Step]) -> list[StepTasks]:
    named: dict[str, StepTasks] = {}
    first = 1
    for number, step in enumerate(steps):
        chunks = step.chunks()
        count = 1 if chunks is None else len(chunks)
        tids = range(first, first + count)
        scouts = (tids[0], tids[(count - 1) // 2], tids[-1]) if step.scouts and count > 3 else ()
        named[step.name] = StepTasks(number, step.name, tids, chunks, count, scouts, step.scouts == "untilApproved")
        first += count
    for step in steps:
        waiting = named[step.name]
        for name, window in _merged(step.needs).items():
            waiting.needs.append((named[name], window))
            named[name].dependants.append((waiting, window))
            if window and named[name].covers(waiting):
                waiting.covered_by.add(named[name])
    return list(named.values())


def _merged(needs: Sequence[Need]) -> dict[str, FrameWindow | None]:
    """Make one need of all those on one step, which waits for everything that any of them does."""
    windows: dict[str, FrameWindow | None] = {}
    for need in needs:
        known, window = windows.setdefault(need.step, need.frames), need.frames
        if known is None or window is None:
            windows[need.step] = None
        elif window.before > known.before or window.after > known.after:
            windows[need.step] = FrameWindow(
                before=max(known.before, window.before), after=max(known.after, window.after)
            )
    return windows
