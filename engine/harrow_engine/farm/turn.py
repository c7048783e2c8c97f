"""One turn of the farm: do what is due, go on with long work, and start what can start.

Each of the three gets one slice of time, and has a fault boundary around each of its steps.
"""

from harrow_engine.farm import actions, attempts, faults, resources, transitions
from harrow_engine.farm.farm import Farm
from harrow_engine.state.job import Attempt, Job
from harrow_engine.timers import Slice

PAUSE_AFTER_FAULT_SECONDS = 0.1  # or one with nothing to blame would take the whole event loop


def dispatch(farm: Farm) -> list[Attempt]:
    """Take a turn, and return what it started. `is_behind` says whether another must follow at once."""
    run_timers(farm)
    if farm.backlog:
        _work_off_backlog(farm)
    started: list[Attempt] = []
    try:
        _start_tasks(farm, started)
    except Exception as error:
        faults.contain(farm, error)
        farm.timers.after(PAUSE_AFTER_FAULT_SECONDS, farm.wake)
        started = [attempt for attempt in started if not attempt.job.fault]
    return started


def is_behind(farm: Farm) -> bool:
    return bool(farm.backlog or farm.dispatcher.in_pass or farm.index.stale)


def run_timers(farm: Farm) -> None:
    if (due := farm.timers.next) is None or due > farm.steady():
        return
    over = farm.begin_slice()
    for callback, arguments in farm.timers.take_due():
        try:
            callback(*arguments)
        except Exception as error:
            faults.contain(farm, error)
        if over():
            return


def _work_off_backlog(farm: Farm) -> None:
    """Jobs take turns: one that is not done goes to the back."""
    over = farm.begin_slice()
    while farm.backlog:
        del farm.backlog[job := next(iter(farm.backlog))]
        try:
            _go_on(farm, job, over)
        except Exception as error:
            faults.contain(farm, error, job)
        if over():
            return


def _go_on(farm: Farm, job: Job, over: Slice) -> None:
    if job not in farm.index.jobs:
        return
    transitions.release_some(farm, job, over)
    if job.acting:
        actions.go_on(farm, job, over)
    else:
        transitions.review(farm, job)


def _start_tasks(farm: Farm, started: list[Attempt]) -> None:
    choices = farm.dispatcher.choices()
    while farm.index.moved:
        if (job := farm.index.moved.pop()) in farm.index.jobs:
            farm.save(job)
    if farm.index.unfiled:
        farm.backlog |= dict.fromkeys(farm.index.unfiled)
        farm.index.unfiled.clear()
        _work_off_backlog(farm)
    if farm.index.tree.reshaped:
        resources.date_branches(farm)
    over = farm.begin_slice()
    for choice in choices:
        if choice:
            started.append(attempts.start(farm, *choice))
        if over():
            return
