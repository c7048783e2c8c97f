"""What `harrow get` prints: the columns of each table, and the details of one job, pool or task."""

import shlex
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from harrow.quantities import counted, describe_memory
from harrow_cli.output import clean, duration, local_time, table

Columns = dict[str, Callable[[Any], object]]

_BUCKET_STATES = ("starting", "idle", "busy", "draining", "sick")


def render(columns: Columns, items: list[Any]) -> str:
    return table(list(columns), ([cell(item) for cell in columns.values()] for item in items))


def _at(*path: str) -> Callable[[Any], Any]:
    def find(value: Any) -> Any:
        for name in path:
            value = value.get(name) if value else None
        if isinstance(value, float):
            return f"{value:.10g}"
        return ",".join(value) if isinstance(value, list) else value

    return find


def trouble(resource: Any) -> str:
    """What a job waits for or failed by, or what is wrong with a pool."""
    conditions = resource["status"].get("conditions", [])
    return next((it["message"] for it in conditions if it.get("message")), "")


def _took(attempt: Any) -> str | None:
    return attempt and duration((attempt["ended"] or time.time()) - attempt["started"])


def _peak(attempt: Any) -> str | None:
    return describe_memory(attempt["peakMemory"]) if attempt and attempt["peakMemory"] else None


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def _paused(resource: Any) -> str:
    return "paused" if resource["spec"].get("paused") else "open"


def _running(blade: Any) -> str:
    words = [f"J{task['jid']}/T{task['tid']}" for task in blade["tasks"]]
    if blade["heldFor"]:
        words.append(f"(held for job {blade['heldFor']})")
    return " ".join(words)


def _summed(field: str) -> Callable[[Any], int]:
    return lambda pool: sum(bucket[field] for bucket in pool["status"]["buckets"])


JOBS: Columns = {
    "JID": _at("jid"),
    "TITLE": _at("title"),
    "OWNER": _at("owner"),
    "PHASE": _at("phase"),
    "DONE": lambda job: "{done}/{total}".format_map(job["tasks"]),
    "ACTIVE": _at("tasks", "active"),
    "ERROR": _at("tasks", "error"),
    **{field.upper(): _at(field) for field in ("tier", "priority", "pool", "branch")},
    "AGE": lambda job: duration(time.time() - job["submitted"]),
    "ENDS IN": lambda job: job["expectedEnd"] and duration(job["expectedEnd"] - time.time()),
    "NOTE": lambda job: "; ".join(filter(None, [job["waiting"], job["lateBecause"] and f"late: {job['lateBecause']}"])),
}
STEPS: Columns = {
    "STEP": _at("name"),
    "FRAMES": _at("frames"),
    "TASKS": lambda step: _span(step["first"], step["last"]),
    **{state.upper(): _at("tasks", state) for state in ("blocked", "ready", "active", "error", "done", "skipped")},
    "NEEDS": lambda step: ", ".join(name + " (frame by frame)" * by_frame for name, by_frame in step["needs"]),
}
COSTS: Columns = {
    "TASKS": lambda cost: _span(cost["first"], cost["last"]),
    "FROM": _at("title"),
    "MEAN TIME": lambda cost: duration(cost["seconds"]),
    "LONGEST": lambda cost: duration(cost["mostSeconds"]),
    "MEMORY": _peak,
}
USAGE: Columns = {
    "TIME": lambda sample: local_time(sample["time"]),
    "BLADES": _at("blades"),
    "SLOTS": lambda sample: f"{sample['busySlots']}/{sample['slots']}",
    "RUNNING": _at("runningTasks"),
    "READY": _at("readyTasks"),
}
FILTERS: Columns = {
    "NAME": _at("name"),
    "SELECTS": lambda saved: " ".join(f"{field}={_at(field)(saved['query'])}" for field in saved["query"]),
}
TASKS: Columns = {
    "TID": _at("tid"),
    "TITLE": _at("title"),
    "STATE": _at("state"),
    "PROGRESS": lambda task: f"{task['progress']}%" if task["state"] == "active" else None,
    "ATTEMPTS": _at("attempts"),
    "BLADE": _at("last", "blade"),
    "TIME": lambda task: _took(task["last"]),
    "MEMORY": lambda task: _peak(task["last"]),
    "REASON": _at("reason"),
}
ATTEMPTS: Columns = {
    "ATTEMPT": _at("number"),
    "OUTCOME": _at("outcome"),
    "EXIT": _at("exitCode"),
    "BLADE": _at("blade"),
    "HOST": _at("host"),
    "STARTED": lambda attempt: local_time(attempt["started"]),
    "TIME": _took,
    "CPU": lambda attempt: None if attempt["cpuSeconds"] is None else duration(attempt["cpuSeconds"]),
    "MEMORY": _peak,
    "REASON": _at("reason"),
}
BLADES: Columns = {
    "NAME": _at("name"),
    "HOST": _at("host"),
    "STATE": _at("state"),
    "SLOTS": lambda blade: f"{blade['slots'] - blade['freeSlots']}/{blade['slots']}",
    "POOLS": _at("pools"),
    "EXCLUDED": _at("excludedPools"),
    "PROVIDES": _at("provides"),
    "RUNNING": _running,
}
HOSTS: Columns = {
    "NAME": _at("name"),
    "STATE": lambda host: "closed" if host["closed"] else "benched" if host["benchedUntil"] else "open",
    "BLADES": _at("blades"),
    "BENCHED UNTIL": lambda host: host["benchedUntil"] and local_time(host["benchedUntil"]),
}
POOLS: Columns = {
    "NAME": _at("metadata", "name"),
    "MIN": _at("spec", "blades", "min"),
    "MAX": _at("spec", "blades", "max"),
    **{state.upper(): _summed(state) for state in _BUCKET_STATES},
    "READY TASKS": _summed("readyTasks"),
    "NOTE": lambda pool: (
        trouble(pool) or "; ".join(dict.fromkeys(it["reason"] for it in pool["status"]["buckets"] if it["reason"]))
    ),
}
BUCKETS: Columns = {
    "SIZE": _at("size"),
    "READY TASKS": _at("readyTasks"),
    **{state.upper(): _at(state) for state in _BUCKET_STATES},
    "WHY NO MORE START": _at("reason"),
}
TIERS: Columns = {
    "NAME": _at("metadata", "name"),
    "PRIORITY": _at("spec", "priority"),
    "STATE": _paused,
    "MODE": _at("spec", "schedulingMode"),
    "JOBS": _at("status", "jobs"),
    "RUNNING": _at("status", "runningTasks"),
}
LIMITS: Columns = {
    "NAME": _at("metadata", "name"),
    "IN USE": _at("status", "inUse"),
    "OUTSIDE": _at("status", "inUseOutside"),
    "MAX": _at("spec", "max"),
    "COUNTING": _at("spec", "counting"),
    "PER OWNER": _at("spec", "maxPerOwner"),
    "PER JOB": _at("spec", "maxPerJob"),
    "PER HOST": _at("spec", "maxPerHost"),
}
HOLDERS: Columns = {field.upper(): _at(field) for field in ("jid", "title", "owner", "tasks", "hosts")}
BRANCHES: Columns = {
    "BRANCH": lambda branch: branch.get("label") or branch["spec"]["path"],
    "PRIORITY": _at("spec", "priority"),
    "STATE": _paused,
    "ENTITLED": lambda branch: f"{branch['status']['entitledShare']:.0%}",
    "ACTUAL": lambda branch: f"{branch['status']['actualShare']:.0%}",
    "RUNNING": _at("status", "runningTasks"),
    "MAX": _at("spec", "maxRunningTasks"),
    "JOBS": _at("status", "jobsTotal"),
    "SOLVES BY": lambda branch: "{solveMethod}, {solveNeed}".format_map(branch["spec"]),
}
EVENTS: Columns = {
    "TIME": lambda event: local_time(event["time"]),
    "WHO": _at("who"),
    "ACTION": _at("action"),
    "DETAIL": _at("detail"),
}
DELETED: Columns = {
    "JID": _at("jid"),
    "TITLE": _at("title"),
    "OWNER": _at("owner"),
    "DELETED": lambda job: local_time(job["deleted"]),
}
SUBTASKS: Columns = {"TID": _at("tid"), "TITLE": _at("title"), "STATE": _at("state"), "SUBTASKS": _at("children")}
IMAGES: Columns = {"TID": _at("tid"), "PATH": _at("path")}
TOKENS: Columns = {
    "NAME": _at("name"),
    "USER": _at("user"),
    "ROLE": _at("role"),
    "CREATED": lambda token: local_time(token["created"]),
}


def as_tree(branches: list[Any]) -> Iterator[Any]:
    """Parents first, each with a `label` that draws its place. One whose parent is not listed shows its path."""
    listed = {branch["spec"]["path"] for branch in branches}
    children: dict[str | None, list[Any]] = {}
    for branch in branches:
        parent = branch["status"]["parentPath"]
        children.setdefault(parent if parent in listed else None, []).append(branch)

    def below(parent: str, indent: str) -> Iterator[Any]:
        for branch in (siblings := children.get(parent, [])):
            path, last = branch["spec"]["path"], branch is siblings[-1]
            yield branch | {"label": f"{indent}{'└─' if last else '├─'} {path.rpartition('/')[2]}"}
            yield from below(path, indent + ("   " if last else "│  "))

    for top in children.get(None, []):
        yield top
        yield from below(top["spec"]["path"], "")


def job_details(job: Any, overview: Any) -> str:
    lines = [f"Name: {job['metadata']['name']}"]
    failed = trouble(job) if job["status"]["phase"] == "Failed" else ""
    if failed:
        lines.append(f"Failed: {failed}")
    lines += [f"Held up: {it['message']}" for it in overview["obstacles"] if it["message"] != failed]
    steps = [render(STEPS, overview["steps"])] if overview["steps"] else []
    return "\n\n".join([render(JOBS, [overview["job"]]), *steps, "\n".join(map(clean, lines))])


def pool_details(pool: Any) -> str:
    buckets = pool["status"]["buckets"]
    return render(POOLS, [pool]) + (f"\n\n{render(BUCKETS, buckets)}" if buckets else "")


def causes(found: list[Any]) -> str:
    """The tids are written as `harrow retry` takes them."""
    blocks = []
    for cause in found:
        runs = (list(run) for _, run in groupby(enumerate(cause["tids"]), lambda it: it[1] - it[0]))
        hosts = ", ".join(f"{host} ({count})" for host, count in cause["hosts"].items())
        lines = [
            f"{counted(len(cause['tids']), 'task')}: {cause['reason']}",
            f"  Log:   {cause['line']}" if cause["line"] else "",
            f"  Tasks: {','.join(_span(run[0][1], run[-1][1]) for run in runs)}",
            f"  Hosts: {hosts}" if hosts else "",
        ]
        blocks.append("\n".join(clean(line) for line in lines if line))
    return "\n\n".join(blocks) or "No task has failed."


def task_details(task: Any) -> str:
    needs = ", ".join(_span(first, last) for first, last in task["needs"])
    lines = [
        f"Task {task['tid']}: {task['title']}",
        f"State:   {task['state']}" + (f" ({task['reason']})" if task["reason"] else ""),
        *(f"Command: {shlex.join(command)}" for command in task["commands"]),
    ]
    if needs:
        lines.append(f"Needs:   tasks {needs}")
    return "\n".join(map(clean, lines)) + (f"\n\n{render(ATTEMPTS, task['history'])}" if task["history"] else "")
