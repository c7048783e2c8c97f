"""The status of each kind of resource, as the API shows it and the operator writes it."""

import math
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from harrow import resources
from harrow.resources import Resource
from harrow_engine import why
from harrow_engine.elastic.planner import Plan
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.farm import faults
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DETACHED, DONE, ERROR, READY, SKIPPED
from harrow_engine.policy import branch_name
from harrow_engine.restoring import restore
from harrow_engine.scheduler import ranks
from harrow_engine.state.branch import Branch, Queue
from harrow_engine.state.job import Job

Status = dict[str, Any]
T = TypeVar("T")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def condition(resource: Resource | None, kind: str, holds: bool, reason: str, message: str = "") -> dict[str, Any]:
    observed = {"observedGeneration": resource.metadata.generation} if resource else {}
    return {"type": kind, "status": str(holds), "reason": reason, "message": message, **observed}


def task_counts(job: Job) -> dict[str, int]:
    counts = job.counts
    return {
        "total": sum(counts) - counts[DETACHED],
        "blocked": counts[BLOCKED],
        "ready": counts[READY],
        "active": counts[ACTIVE],
        "done": counts[DONE] + counts[SKIPPED],
        "error": counts[ERROR],
    }


def shown(farm: Farm, job: Job, show: Callable[[Farm, Job], T]) -> T:
    """Show a job. One that cannot be shown is set aside, and a stand-in that says why is shown in its place."""
    try:
        return show(farm, job)
    except Exception as error:
        cause = faults.contain(farm, error, job if farm.jobs.get(job.jid) is job else None, changed=False)
    metadata = {"name": job.name, "uid": job.uid, "generation": job.resource.metadata.generation}
    stand_in = Job(job.jid, restore(resources.Job, {"metadata": metadata, "spec": {"owner": job.owner}}), job.submitted)
    stand_in.started, stand_in.ended, stand_in.failed = job.started, job.ended, job.failed
    stand_in.counts, stand_in.memo.branch, stand_in.fault = job.counts, job.memo.branch, cause
    return show(farm, stand_in)


def job_status(farm: Farm, job: Job) -> Status:
    times = {"submitTime": job.submitted, "startTime": job.started, "endTime": job.ended}
    times["expectedEndTime"] = job.expectation.finish if job.ended is None else None
    return {
        "observedGeneration": job.resource.metadata.generation,
        "jid": job.jid,
        "phase": job.phase,
        "tasks": task_counts(job),
        "branch": job.memo.branch,
        "conditions": _job_conditions(farm, job) + _set_aside(job.resource, job.fault),
        **{name: timestamp(time) for name, time in times.items() if time is not None},
    }


def _set_aside(resource: Resource | None, fault: str) -> list[dict[str, Any]]:
    return [condition(resource, "SetAside", True, "Fault", fault)] if fault else []


def _job_conditions(farm: Farm, job: Job) -> list[dict[str, Any]]:
    resource, errors = job.resource, job.counts[ERROR]
    if job.ended is None:
        obstacle = next((obstacle for obstacle, _ in why.obstacles(farm, job)), None)
        waiting = [condition(resource, "Waiting", True, obstacle.reason, why.summary(obstacle))] if obstacle else []
        if not (job.spec.deadline and (cause := job.expectation.late_because)):
            return waiting
        return [*waiting, condition(resource, "Late", True, "DeadlineMissed", f"it will miss its deadline: {cause}")]
    if not job.failed:
        return [condition(resource, "Complete", True, "Succeeded")]
    if job.memo.halted:
        return [condition(resource, "Failed", True, "KeptFailing", job.memo.halted)]
    if job.memo.store_lost and job.started is None:
        message = f"the store lost this job while it was {job.memo.store_lost}; a retry runs all of it again"
        return [condition(resource, "Failed", True, "StoreLost", message)]
    message = f"{errors} task{'s' * (errors > 1)} failed" if errors else "a closing command failed"
    return [condition(resource, "Failed", True, "TasksFailed", message)]


def policy_statuses(farm: Farm, kind: str, plans: dict[Bucket, Plan]) -> dict[str, Status]:
    """For everything of a kind that is in force, by its subject."""
    farm.index.refresh()
    others = {"Tier": _tier_statuses, "Limit": _limit_statuses, "Branch": _branch_statuses}
    for tries_left in 2, 1, 0:  # by the third, what is to blame has been set aside
        try:
            statuses = _pool_statuses(farm, plans) if kind == "Pool" else others[kind](farm)
            break
        except Exception as error:
            faults.contain(farm, error)
            if not tries_left:
                raise
    for (faulty_kind, name), fault in farm.policy.faults.items():
        if faulty_kind == kind and name in statuses:
            resource = farm.policy.resource(kind, name)
            not_ready = [condition(resource, "Ready", False, "SetAside", fault)] if kind == "Pool" else []
            statuses[name]["conditions"] = not_ready + _set_aside(resource, fault)
    return statuses


def _tier_statuses(farm: Farm) -> dict[str, Status]:
    statuses = {name: {"jobs": 0, "runningTasks": 0} for name in farm.policy.tiers}
    for job in farm.unfinished:
        if status := statuses.get(job.spec.tier):
            status["jobs"] += 1
            status["runningTasks"] += job.running_tasks
    return statuses


def _limit_statuses(farm: Farm) -> dict[str, Status]:
    limits = map(farm.index.limit, farm.policy.limits)
    return {limit.name: {"inUse": limit.used(), "inUseOutside": limit.outside(farm.now())} for limit in limits}


def _pool_statuses(farm: Farm, plans: dict[Bucket, Plan]) -> dict[str, Status]:
    """A pool at zero blades is Ready; one whose launches fail is not."""
    statuses: dict[str, Status] = {
        name: {
            "blades": 0,
            "buckets": [],
            "conditions": [condition(farm.policy.resource("Pool", name), "Ready", True, "Ready")],
        }
        for name in farm.policy.pools
    }
    for bucket, plan in plans.items():
        if status := statuses.get(bucket.pool):
            demand = {"size": bucket.size, "readyTasks": plan.ready_tasks, "owners": plan.owners, "reason": plan.reason}
            status["buckets"].append(demand | plan.counts())
            status["blades"] += len(plan.states)
            if trouble := plan.trouble:
                resource = farm.policy.resource("Pool", bucket.pool)
                status["conditions"] = [condition(resource, "Ready", False, trouble.reason, trouble.message)]
    return statuses


def _branch_statuses(farm: Farm) -> dict[str, Status]:
    statuses: dict[str, Status] = {}
    archived: Counter[str] = Counter()
    for (path, _), count in farm.archived.items():
        archived[farm.index.tree.nearest(path)] += count

    def visit(branch: Branch, entitled: float, actual: float) -> Status:
        status = statuses[branch.path] = {
            "name": branch.path,
            "parentPath": branch.parent.path if branch.parent else "",
            "creationTime": timestamp(farm.documents["branch created"].get(branch_name(branch.path), farm.now())),
            "branches": len(branch.children),
            "jobs": branch.jobs + archived[branch.path],
            "runningTasks": branch.running_tasks,
            "runningCapacity": branch.running_slots,
            "entitledShare": round(entitled, 3),
            "actualShare": round(actual, 3),
        }
        shares, used = _entitlements(branch), ranks.usage(branch, branch.spec) or 1
        below = [
            visit(child, entitled * shares.get(child, 0), actual * ranks.usage(child, branch.spec) / used)
            for _, child in sorted(branch.children.items())
        ]
        status["branchesTotal"] = len(below) + sum(child["branchesTotal"] for child in below)
        status["jobsTotal"] = status["jobs"] + sum(child["jobsTotal"] for child in below)
        return status

    root = farm.index.tree.root
    visit(root, 1, float(bool(root.running_tasks)))
    return statuses


def _entitlements(branch: Branch) -> dict[Branch | Queue, float]:
    """Each child's part of the branch, among those that run something or could. An idle one lends its share."""
    children: list[Branch | Queue] = [*branch.children.values(), *branch.queues.values()]
    busy = {
        child: ranks.priority_of(child) for child in children if child.running_tasks or (child.rank and child.waiting)
    }
    top = max(busy.values(), default=0)
    by_order = branch.spec.solve_method == "order"
    weights = {
        child: float(priority == top) if by_order else math.exp((priority - top) * ranks.LOG_WEIGHT_PER_POINT)
        for child, priority in busy.items()
    }
    total = sum(weights.values())
    return {child: weight / total for child, weight in weights.items()}
