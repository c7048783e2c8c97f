"""The one place where a task changes state, and everything that follows from it for other tasks and for the job."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise

from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DONE, ERROR, READY, TASKS_AT_ONCE, State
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
            release(farm, job, job.tasks.around_dependants(tid) + _scouted(job, tid))
    elif was_met:
        step = job.tasks.step(tid)
        dependants = job.tasks.dependants(tid, whole_steps=not step or step.unmet == 1)
        do_chore(farm, job, _block(farm, job, chain(_scouted(job, tid), dependants)))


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
    behind = bool(job.unreleased or job.chores)
    job.unreleased += candidates
    if job.unreleased and not behind:
        release_some(farm, job, farm.begin_slice())


def do_chore(farm: Farm, job: Job, chore: Iterator[None]) -> None:
    """Do work that takes tasks out of the running, and that yields wherever it can pause.

    What one slice leaves is done in later turns, and until then the job starts nothing and releases nothing.
    """
    behind = bool(job.unreleased or job.chores)
    job.chores.append(chore)
    if not behind:
        release_some(farm, job, farm.begin_slice())
    elif not job.doing_chores:  # with no release, which could take the caller's own task from under it
        _finish_chores(farm, job, farm.begin_slice())


def _finish_chores(farm: Farm, job: Job, over: Slice) -> bool:
    """Return whether the slice was enough."""
    job.doing_chores = True
    try:
        while job.chores and not any(over() for _ in job.chores[0]):
            del job.chores[0]
    finally:
        job.doing_chores = False
    if job in farm.index.jobs:
        farm.index.tree.rerank(job)
    return not job.chores


def release_some(farm: Farm, job: Job, over: Slice) -> None:
    if job.chores and not _finish_chores(farm, job, over):
        farm.backlog[job] = None
        return
    pending = job.unreleased
    while pending:  # not recursion: tasks without commands can form a long chain
        candidates = pending.pop()
        for reached in _unblock(farm, job, candidates):
            if reached < candidates.stop and over():
                pending.append(range(reached, candidates.stop))
                break
        if pending and over():
            farm.backlog[job] = None
            return


def _unblock(farm: Farm, job: Job, candidates: range) -> Iterator[int]:
    """Yield, after each piece, the tid from which the candidates are yet to be looked at."""
    for stretch in job.tasks.unblocked(candidates):
        if not stretch:
            yield stretch.stop
            continue
        for tids in alike(job, stretch):
            tid = tids.start
            if _has_no_command_left(job, tid):
                _set(farm, job, tid, DONE)
                if job.histories.pop(tid, None):
                    farm.changes.tasks[job, tid] = "the tasks that it added are done"
                job.unreleased += job.tasks.around_dependants(tid)
            elif tid in job.histories and job.histories[tid].not_before > farm.steady():
                _delay(farm, job, tid)
            else:
                _set(farm, job, tid, READY, len(tids))
            yield tids.stop


def _has_no_command_left(job: Job, tid: int) -> bool:
    if tid and tid not in job.histories:
        return job.tasks.is_group(tid)
    return (tid >= job.tasks.first_node or not tid) and job.next_command(tid) is None


def resume(farm: Farm, job: Job) -> None:
    """Make ready whatever waits for nothing."""
    release(farm, job, job.all_tids())
    review(farm, job)


def alike(job: Job, stretch: range) -> list[range]:
    """Cut a stretch of one step, or of nodes, into pieces whose tasks have one requirement."""
    if len(stretch) == 1:
        return [stretch]
    if stretch.start < job.tasks.first_node:
        return _apart_from_histories(job, stretch)
    pieces: list[range] = []
    for kind, run in job.tasks.by_kind(stretch):
        separate = kind is None or (kind.follows and job.memo.marks) or job.memo.edits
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


def _block(farm: Farm, job: Job, dependants: Iterable[range]) -> Iterator[None]:
    """A task is to run again, so whatever needs it and has not started must wait again."""
    tasks, undone = job.tasks, list[int]()
    while True:
        for stretch in dependants:
            for start in range(stretch.start, stretch.stop, TASKS_AT_ONCE):
                tids = range(start, min(start + TASKS_AT_ONCE, stretch.stop))
                if job.delayed:
                    job.delayed.difference_update(tids)
                for piece in [piece for run in tasks.runs(READY, tids) for piece in alike(job, run)]:
                    _set(farm, job, piece.start, BLOCKED, len(piece))
                done = tasks.runs(DONE, tids) if start >= tasks.first_node else []
                for group in filter(tasks.is_group, chain.from_iterable(done)):
                    _set(farm, job, group, BLOCKED)
                    undone.append(group)
                yield
        if not undone:
            return
        dependants = tasks.dependants(undone.pop())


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
    job.block_ready()
    release_some(farm, job, farm.begin_slice())


def set_halted(farm: Farm, job: Job, reason: str) -> None:
    job.memo.halted, job.streak = reason, (None, 0)
    refile(farm, job)
    farm.save(job)


def review(farm: Farm, job: Job) -> None:
    """Work out from the tasks' states whether the job has ended, so that no ending hangs on one event."""
    if job.unreleased or job.chores or job.acting or job.fault:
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
