"""What people do to tasks: retry, skip, kill, requeue and approve."""

import re
import zlib
from array import array
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

from harrow.errors import Conflict, NotFound
from harrow_engine.farm import attempts, transitions
from harrow_engine.farm.farm import Farm
from harrow_engine.farm.faults import UNFINISHED, boundary
from harrow_engine.graph.nodes import NodeOptions
from harrow_engine.graph.steps import StepTasks
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DETACHED, DONE, ERROR, READY, SKIPPED, State
from harrow_engine.state.job import Acting, Job
from harrow_engine.timers import Slice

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


def in_state(job: Job, *states: State) -> Iterator[int]:
    """Yield the tasks that are in one of these states at this instant, however they change meanwhile."""
    runs = re.finditer(b"[%s]+" % bytes(states), bytes(job.tasks.states))
    return (tid for run in runs for tid in range(*run.span()))


def check_task(job: Job, tid: int) -> None:
    if tid not in job.tasks.tids and not (tid == 0 and job.tasks.closing):
        raise NotFound(f"job {job.jid} has no task {tid}; its tasks are 1 to {len(job.tasks.tids)}")


def act(farm: Farm, job: Job, action: Action, who: str, tids: Iterable[int] | None, dependants: bool = False) -> Acting:
    """Begin an action on tasks, which passes over those for which it makes no sense. It is done once `job.acting` is
    None, which for all but a large one is at once."""
    if not job.tasks.tids and job.memo.store_lost and action != "approve":
        raise Conflict(f"the script of job {job.jid} was lost with the store; spool it again")
    if isinstance(tids, Sequence) and tids:
        check_task(job, min(tids))
        check_task(job, max(tids))
    acting = Acting(action)
    if action == "approve":
        acting.steps = _approve(farm, job, acting, who)
    else:
        named = in_state(job, _RULES[action].by_default) if tids is None else tids
        acting.steps = _apply(farm, job, acting, who, _with_dependants(job, named) if dependants else named)
    job.acting = acting
    with boundary(farm, job):
        go_on(farm, job, farm.begin_slice())
    return acting


def take_up(farm: Farm, job: Job) -> None:
    """Go on with a large action that a restart or a fault cut short. Applying one twice changes nothing more."""
    if intent := farm.documents[UNFINISHED].get(str(job.jid)):
        chosen, acting = zlib.decompress(b64decode(intent["tasks"])), Acting(intent["action"])
        tids = (found.start() for found in re.finditer(b"\1", chosen))
        acting.steps = _apply(farm, job, acting, intent["who"], tids)
        job.acting, farm.backlog[job] = acting, None
        farm.index.tree.rerank(job)


def go_on(farm: Farm, job: Job, over: Slice) -> None:
    """Carry out a job's action until it is done, or the slice is over."""
    assert job.acting
    for _ in job.acting.steps:
        if over():
            farm.backlog[job] = None
            break
    else:
        job.acting.done, job.acting = True, None
        farm.changes.touched[job] = None
        transitions.review(farm, job)
    farm.index.tree.rerank(job)


def _apply(farm: Farm, job: Job, acting: Acting, who: str, tids: Iterable[int | None]) -> Iterator[None]:
    rule, states = _RULES[cast(Action, acting.action)], job.tasks.states
    chosen, is_chosen = array("I"), bytearray(len(states))
    for tid in tids:
        if tid is not None and tid < len(is_chosen) and states[tid] in rule.applies_to and not is_chosen[tid]:
            chosen.append(tid)
            is_chosen[tid] = True
        yield
    acting.count, key = len(chosen), str(job.jid)
    if chosen and key not in farm.documents[UNFINISHED]:
        farm.remember(UNFINISHED, key, {"action": acting.action, "who": who, "tasks": _packed(is_chosen)})
        farm.save(job)
        listed = ", ".join(map(str, chosen[:20])) + (f" and {len(chosen) - 20:,} more" if len(chosen) > 20 else "")
        farm.record(job, who, acting.action, f"task{'s' * (len(chosen) > 1)} {listed}")
    reason = f"{rule.past} by {who}"
    for tid in chosen:
        going = job.attempts[tid].stopping if tid in job.attempts else states[tid]
        if going != DETACHED and states[tid] in rule.applies_to:  # it may have ended, or been moved with another
            attempts.put(farm, job, tid, rule.then, reason)
        yield
    if chosen and job.memo.halted and acting.action != "kill":
        transitions.set_halted(farm, job, "")
    if chosen:
        farm.save(job)  # its row holds the counts that are shown once it is archived
    farm.remember(UNFINISHED, key, None)


def _packed(is_chosen: bytearray) -> str:
    return b64encode(zlib.compress(is_chosen, 1)).decode()


def _approve(farm: Farm, job: Job, acting: Acting, who: str) -> Iterator[None]:
    """Let go the steps whose scouts are done; if there is none, every step that waits for scouts."""
    held = [step for step in job.tasks.steps if job.tasks.held_by_scouts(step)]
    steps, before = job.tasks.awaiting_approval() or held, job.counts[READY]
    for step in steps:
        step.scouts = ()
        job.memo.approved.append(step.name)
        farm.save(job)
        farm.record(job, who, "approve", f"step {step.name}")
    transitions.release(farm, job, [step.tids for step in steps])
    while job.unreleased:
        yield
        transitions.release_some(farm, job, farm.begin_slice())
    acting.count = max(0, job.counts[READY] - before)


def _with_dependants(job: Job, tids: Iterable[int]) -> Iterator[int | None]:
    """Yield the tasks, and then all that depend on them. None is yielded often, so that the caller can pause."""
    found, pending = bytearray(len(job.tasks.states)), array("I")
    whole: set[StepTasks | None] = set()  # steps of which a task has been followed to those that need all of it
    for tid in tids:
        found[tid] = True
        pending.append(tid)
        yield tid
    while pending:
        step = job.tasks.step(need := pending.pop())
        for stretch in job.tasks.dependants(need, whole_steps=step not in whole):
            tid = stretch.start
            while (tid := found.find(False, tid, stretch.stop)) >= 0:
                found[tid] = True
                pending.append(tid)
                yield tid
        whole.add(step)
        yield None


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
