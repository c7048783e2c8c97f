"""What people do to tasks: retry, skip, kill, requeue and approve."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from harrow.errors import Conflict, NotFound
from harrow_engine.farm import attempts, transitions
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.nodes import NodeOptions
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DETACHED, DONE, ERROR, READY, SKIPPED, State
from harrow_engine.state.job import Job

Action = Literal["retry", "skip", "kill", "requeue", "restart", "recover", "approve"]


class _Rule(NamedTuple):
    by_default: State  # the tasks that it means when none is named
    applies_to: tuple[State, ...]
    then: State  # see attempts.put
    past: str


_RULES: dict[Action, _Rule] = {
    "retry": _Rule(ERROR, (ERROR, DONE, SKIPPED, ACTIVE), BLOCKED, "retried"),
    "skip": _Rule(ERROR, (ERROR, BLOCKED, READY, ACTIVE), SKIPPED, "skipped"),
    "kill": _Rule(ACTIVE, (ACTIVE, READY, BLOCKED), ERROR, "killed"),
    "requeue": _Rule(ACTIVE, (ACTIVE,), READY, "requeued"),
    # Tractor's: the first also resets a task that is between two commands; the second keeps those that succeeded.
    "restart": _Rule(ERROR, (ERROR, DONE, SKIPPED, ACTIVE, READY, BLOCKED), BLOCKED, "restarted"),
    "recover": _Rule(ERROR, (ERROR, ACTIVE), READY, "recovered"),
}


def in_state(job: Job, state: State) -> list[int]:
    return list(job.tasks.each(state, range(len(job.tasks.states))))


def check_task(job: Job, tid: int) -> None:
    if tid not in job.tasks.tids and not (tid == 0 and job.tasks.closing):
        raise NotFound(f"job {job.jid} has no task {tid}; its tasks are 1 to {len(job.tasks.tids)}")


def act(farm: Farm, job: Job, action: Action, who: str, tids: Sequence[int] | None, dependants: bool = False) -> int:
    """Apply an action to tasks, passing over those for which it makes no sense. Returns how many it applied to."""
    if action == "approve":
        return _approve(farm, job, who)
    rule, states = _RULES[action], job.tasks.states
    if not job.tasks.tids and job.memo.store_lost:
        raise Conflict(f"the script of job {job.jid} was lost with the store; spool it again")
    for tid in tids or ():
        check_task(job, tid)
    named = in_state(job, rule.by_default) if tids is None else tids
    chosen = [tid for tid in (_with_dependants(job, named) if dependants else named) if states[tid] in rule.applies_to]
    chosen = list(dict.fromkeys(chosen))
    for tid in chosen:
        going = job.attempts[tid].stopping if tid in job.attempts else states[tid]
        if going != DETACHED:  # by the retry of an earlier one
            attempts.put(farm, job, tid, rule.then, f"{rule.past} by {who}")
    if chosen and job.memo.halted and action != "kill":
        transitions.set_halted(farm, job, "")
    if chosen:
        farm.save(job)  # its row holds the counts that are shown once it is unloaded
        listed = ", ".join(map(str, chosen[:20])) + (f" and {len(chosen) - 20:,} more" if len(chosen) > 20 else "")
        farm.record(job, who, action, f"task{'s' * (len(chosen) > 1)} {listed}")
    transitions.review(farm, job)
    return len(chosen)


def _approve(farm: Farm, job: Job, who: str) -> int:
    """Let go the steps whose scouts are done; if there is none, every step that waits for scouts."""
    held = [step for step in job.tasks.steps if job.tasks.held_by_scouts(step)]
    steps, before = job.tasks.awaiting_approval() or held, job.counts[READY]
    for step in steps:
        step.scouts = ()
        job.memo.approved.append(step.name)
        farm.save(job)
        farm.record(job, who, "approve", f"step {step.name}")
    transitions.resume(farm, job)
    return job.counts[READY] - before


def _with_dependants(job: Job, tids: Sequence[int]) -> list[int]:
    found, pending, seen = dict.fromkeys(tids), list(tids), set()
    while pending:
        for stretch in job.tasks.dependants(pending.pop()):
            if stretch not in seen:
                seen.add(stretch)
                fresh = [tid for tid in stretch if tid not in found]
                found.update(dict.fromkeys(fresh))
                pending += fresh
    return list(found)


def edit_command(
    farm: Farm, job: Job, tid: int, cid: int, who: str, fields: dict[str, Any], argv: list[str] | None
) -> None:
    """Change a listed command, which unlike a step is not in the job's spec. `fields` are those of NodeOptions."""
    command = next(command for command in job.commands(tid) if command.cid == cid)
    options = NodeOptions.parse(command.options.as_written() | fields)
    with transitions.requirement_changing(farm, job, tid):
        job.memo.edits[str(cid)] = {"argv": list(argv or command.argv), "options": options.as_written()}
    farm.save(job)
    farm.record(job, who, "edit", f"command {cid}: {', '.join(fields) or 'argv'}")
