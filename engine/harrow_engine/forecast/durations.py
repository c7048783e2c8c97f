"""How long tasks will take, learned from those of their step that have finished."""

import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from harrow_engine.state.job import Command, Job

NEIGHBOURS = 5  # on each side
GUESS_SECONDS = 60  # when nothing on the farm has finished yet
# How far off each kind of estimate is taken to be, as a factor. These give the range; it is no confidence interval.
STATED_DOUBT = 1.5
GUESS_DOUBT = 4.0


class Estimate(NamedTuple):
    seconds: float
    doubt: float


class Curve:
    """Seconds for one frame, along the frames of one step."""

    def __init__(self, samples: list[tuple[float, float]]) -> None:
        self.samples = sorted(samples)
        seconds = [sample[1] for sample in samples]
        self.mean = statistics.fmean(seconds)
        variation = statistics.fmean(abs(each - self.mean) for each in seconds) / self.mean if self.mean else 0
        self.doubt = 1.05 + variation / 2 + 0.5 / len(samples)

    def at(self, frame: float) -> float:
        place = bisect_left(self.samples, (frame,))
        sides = self.samples[max(0, place - NEIGHBOURS) : place], self.samples[place : place + NEIGHBOURS]
        near = [_centre(side, frame) for side in sides if side]
        if len(near) == 2:
            (low, low_seconds), (high, high_seconds) = near
            return low_seconds + (high_seconds - low_seconds) * (frame - low) / (high - low)
        # Past the last sample its word fades into the step's mean, over about as many frames as are known.
        known = self.samples[-1][0] - self.samples[0][0] + 1
        trust = known / (known + abs(frame - near[0][0]))
        return trust * near[0][1] + (1 - trust) * self.mean


def _centre(samples: list[tuple[float, float]], frame: float) -> tuple[float, float]:
    """Their mean frame and time, with nearer frames counting more."""
    total = frames = seconds = 0.0
    for at, took in samples:
        weight = (1 + abs(at - frame)) ** -2
        total, frames, seconds = total + weight, frames + weight * at, seconds + weight * took
    return frames / total, seconds / total


def _place(job: Job, tid: int, command: Command) -> tuple[Hashable, float, int]:
    """The kind of work, where in it this task lies, and how many frames it has.

    A script has no steps, so there the kind is the program, and the order of the tasks stands for the frames.
    """
    if (step := job.tasks.step(tid)) is None:
        return (job.jid, *command.argv[:1]), tid, 1
    frames = step.frames(tid) or range(1)
    return (job.jid, step.number), (frames[0] + frames[-1]) / 2, len(frames)


class Durations:
    def __init__(self, finished: Iterable[tuple[Job, int, Command, float]]) -> None:
        """From attempts that succeeded, each with its tid and its seconds."""
        samples: defaultdict[Hashable, list[tuple[float, float]]] = defaultdict(list)
        by_job: defaultdict[int, list[float]] = defaultdict(list)
        for job, tid, command, seconds in finished:
            kind, frame, frames = _place(job, tid, command)
            samples[kind].append((frame, seconds / frames))
            by_job[job.jid].append(seconds)
        self._curves = {kind: Curve(some) for kind, some in samples.items()}
        self._job_means = {jid: statistics.fmean(seconds) for jid, seconds in by_job.items()}
        self._farm_guess = statistics.median(self._job_means.values() or [GUESS_SECONDS])
        self._known: dict[tuple[int, int, int], Estimate] = {}
        self.based = set(self._job_means)  # the jids of which something is known
        self.guessed: dict[int, str] = {}  # by jid: work of which nothing is

    def of(self, job: Job, tid: int, command: Command) -> Estimate:
        key = job.jid, tid, command.cid
        return self._known.get(key) or self._known.setdefault(key, self._estimate(job, tid, command))

    def _estimate(self, job: Job, tid: int, command: Command) -> Estimate:
        kind, frame, frames = _place(job, tid, command)
        if curve := self._curves.get(kind):
            return Estimate(curve.at(frame) * frames, curve.doubt)
        if (stated := getattr(command.options, "expected_seconds", None)) is not None:
            self.based.add(job.jid)
            return Estimate(stated, STATED_DOUBT)
        step = job.tasks.step(tid)
        self.guessed.setdefault(job.jid, f"step {step.name}" if step else f"program {' '.join(command.argv[:1])}")
        return Estimate(self._job_means.get(job.jid, self._farm_guess), GUESS_DOUBT)
