"""The one place where a task changes state, and everything that follows from it for other tasks and for the job."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise

from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DONE, ERROR, READY, State, stretches_by
from harrow_engine.state.job import Job
from harrow_engine.timers import Slice


def move(farm: Farm, job: Job, tid: int, state: State, reason: str) -> None:
    """Put a task in a state. Whoever has finished moving tasks calls `review`."""
    was_met = job.tasks.states[tid] >= DONE
    _set(farm, job, tid, state)
    farm.changes.tasks[job, tid] = reason
    if state >= DONE:
        job.histories.pop(tid, None)
        if not was_met:
            step = job.tasks.step(tid)
            release(farm, job, job.tasks.dependants(tid, whole_steps=not (step and step.unmet)) + _scouted(job, tid))
    elif was_met:
        _block_dependants(farm, job, tid)


def settle(farm: Farm, job: Job, tid: int, reason: str) -> None:
    """Move a task that is not running to wherever its needs, its delay and its remaining commands put it."""
    history = job.histories.get(tid)
    if not job.tasks.needs_met(tid):
        move(farm, job, tid, BLOCKED, reason)
    elif job.next_command(tid) is None:
        move(farm, job, tid, DONE, reason)
    elif history and history.not_before > farm.steady():
        move(farm, job, tid, BLOCKED, reason)
        _delay(farm, job, tid)
    else:
        move(farm, job, tid, READY, reason)


def _set(farm: Farm, job: Job, tid: int, state: State, count: int = 1) -> None:
    """Blocked and ready follow from the graph, so a change between them needs no row in the store."""
    dispatchable = not (job.stopped and (tid or job.fault))
    if dispatchable and job.tasks.states[tid] == READY:
        farm.index.remove_ready(job, tid, count)
    job.tasks.set(tid, state, count)
    job.delayed.discard(tid)
    if dispatchable and state == READY:
        if job.memo.marks:
            job.follow_mark(tid)
        farm.index.add_ready(job, tid, count)
    farm.changes.touched[job] = None


def release(farm: Farm, job: Job, candidates: Iterable[range]) -> None:
    """Unblock those of `candidates` that wait for nothing any more. What one slice leaves is done in later turns."""
    behind = bool(job.unreleased)
    job.unreleased += candidates
    if job.unreleased and not behind:
        release_some(farm, job, farm.begin_slice())


def release_some(farm: Farm, job: Job, over: Slice) -> None:
    pending = job.unreleased
    while pending:  # not recursion: tasks without commands can form a long chain
        candidates = pending.pop()
        for stretch in job.tasks.unblocked(candidates):
            if stretch:
                _unblock(farm, job, stretch)
            if stretch.stop < candidates.stop and over():
                pending.append(range(stretch.stop, candidates.stop))
                break
        if pending and over():
            farm.backlog[job] = None
            return


def _unblock(farm: Farm, job: Job, stretch: range) -> None:
    for tids in alike(job, stretch):
        tid = tids.start
        if (tid >= job.tasks.first_node or not tid) and job.next_command(tid) is None:
            _set(farm, job, tid, DONE)
            if job.histories.pop(tid, None):
                farm.changes.tasks[job, tid] = "the tasks that it added are done"
            job.unreleased += job.tasks.dependants(tid)
        elif tid in job.histories and job.histories[tid].not_before > farm.steady():
            _delay(farm, job, tid)
        else:
            _set(farm, job, tid, READY, len(tids))


def resume(farm: Farm, job: Job) -> None:
    """Make ready whatever waits for nothing."""
    release(farm, job, _all_tids(job))
    review(farm, job)


def alike(job: Job, stretch: range) -> list[range]:
    """Cut a stretch of one step, or of nodes, into pieces whose tasks have one requirement."""
    if len(stretch) == 1:
        return [stretch]
    if stretch.start < job.tasks.first_node:
        return _apart_from_histories(job, stretch)
    pieces: list[range] = []
    for options, run in stretches_by(stretch, job.tasks.first_options(stretch)):
        separate = options is None or job.memo.marks or job.memo.edits
        pieces += [range(tid, tid + 1) for tid in run] if separate else _apart_from_histories(job, run)
    return pieces


def _apart_from_histories(job: Job, stretch: range) -> list[range]:
    pieces: list[range] = []
    start = stretch.start
    few = stretch if len(stretch) < len(job.histories) else sorted(job.histories)
    for tid in (tid for tid in few if tid in job.histories and tid in stretch):
        pieces += range(start, tid), range(tid, tid + 1)
        start = tid + 1
    return [piece for piece in (*pieces, range(start, stretch.stop)) if piece]


def _ready_pieces(job: Job, stretch: range) -> Iterator[range]:
    return (piece for run in job.tasks.runs(READY, stretch) for piece in alike(job, run))


def _block_dependants(farm: Farm, job: Job, tid: int) -> None:
    """A task is to run again, so whatever needs it and has not started must wait again."""
    undone = [tid]
    while undone:
        need = undone.pop()
        step = job.tasks.step(need)
        for tids in _scouted(job, need) + job.tasks.dependants(need, whole_steps=not step or step.unmet == 1):
            job.delayed -= {delayed for delayed in job.delayed if delayed in tids}
            for piece in _ready_pieces(job, tids):
                _set(farm, job, piece.start, BLOCKED, len(piece))
            if job.tasks.is_group(tids.start) and job.tasks.states[tids.start] == DONE:
                _set(farm, job, tids.start, BLOCKED)
                undone.append(tids.start)


def _scouted(job: Job, tid: int) -> list[range]:
    """The tasks that wait for this one as their scout."""
    step = job.tasks.step(tid)
    return [range(one + 1, other) for one, other in pairwise(step.scouts)] if step and tid in step.scouts else []


def _delay(farm: Farm, job: Job, tid: int) -> None:
    job.delayed.add(tid)
    farm.timers.at(job.histories[tid].not_before, _end_delay, farm, job, tid)


def _end_delay(farm: Farm, job: Job, tid: int) -> None:
    if tid in job.delayed and job.uid in farm.jobs_by_uid:
        release(farm, job, [range(tid, tid + 1)])
        review(farm, job)


@contextmanager
def requirement_changing(farm: Farm, job: Job, tid: int) -> Iterator[None]:
    """A ready task is filed under its requirement, so it steps out while that changes."""
    if ready := job.tasks.states[tid] == READY:
        _set(farm, job, tid, BLOCKED)
    yield
    if ready:
        _set(farm, job, tid, READY)


def refile(farm: Farm, job: Job) -> None:
    """File a job's ready tasks anew, after a change to what they require."""
    farm.index.clear_ready(job)
    job.tasks.block_ready()
    job.unreleased.clear()
    release(farm, job, _all_tids(job))


def _all_tids(job: Job) -> list[range]:
    """Last first, since `release` takes them from the end."""
    return [*reversed(job.tasks.stretches()), range(1)]


def set_halted(farm: Farm, job: Job, reason: str) -> None:
    job.memo.halted, job.streak = reason, (None, 0)
    refile(farm, job)
    farm.save(job)


def review(farm: Farm, job: Job) -> None:
    """Work out from the tasks' states whether the job has ended, so that no ending hangs on one event."""
    if job.unreleased or job.acting or job.fault:
        return  # it is reviewed when that is over
    counts, states = job.tasks.counts, job.tasks.states
    working = bool(counts[ACTIVE]) or _has_work_to_come(job)
    if job.tasks.closing:
        _run_closing_commands(farm, job, "" if working else _ending(job))
    working = working or states[0] in (READY, ACTIVE) or 0 in job.delayed
    failed = bool(counts[ERROR]) or states[0] == ERROR
    if job.deleted is not None:
        if not working:
            forget(farm, job)
    elif working:
        if job.ended is not None:
            job.ended = None
            farm.unfinished[job] = None
            farm.save(job)
    elif job.ended is None or job.failed != failed:
        job.ended, job.failed = farm.now(), failed
        farm.unfinished.pop(job, None)
        farm.save(job)
        farm.record(job, HARROW, job.phase.lower())
        if not failed:
            release_followers(farm, job)


def _has_work_to_come(job: Job) -> bool:
    """Apart from its closing commands, which are task 0."""
    return not job.stopped and bool(job.tasks.counts[READY] or any(job.delayed) or job.tasks.awaiting_approval())


def _ending(job: Job) -> str:
    if job.deleted is not None:
        return "done" if job.memo.closing_for == "done" else "deleted"
    return "error" if job.tasks.counts[ERROR] else "done"


def _run_closing_commands(farm: Farm, job: Job, ending: str) -> None:
    if ending != job.memo.closing_for and job.tasks.states[0] != ACTIVE:
        move(farm, job, 0, DONE, "")
        job.memo.closing_for = ending
        settle(farm, job, 0, "nothing else can run")
        farm.save(job)


def release_followers(farm: Farm, job: Job, only_spooled: bool = False) -> None:
    for reference in str(job.jid), job.name:
        for follower in list(farm.awaiting.get(reference, ())):
            if farm.find_job(reference) is job and (follower.spec.spooled or not only_spooled):
                await_jobs(farm, follower, [other for other in follower.memo.awaited if other != reference])


def await_jobs(farm: Farm, job: Job, references: list[str]) -> None:
    for reference in job.memo.awaited:
        farm.stop_awaiting(job, reference)
    if references != job.memo.awaited:
        farm.save(job)
    job.memo.awaited = references
    for reference in references:
        farm.awaiting[reference][job] = None
    farm.index.tree.rerank(job)


def forget(farm: Farm, job: Job) -> None:
    """Drop a deleted job from memory. Its rows and logs stay, as an archive."""
    if job in farm.index.jobs and not job.attempts:
        farm.index.clear_ready(job)
        farm.drop(job)
        farm.save(job)
