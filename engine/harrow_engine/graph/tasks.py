"""One job's tasks: their states, one byte each, and what waits for what.

Tasks 1 to n are derived from steps; any after those are listed nodes. Task 0 stands for the job's own closing commands.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain, groupby

from harrow.frames import describe_frames
from harrow.resources.job import Step
from harrow_engine.graph.groups import runs_in
from harrow_engine.graph.nodes import NEEDS, NO_COMMAND, TITLE, Command, Fragment, Node, NodeOptions
from harrow_engine.graph.steps import StepTasks, lay_out


class State(IntEnum):
    BLOCKED = 0
    READY = 1
    ACTIVE = 2
    ERROR = 3
    # From here on, a task no longer holds up those that need it.
    DONE = 4
    SKIPPED = 5
    DETACHED = 6  # it was added by an attempt that has since been replaced

    @property
    def word(self) -> str:
        return _WORDS[self]


BLOCKED, READY, ACTIVE, ERROR, DONE, SKIPPED, DETACHED = STATES = tuple(State)
_WORDS = [state.name.lower() for state in State]
_RUNS = [re.compile(re.escape(bytes([state])) + b"+") for state in State]
TASKS_AT_ONCE = 2048  # few enough to deal with one by one between two looks at the clock
WIDE_WINDOW = 4  # from here on, finding what else an unmet task holds up is quicker than asking each
MANY_DEPENDANTS = 500_000  # the counts of more take too long to change one by one
_UNMET = re.compile(b"[\x00-\x03]")


def stretches_by(tids: range, keys: Iterable[int]) -> Iterator[tuple[int, range]]:
    """Cut `tids` wherever the key, of which there is one for each, changes."""
    start = tids.start
    for key, equal in groupby(keys):
        stop = start + len(list(equal))
        yield key, range(start, stop)
        start = stop


class Tasks:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = lay_out(steps)
        self._step_starts = [step.tids.start for step in self.steps]
        self.first_node = self.steps[-1].tids.stop if self.steps else 1
        self.states = bytearray(self.first_node)
        self.states[0] = DETACHED
        self.attempts = array("I", [0]) * self.first_node
        self.counts = [self.first_node - 1, 0, 0, 0, 0, 0, 0]  # by state, without task 0
        self.closing: tuple[Command, ...] = ()
        self.last_cid = 0
        self.fragments: list[Fragment] = []
        self._fragment_starts: list[int] = []
        self._added_by: list[int] = []  # for each fragment, the task that waits for its topmost nodes, or 0
        self._added: dict[int, list[int]] = {}  # the numbers of those fragments, by that task
        self._node_unmet = array("I")  # how many of its needs; see `_unmet_needs`
        self._uncounted: dict[int, int] = {}  # for tasks with many dependants: the change that those counts lack

    @property
    def tids(self) -> range:
        return range(1, len(self.states))

    def add(self, fragment: Fragment, parent: int = 0) -> range:
        """Append blocked tasks, whose needs are among themselves. `parent` then waits for the topmost ones."""
        added = range(len(self.states), len(self.states) + len(fragment.nodes))
        self.closing = self.closing or fragment.closing
        self.states += bytes(len(added))
        self.attempts += array("I", [0]) * len(added)
        self.counts[BLOCKED] += len(added)
        self._node_unmet += fragment.need_counts
        self.last_cid = max(self.last_cid, fragment.last_cid)
        if parent:
            self._added.setdefault(parent, []).append(len(self.fragments))
            self._node_unmet[parent - self.first_node] += len(fragment.topmost)
        self._added_by.append(parent)
        self.fragments.append(fragment)
        self._fragment_starts.append(added.start)  # last, since a search may be reading on a thread
        return added

    def step(self, tid: int) -> StepTasks | None:
        return self.steps[bisect_right(self._step_starts, tid) - 1] if 0 < tid < self.first_node else None

    def _locate(self, tid: int) -> tuple[Fragment, int]:
        """Return a node's fragment, and its place there."""
        number = bisect_right(self._fragment_starts, tid) - 1
        return self.fragments[number], tid - self._fragment_starts[number]

    def node(self, tid: int) -> Node:
        if not tid:
            return "closing commands", 0, (), self.closing, None
        fragment, place = self._locate(tid)
        return fragment.nodes[place]

    def options(self, tid: int) -> Sequence[NodeOptions]:
        """The list that a node's commands index."""
        return (self._locate(tid)[0] if tid else self.fragments[0]).options

    def by_kind(self, tids: range) -> Iterator[tuple[NodeOptions | None, range]]:
        """Cut nodes wherever the kind of their first command changes. Those without commands have the kind None."""
        while tids:
            fragment, place = self._locate(tids.start)
            kinds = fragment.first_kinds[place : place + len(tids)]
            for kind, run in stretches_by(tids, kinds):
                yield None if kind == NO_COMMAND else fragment.kinds[kind], run
            tids = tids[len(kinds) :]

    def title(self, tid: int) -> str:
        if (step := self.step(tid)) is None:
            return self.node(tid)[TITLE]
        frames = step.frames(tid)
        return step.name if frames is None else f"{step.name} {describe_frames(frames)}"

    def is_group(self, tid: int) -> bool:
        """Whether it has no commands, and is therefore done exactly when its needs are."""
        if tid < self.first_node:
            return False
        fragment, place = self._locate(tid)
        return fragment.first_kinds[place] == NO_COMMAND

    def runs(self, state: State, tids: range) -> list[range]:
        """The stretches of `tids` that are in `state`."""
        return [range(*run.span()) for run in _RUNS[state].finditer(self.states, tids.start, tids.stop)]

    def each(self, state: State, tids: range) -> Iterator[int]:
        for run in _RUNS[state].finditer(self.states, tids.start, tids.stop):
            yield from range(*run.span())

    def set(self, tid: int, state: State, count: int = 1) -> None:
        """Change a task, or `count` neighbours of one state: of one step, or nodes that stay unmet."""
        old = self.states[tid]
        if count == 1:
            self.states[tid] = state
        else:
            self.states[tid : tid + count] = bytes([state]) * count
        if not tid:
            return
        self.counts[old] -= count
        self.counts[state] += count
        if change := (old >= DONE) - (state >= DONE):
            if step := self.step(tid):
                step.unmet += change * count
                return
            start, places, parent = self._node_dependants(tid)
            unmet, offset = self._node_unmet, start - self.first_node
            if len(places) > MANY_DEPENDANTS:
                self._uncounted[tid] = self._uncounted.get(tid, 0) + change
            else:
                for place in places:
                    unmet[offset + place] += change
            if parent:
                unmet[parent - self.first_node] += change

    def end_all(self, state: State) -> None:
        """Put every task in one state, when all are blocked and none was added. A job without any has task 0."""
        count = len(self.tids)
        self.states[bool(count) :] = bytes([state]) * (count or 1)
        self.counts[BLOCKED], self.counts[state] = 0, count
        if state >= DONE:
            self._node_unmet = array("I", [0]) * len(self._node_unmet)
            for step in self.steps:
                step.unmet = 0

    def _node_dependants(self, tid: int) -> tuple[int, Sequence[int], int]:
        """Return the first tid of a node's fragment, the places there that need it, and any other task that does."""
        number = bisect_right(self._fragment_starts, tid) - 1
        fragment, start = self.fragments[number], self._fragment_starts[number]
        parent = self._added_by[number]
        return start, fragment.dependants[tid], parent if parent and fragment.parents[tid - start] < start else 0

    def _unmet_needs(self, tids: range) -> Sequence[int]:
        """Return how many needs of each of these nodes are not met."""
        unmet = self._node_unmet[tids.start - self.first_node : tids.stop - self.first_node]
        for need, change in self._uncounted.items():
            start, places, _ = self._node_dependants(need)
            for place in places[bisect_left(places, tids.start - start) : bisect_left(places, tids.stop - start)]:
                unmet[start + place - tids.start] += change
        return unmet

    def needs(self, tid: int) -> Iterator[range]:
        if (step := self.step(tid)) is None:
            starts, numbers = self._fragment_starts, self._added.get(tid, ())
            added = (starts[number] + place for number in numbers for place in self.fragments[number].topmost)
            yield from (range(need, need + 1) for need in chain(self.node(tid)[NEEDS], added))
            return
        for upstream, window in step.needs:
            yield from upstream.near(step.frames(tid), window.before, window.after) if window else [upstream.tids]
        yield from (range(scout, scout + 1) for scout in step.scouts if tid not in step.scouts)

    def held_by_scouts(self, step: StepTasks) -> bool:
        return bool(step.scouts) and (step.needs_approval or any(self.states[tid] < DONE for tid in step.scouts))

    def awaiting_approval(self) -> list[StepTasks]:
        scouted = (step for step in self.steps if step.scouts and step.needs_approval and step.unmet)
        return [step for step in scouted if all(self.states[tid] >= DONE for tid in step.scouts)]

    def needs_met(self, tid: int) -> bool:
        if (step := self.step(tid)) is None:
            return not tid or not self._unmet_needs(range(tid, tid + 1))[0]
        if step.scouts and tid not in step.scouts and self.held_by_scouts(step):
            return False
        return self._blocked_until(step, tid) == tid

    def _blocked_until(self, step: StepTasks, tid: int) -> int:
        """Return `tid` if the steps that it needs let it run, or else a later tid before which they let none."""
        for upstream, window in step.needs:
            if not upstream.unmet:
                continue
            if window is None:
                return step.tids.stop
            for tids in upstream.near(step.frames(tid), window.before, window.after):
                if not (first := _UNMET.search(self.states, tids.start, tids.stop)):
                    continue
                if len(tids) < WIDE_WINDOW:
                    return tid + 1
                # Whichever way the frames run, one of the outermost unmet tasks holds up the most that follow.
                last = max(self.states.rfind(state, tids.start, tids.stop) for state in range(DONE))
                held = (step.near(upstream.frames(it), window.after, window.before) for it in (first.start(), last))
                return max((others.stop for each in held for others in each if tid in others), default=tid + 1)
        return tid

    def dependants(self, tid: int, whole_steps: bool = True) -> Iterable[range]:
        """The tasks that need this one; without `whole_steps`, not those that need all of its step."""
        if not tid:
            return ()
        if (step := self.step(tid)) is None:
            start, places, parent = self._node_dependants(tid)
            return chain(runs_in(places, start, TASKS_AT_ONCE), [range(parent, parent + 1)] if parent else ())
        found: list[range] = []
        for downstream, window in step.dependants:
            if window:
                found += downstream.near(step.frames(tid), window.after, window.before)
            elif whole_steps:
                found.append(downstream.tids)
        return found

    def around_dependants(self, tid: int) -> list[range]:
        """Return a few ranges that hold every task that may be free to run, now that this one holds none up."""
        if tid < self.first_node:
            return list(self.dependants(tid, whole_steps=not ((step := self.step(tid)) and step.unmet)))
        start, places, parent = self._node_dependants(tid)
        if len(places) > TASKS_AT_ONCE:
            found = [range(start + places[0], start + places[-1] + 1)]
        else:
            found = list(runs_in(places, start, TASKS_AT_ONCE)) if places else []
        return [*found, range(parent, parent + 1)] if parent else found

    def unblocked(self, tids: range) -> Iterator[range]:
        """Yield, in order, the blocked tasks among `tids` whose needs are met. `tids` are nodes, or of one step.

        An empty range says only how far the search has got, so that the caller can pause it and go on from there.
        """
        step = self.step(tids.start)
        pending = [(upstream, window) for upstream, window in step.needs if upstream.unmet] if step else []
        if step and self.held_by_scouts(step):
            scouts = (tid for tid in step.scouts if tid in tids and self.states[tid] == BLOCKED)
            yield from (range(tid, tid + 1) for tid in scouts if self.needs_met(tid))
        elif not pending:
            yield from self._unblocked_by_runs(tids, of_nodes=not step and bool(tids.start))
        elif step and not any(
            window is None or (upstream.unmet == len(upstream.tids) and upstream in step.covered_by)
            for upstream, window in pending
        ):
            tid = tids.start
            while (tid := self.states.find(BLOCKED, tid, tids.stop)) >= 0:
                until = self._blocked_until(step, tid)
                yield range(until, max(until, tid + 1))
                tid = max(until, tid + 1)

    def _unblocked_by_runs(self, tids: range, of_nodes: bool) -> Iterator[range]:
        for start in range(tids.start, tids.stop, TASKS_AT_ONCE):
            stop = min(start + TASKS_AT_ONCE, tids.stop)
            for run in self.runs(BLOCKED, range(start, stop)):
                if not of_nodes:
                    yield run
                    continue
                unmet = self._unmet_needs(run)
                yield from (piece for waiting, piece in stretches_by(run, map(bool, unmet)) if not waiting)
            yield range(stop, stop)

    def block_ready(self) -> None:
        """Make every ready task blocked, which is how they all begin."""
        self.states[:] = self.states.replace(bytes([READY]), bytes([BLOCKED]))
        self.counts[BLOCKED] += self.counts[READY]
        self.counts[READY] = 0

    def stretches(self) -> list[range]:
        """All tids, cut so that each stretch is one step, or the nodes."""
        return [*(step.tids for step in self.steps), range(self.first_node, len(self.states))]
