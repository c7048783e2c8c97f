"""The order among siblings: of branches and queues in a branch, and of jobs in a queue."""

import math

from harrow.resources.branch import BranchSpec
from harrow.resources.tier import SchedulingMode
from harrow_engine.policy import Policy
from harrow_engine.state.branch import Branch, Queue
from harrow_engine.state.contender import Contender
from harrow_engine.state.job import Job
from harrow_engine.state.ranking import Rank

QUEUE_PRIORITY = 99
LOG_WEIGHT_PER_POINT = math.log(1.1)


def usage(contender: Contender, judge: BranchSpec) -> int:
    return contender.running_slots if judge.solve_need == "capacity" else contender.running_tasks


def _surplus(priority: float, contender: Contender, judge: BranchSpec) -> float:
    """Minus the logarithm of `1.1^priority / (usage + 1)`, which itself would overflow."""
    return math.log(usage(contender, judge) + 1) - priority * LOG_WEIGHT_PER_POINT


def priority_of(child: Branch | Queue) -> float:
    if isinstance(child, Branch):
        return child.spec.priority
    return child.parent.spec.owner_priorities.get(child.owner, QUEUE_PRIORITY)


def child_rank(child: Branch | Queue) -> Rank:
    if child.parent is None:
        return (child,)
    judge, priority = child.parent.spec, priority_of(child)
    standing = -priority if judge.solve_method == "order" else _surplus(priority, child, judge)
    return standing, child.served, child.serial, child


def mode_of(policy: Policy, tier: str) -> SchedulingMode:
    spec = policy.tiers.get(tier)
    return (spec and spec.scheduling_mode) or policy.settings.scheduling.mode


def job_rank(job: Job, mode: SchedulingMode) -> Rank:
    """Every mode gives the same shape, since jobs of all tiers stand in one ranking."""
    priority = job.spec.priority
    match mode:
        case "P+FIFO":
            return -priority, 0, 0, job.jid, job
        case "P+RR":
            return -priority, 0, job.served, job.jid, job
        case "P+ATCL":
            return -priority, job.running_tasks, 0, job.jid, job
        case "P+ATCL+RR":
            return -priority, job.running_tasks, job.served, job.jid, job
        case "Weighted":
            assert job.parent
            return _surplus(priority, job, job.parent.parent.spec), 0, job.served, job.jid, job
