"""The task, command and invocation tables."""

import os
from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from harrow_api.tractor.control.search.blade_fields import GIGABYTE, blade_id
from harrow_api.tractor.control.search.rows import Row
from harrow_api.tractor.control.search.tables import Getter, Kind, define
from harrow_engine.graph.nodes import PARENT
from harrow_engine.graph.tasks import BLOCKED, DETACHED, DONE, READY, Tasks

STATE_WORDS = ("blocked", "ready", "active", "error", "done", "done", "done")  # by State
MAX_PARENTS = 100  # a frame that a whole step waits for could have millions
_RUN_TYPES = {"always": "post_always", "error": "post_error", "done": "post_done"}
_UNSET: dict[Kind, Callable[[], Any]] = {Kind.TEXT: str, Kind.NUMBER: int, Kind.FLAG: bool, Kind.WORDS: list}


def task_attributes(graph: Tasks, tid: int) -> dict[str, Any]:
    return (graph.node(tid)[-1] if tid >= graph.first_node else None) or {}


def _of_task(kind: Kind, name: str) -> tuple[Kind, Getter]:
    return kind, lambda row: task_attributes(row.page.graph, row.tid).get(name) or _UNSET[kind]()


def _option(row: Row, name: str, unset: Any) -> Any:
    """A step has only some of the options of a listed command."""
    return getattr(row.command.options, name, unset)


def _of_command(kind: Kind, name: str) -> tuple[Kind, Getter]:
    return kind, lambda row: _option(row, "attributes", {}).get(name) or _UNSET[kind]()


def _parents(row: Row) -> list[int]:
    graph = row.page.graph
    dependants = chain.from_iterable(graph.dependants(row.tid))
    if row.tid < graph.first_node:
        return [0, *islice(dependants, MAX_PARENTS)]
    return [
        graph.node(row.tid)[PARENT],
        *(tid for tid in dependants if row.tid in task_attributes(graph, tid).get("ants", ())),
    ]


def _ready_at(row: Row) -> float | None:
    """Known only for a task that needs nothing, or that was sent back to the queue."""
    if row.state == READY and row.stored and row.stored.state == READY.word:
        return float(row.stored.changed)
    return row.job.submitted if row.state != BLOCKED and not any(row.page.graph.needs(row.tid)) else None


def _progress(row: Row) -> int:
    attempt = row.page.running.get(row.tid)
    return attempt.progress if attempt else 100 * (row.state == DONE)


def _has_log(row: Row) -> bool:
    attempted = bool(row.page.graph.attempts[row.tid])
    return attempted and os.path.isfile(row.batch.logs.path(row.job.owner, row.job.jid, row.tid))


def _retries(row: Row) -> int:
    last = row.invocations[-1] if row.invocations else None
    return last.retries + (not last.current and last.attempt.outcome != "deferred") if last else 0


def _limits(row: Row) -> list[str]:
    requirement = row.job.requirement_of(row.command.options)
    return [*requirement.limits, *requirement.optional_limits]


def _elapsed(row: Row) -> float:
    attempt = row.invocation.attempt
    return float((attempt.ended or row.batch.now) - attempt.started)


def _cores_used(row: Row) -> float | None:
    used: float | None = row.invocation.attempt.cpu_seconds
    return used and used / max(_elapsed(row), 0.001)


def _peak_memory(row: Row) -> float | None:
    used: float | None = row.invocation.attempt.peak_memory
    return used and used / GIGABYTE


_KEYS: dict[str, tuple[Kind, Getter]] = {
    "jid jobid": (Kind.NUMBER, lambda row: row.job.jid),
    "tid taskid": (Kind.NUMBER, lambda row: row.tid),
}
_COMMAND_KEYS = _KEYS | {"cid cmdid": (Kind.NUMBER, lambda row: row.command.cid)}

TASK = define(
    "Task",
    "task",
    {
        **_KEYS,
        "title": (Kind.TEXT, lambda row: row.page.graph.title(row.tid)),
        **{name: _of_task(Kind.TEXT, name) for name in ("id", "service", "metadata")},
        **{name: _of_task(Kind.NUMBER, name) for name in ("minslots", "maxslots")},
        "cids": (Kind.NUMBERS, lambda row: [command.cid for command in row.commands]),
        "ptids": (Kind.NUMBERS, _parents),
        **{name: _of_task(Kind.FLAG, name) for name in ("serialsubtasks", "resumeblock")},
        "attached": (Kind.FLAG, lambda row: row.state != DETACHED),
        "state": (Kind.TEXT, lambda row: STATE_WORDS[row.page.states[row.tid]]),
        "statetime": (Kind.TIME, lambda row: row.stored.changed if row.stored else row.job.submitted),
        "readytime": (Kind.TIME, _ready_at),
        "activetime": (Kind.TIME, lambda row: row.invocation and row.invocation.attempt.started),
        "currcid": (Kind.NUMBER, lambda row: row.command.cid if row.command else 0),
        "haslog": (Kind.FLAG, _has_log),
        **{name: _of_task(Kind.WORDS, name) for name in ("preview", "chaser")},
        "progress": (Kind.NUMBER, _progress),
        "retrycount": (Kind.NUMBER, _retries),
    },
)

COMMAND = define(
    "Command",
    "command",
    {
        **_COMMAND_KEYS,
        "argv": (Kind.WORDS, lambda row: row.page.job.launch(row.tid, row.command)[0]),
        "local": _of_command(Kind.FLAG, "local"),
        "expand": (Kind.FLAG, lambda row: "expand" in _option(row, "attributes", ())),
        "runtype": (Kind.TEXT, lambda row: _RUN_TYPES.get(when := _option(row, "when", "regular"), when)),
        **{name: _of_command(Kind.TEXT, name) for name in ("msg", "id", "refersto", "metadata")},
        "service": (Kind.TEXT, lambda row: row.command.options.service),
        "tags": (Kind.WORDS, lambda row: _option(row, "attributes", {}).get("tags") or row.command.options.limits),
        "minslots": (Kind.NUMBER, lambda row: row.command.options.slots),
        "maxslots": (Kind.NUMBER, lambda row: max(row.command.options.slots, _option(row, "max_slots", 0))),
        **{name: _of_command(Kind.WORDS, name) for name in ("envkey", "resumewhile")},
        "retryrcodes retryrc retrycodes": (Kind.NUMBERS, lambda row: row.command.options.retry_codes),
        "resumepin": (Kind.FLAG, lambda row: _option(row, "resume_on_same_blade", False)),
        "minrunsecs": (Kind.SECONDS, lambda row: float(row.command.options.min_run_seconds)),
        "maxrunsecs": (Kind.SECONDS, lambda row: float(row.command.options.max_run_seconds)),
    },
)

INVOCATION = define(
    "Invocation",
    "invocation",
    {
        **_COMMAND_KEYS,
        "iid": (Kind.NUMBER, lambda row: row.invocation.iid),
        "current": (Kind.FLAG, lambda row: row.invocation.current),
        "numslots": (Kind.NUMBER, lambda row: row.invocation.attempt.slots),
        "limits": (Kind.WORDS, _limits),
        "starttime": (Kind.TIME, lambda row: row.invocation.attempt.started),
        "stoptime": (Kind.TIME, lambda row: row.invocation.attempt.ended),
        "pid": (Kind.NUMBER, lambda row: None),
        "rss": (Kind.GIGABYTES, _peak_memory),
        "vsz mem": (Kind.GIGABYTES, _peak_memory),
        "cpu": (Kind.NUMBER, _cores_used),
        "elapsedapp utime": (Kind.SECONDS, lambda row: row.invocation.attempt.cpu_seconds),
        "elapsedsys stime": (Kind.SECONDS, lambda row: None),
        "elapsedreal wtime": (Kind.SECONDS, _elapsed),
        "rcode": (Kind.NUMBER, lambda row: row.invocation.attempt.code),
        "retrycount": (Kind.NUMBER, lambda row: row.invocation.retries),
        "resumecount": (Kind.NUMBER, lambda row: row.invocation.resumes),
        "resumable": (Kind.FLAG, lambda row: row.invocation.attempt.outcome == "deferred"),
        "bladeid": (Kind.TEXT, lambda row: blade_id(row.invocation.attempt.blade)),
        "blade": (Kind.TEXT, lambda row: row.invocation.attempt.blade),
    },
)
