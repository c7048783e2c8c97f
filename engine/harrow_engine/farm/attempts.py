"""Attempts starting, being stopped and ending."""

from collections.abc import Iterator

from harrow_engine.farm import failures, faults, hosts, transitions
from harrow_engine.farm.changes import Order
from harrow_engine.farm.failures import Result, Verdict
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.graph.nodes import Fragment, NodeOptions
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DETACHED, DONE, ERROR, READY, SKIPPED, State
from harrow_engine.scheduler.cohorts import Lane
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt, Expansion, History, Job


def start(farm: Farm, blade: Blade, lane: Lane, tid: int) -> Attempt:
    job, requirement, now = lane.job, lane.requirement, farm.now()
    command, taken = job.next_command(tid), requirement.capacity
    assert command
    if isinstance(command.options, NodeOptions) and command.options.max_slots > taken.slots:
        taken = taken._replace(slots=min(command.options.max_slots, blade.free.slots))
    transitions.move(farm, job, tid, ACTIVE, "")
    job.tasks.attempts[tid] += 1
    limits = requirement.limits + requirement.optional_limits
    attempt = Attempt(job, tid, job.tasks.attempts[tid], command, blade, taken, limits, now)
    farm.changes.attempts[attempt] = None  # first, so that a fault finds it
    job.attempts[tid] = blade.attempts[attempt.key] = attempt
    farm.index.occupy(attempt)
    farm.tell(blade, Order("run", attempt.key))
    if job.started is None:
        job.started = now
        farm.save(job)
    return attempt


def stop(farm: Farm, attempt: Attempt, then: State, reason: str) -> None:
    """The task stays active until its blade reports that nothing of it is left, so it never runs twice at once."""
    attempt.stopping, attempt.reason = then, reason
    farm.changes.attempts[attempt] = farm.changes.touched[attempt.job] = None
    farm.tell(attempt.blade, Order("stop", attempt.key))


def finish(farm: Farm, attempt: Attempt, result: Result) -> None:
    """End an attempt. The result is kept whatever goes wrong with its job."""
    job, blade = attempt.job, attempt.blade
    attempt.result, farm.changes.attempts[attempt] = result, None
    del job.attempts[attempt.tid], blade.attempts[attempt.key]
    try:
        farm.index.vacate(attempt)
        if not job.fault:
            if is_own_work(attempt):
                blade.own_work_at = farm.steady()
            conclude(farm, attempt, result)
            return
        del farm.changes.attempts[attempt]
        faults.park(farm, attempt)
        if job.deleted is not None and not job.attempts:
            faults.go_on_deleting(farm, job)
    except Exception as error:
        faults.contain(farm, error, job)


def conclude(farm: Farm, attempt: Attempt, result: Result) -> None:
    """Decide what follows for its task from the result of an attempt that has left its blade."""
    job, tid = attempt.job, attempt.tid
    attempt.result, farm.changes.attempts[attempt] = result, None
    result = failures.checked(attempt, result)
    # A kill that comes too late takes nothing away from a finished render.
    if attempt.stopping is None or (attempt.stopping == ERROR and result.code == 0 and not result.cause):
        verdict = failures.judge(farm, attempt, result)
    else:
        verdict = Verdict("stopped", attempt.reason)
    attempt.ended = max(farm.now(), attempt.started)  # the clock may have stepped back
    attempt.outcome, attempt.reason = verdict.outcome, verdict.reason
    attempt.code, attempt.cpu_seconds, attempt.peak_memory = result.code, result.cpu_seconds, result.peak_memory
    attempt.output_size = result.output_size
    if verdict.outcome == "succeeded":
        _succeed(farm, attempt)
    elif attempt.stopping is not None:
        put(farm, job, tid, attempt.stopping, verdict.reason)
    elif verdict.again:
        if verdict.outcome != "deferred":
            _detach(farm, job, [it for it in job.expansions if it.tid == tid and it.attempt == attempt.number])
        _try_again(farm, job, tid, verdict.reason)
    else:
        transitions.move(farm, job, tid, ERROR, verdict.reason)
        _halt_if_hopeless(farm, attempt, result)
    transitions.review(farm, job)


def _halt_if_hopeless(farm: Farm, attempt: Attempt, result: Result) -> None:
    job, way = attempt.job, (result.code, result.cause)
    in_a_row = job.streak[1] + 1 if job.streak[0] == way else 1
    job.streak = way, in_a_row
    most = farm.settings.failures.halt_after if job.spec.halt_after is None else job.spec.halt_after
    if 0 < most <= in_a_row and job.counts[READY] and not job.stopped:
        reason = f"it stopped itself after {most} tasks in a row failed the same way: {attempt.reason}"
        transitions.set_halted(farm, job, reason)
        farm.record(job, HARROW, "halt", reason)


def is_own_work(attempt: Attempt) -> bool:
    """As opposed to borrowed work, which keeps no blade alive."""
    profile = attempt.blade.profile
    return profile is not None and profile.traits.is_for(attempt.job.spec.pool, attempt.taken)


def _succeed(farm: Farm, attempt: Attempt) -> None:
    job, tid, options = attempt.job, attempt.tid, attempt.command.options
    history, job.streak = job.histories.get(tid), (None, 0)
    if job.memo.halted and tid:  # it is not hopeless after all
        transitions.set_halted(farm, job, "")
    hosts.note_success(farm, attempt.blade.host, history.failed_hosts[history.excused :] if history else ())
    if not isinstance(options, NodeOptions):
        transitions.move(farm, job, tid, DONE, "")
        return
    job.histories[tid] = History(command=history.command + 1 if history else 1)
    if options.marks:
        job.memo.marks |= dict.fromkeys(options.marks, attempt.blade.name)
        farm.save(job)
    transitions.settle(farm, job, tid, "")


def _try_again(farm: Farm, job: Job, tid: int, reason: str) -> None:
    if (history := job.histories.get(tid)) and history.failed_hosts:
        with transitions.requirement_changing(farm, job, tid):
            history.avoid_until = farm.steady() + farm.settings.failures.other_host_seconds
        watch_avoidance(farm, job, tid)
    transitions.settle(farm, job, tid, reason)


def watch_avoidance(farm: Farm, job: Job, tid: int) -> None:
    farm.timers.at(job.histories[tid].avoid_until, _end_avoidance, farm, job, tid)


def _end_avoidance(farm: Farm, job: Job, tid: int) -> None:
    history = job.histories.get(tid)
    if history and 0 < history.avoid_until <= farm.steady() and not job.fault and job.uid in farm.jobs_by_uid:
        with transitions.requirement_changing(farm, job, tid):
            history.avoid_until = 0


def put(farm: Farm, job: Job, tid: int, state: State, reason: str) -> None:
    """Send a task where a person wants it, stopping it first if it runs.

    READY means another attempt at the present command; BLOCKED means starting over, with fresh retries.
    """
    if attempt := job.attempts.get(tid):
        stop(farm, attempt, state, reason)
    elif state == READY:
        transitions.settle(farm, job, tid, reason)
    elif state == BLOCKED:
        transitions.move(farm, job, tid, BLOCKED, reason)
        if (old := job.histories.pop(tid, None)) and (old.failed_hosts or old.memory):
            job.histories[tid] = History(
                failed_hosts=old.failed_hosts, excused=len(old.failed_hosts), memory=old.memory
            )
        _detach(farm, job, [added for added in job.expansions if added.tid == tid])
        _try_again(farm, job, tid, reason)
    elif state == SKIPPED and (cleanup := _cleanup_to_come(job, tid)) is not None:
        transitions.move(farm, job, tid, BLOCKED, reason)
        job.histories[tid] = History(command=cleanup)
        transitions.settle(farm, job, tid, f"{reason}; its clean-up still runs")
    else:
        transitions.move(farm, job, tid, state, reason)


def _cleanup_to_come(job: Job, tid: int) -> int | None:
    if tid < job.tasks.first_node or not job.tasks.needs_met(tid):
        return None
    kinds = [getattr(command.options, "when", "") for command in job.commands(tid)]
    reached = job.histories[tid].command if tid in job.histories else 0
    return kinds.index("cleanup") if "cleanup" in kinds and kinds.index("cleanup") > reached else None


def has_added(attempt: Attempt, part: int) -> bool:
    """A blade sends its expansions again after a reconnect."""
    return any((it.tid, it.attempt, it.part) == (attempt.tid, attempt.number, part) for it in attempt.job.expansions)


def expand(farm: Farm, attempt: Attempt, part: int, parent: int, fragment: Fragment) -> None:
    """Add tasks that a running command made. `parent` is the task that waits for them, or 0 for none."""
    job, packed = attempt.job, fragment.pack()
    expansion = Expansion(attempt.tid, attempt.number, part, job.tasks.add(fragment, parent))
    job.expansions.append(expansion)
    farm.changes.expansions.append((job, expansion, parent, packed))
    farm.changes.touched[job] = None
    transitions.release(farm, job, [expansion.added])


def _detach(farm: Farm, job: Job, expansions: list[Expansion]) -> None:
    """The command that added these tasks runs again, and will add its own."""
    if expansions:
        job.memo.detaching += [(it.added.start, it.added.stop) for it in expansions]
        farm.save(job)
        go_on_detaching(farm, job)


def go_on_detaching(farm: Farm, job: Job) -> None:
    """There may be millions, so the job remembers which are left, and a restart goes on with them."""

    def detach() -> Iterator[None]:
        while job.memo.detaching:
            added = range(*job.memo.detaching[0])
            for tid in added:
                if job.tasks.states[tid] != DETACHED:
                    put(farm, job, tid, DETACHED, "the task that added it runs again")
                yield
            within = [(it.added.start, it.added.stop) for it in job.expansions if it.tid in added]
            job.memo.detaching = job.memo.detaching[1:] + within
            farm.save(job)

    if job.memo.detaching:
        transitions.do_chore(farm, job, detach())
