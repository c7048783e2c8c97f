"""The scheduling order as the manual states it, worked out from nothing for every choice.

It reads the farm's specs, task states and running attempts, and none of the scheduler's counters, lists or rules.
"""

import math
import re
from collections import namedtuple
from functools import cache
from itertools import count

from harrow_engine.graph.tasks import READY

Task = namedtuple("Task", "job tid")
BRANCH_DEFAULTS = {"priority": 99, "solve_method": "priority", "solve_need": "tasks", "owner_priorities": {}}

# The service expressions that random jobs use, and what each means.
SERVICES = {
    "": lambda keys, blade: True,
    "linux": lambda keys, blade: "linux" in keys,
    "GPU": lambda keys, blade: "gpu" in keys,
    "linux && !gpu": lambda keys, blade: "linux" in keys and "gpu" not in keys,
    "h1 || gpu": lambda keys, blade: "h1" in keys or "gpu" in keys,
    "'h?',!h2": lambda keys, blade: "h2" not in keys,
    "@.mem > 8": lambda keys, blade: blade.metrics.get("mem", 0) > 8,
}


@cache
def lineage(path):
    parts = path.strip("/").split("/")
    return ["/", *("/" + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1) if path != "/")]


class Reference:
    def __init__(self, farm):
        self.farm, self.policy = farm, farm.policy
        self.turns, self.served, self.starts = count(1), {}, []

    def note(self, attempt):
        turn = next(self.turns)
        self.served |= dict.fromkeys(self.route(attempt.job), turn)
        rated = [path for path in lineage(attempt.job.memo.branch) if self.branch(path, "max_tasks_per_second")]
        self.starts += [(path, attempt.started) for path in rated]

    def forget_removed_branches(self):
        there = {"/", *(above for path in self.policy.branches for above in lineage(path))}
        self.served = {node: turn for node, turn in self.served.items() if node[0] == "job" or node[1] in there}
        self.starts = [start for start in self.starts if start[0] in there]

    def branch(self, path, field):
        spec = self.policy.branches.get(path)
        return getattr(spec, field) if spec else BRANCH_DEFAULTS.get(field)

    def route(self, job):
        path = job.memo.branch
        owner = "" if self.branch(path, "solve_jobs") else job.owner
        return [*(("branch", above) for above in lineage(path)), ("queue", path, owner), ("job", job.jid)]

    def running(self):
        return [attempt for blade in self.farm.blades.values() for attempt in blade.attempts.values()]

    def ready(self):
        """But for those behind a task of the same step, where neither has run before."""
        first = {}
        for job in self.farm.jobs.values():
            for tid in (tid for tid, state in enumerate(job.tasks.states) if state == READY):
                first.setdefault((job, job.tasks.step(tid), tid in job.histories and tid), Task(job, tid))
        return list(first.values())

    # What may run where

    def fits(self, task, blade):
        step = step_of(task)
        used = [attempt.taken for attempt in blade.attempts.values()]
        slots, gpus = sum(taken.slots for taken in used), sum(taken.gpus for taken in used)
        has = blade.facts.capacity
        return slots + step.slots <= has.slots and gpus + gpus_of(step) <= has.gpus

    def pools(self, blade):
        said = self.farm.documents["blade settings"].get(blade.name, {})
        return list(said.get("pools", blade.facts.pools)), said.get("excluded_pools", blade.facts.excluded_pools)

    def suits(self, task, blade):
        """Whether the blade could run the task if the farm were idle."""
        spec, step, host = task.job.spec, step_of(task), blade.facts.host
        assigned, excluded = self.pools(blade)
        masks = [
            (self.branch(path, "hosts_mask"), self.branch(path, "hosts_mask_exclude"))
            for path in lineage(task.job.memo.branch)
        ]
        return (
            blade.connected
            and not (blade.draining or blade.closed or blade.host.closed or blade.host.benched_until > self.farm.now())
            and spec.pool not in excluded
            and (spec.pool in assigned or not spec.pool_exclusive)
            and step.slots <= blade.facts.capacity.slots
            and gpus_of(step) <= blade.facts.capacity.gpus
            and SERVICES[step.service]({*blade.facts.provides, blade.name, host}, blade)
            and all(re.fullmatch(mask or ".*", host) and not re.fullmatch(bar or "", host) for mask, bar in masks)
        )

    def permitted(self, task, blade):
        job, spec, now, running = task.job, task.job.spec, self.farm.now(), self.running()
        tier = self.policy.tiers.get(spec.tier)
        history = job.histories.get(task.tid)
        avoided = history.failed_hosts if history and history.avoid_until > now else ()
        others = (other for other in self.farm.blades.values() if other.facts.host not in avoided)
        return (
            tier is not None
            and not (tier.paused or spec.paused or job.memo.halted)
            and spec.pool in self.policy.pools
            and not (spec.after and now < spec.after.timestamp())
            and not job.memo.awaited
            and below(len(running), self.farm.settings.scheduling.max_concurrent_dispatch or None)
            and below(sum(attempt.job is job for attempt in running), spec.max_active)
            and self.suits(task, blade)
            and all(self.branch_permits(path, blade.facts.host) for path in lineage(job.memo.branch))
            and all(self.limit_permits(name, job, blade.facts.host) for name in step_of(task).limits)
            and not (blade.facts.host in avoided and any(self.suits(task, other) for other in others))
        )

    def branch_permits(self, path, host):
        hosts = [attempt.blade.facts.host for attempt in self.running() if path in lineage(attempt.job.memo.branch)]
        recent = sum(where == path and when + 1 > self.farm.now() for where, when in self.starts)
        return (
            not self.branch(path, "paused")
            and below(len(hosts), self.branch(path, "max_running_tasks"))
            and below(hosts.count(host), self.branch(path, "max_running_tasks_per_host"))
            and below(recent, self.branch(path, "max_tasks_per_second"))
        )

    def limit_permits(self, name, job, host):
        if (limit := self.policy.limits.get(name)) is None:
            return False
        holders = [(it.job, it.blade.facts.host) for it in self.running() if name in it.command.options.limits]
        holders.append((job, host))
        outside = limit.outside.count if limit.outside and self.farm.now() < limit.outside.until.timestamp() else 0

        def within(cap, counts):
            hosts = [where for holder, where in holders if counts(holder)]
            return cap is None or len(set(hosts) if limit.counting == "perHost" else hosts) <= cap

        return (
            within(None if limit.max is None else limit.max - outside, lambda holder: True)
            and within(limit.max_per_owner, lambda holder: holder.owner == job.owner)
            and within(limit.max_per_job, lambda holder: holder is job)
            and below(sum(where == host for _, where in holders) - 1, limit.max_per_host)
        )

    # The order

    def best(self, tasks, blade):
        """Those that could come first. There are several only among siblings that have never been served."""
        assigned, _ = self.pools(blade)

        def band(task):
            spec = task.job.spec
            pool = assigned.index(spec.pool) if spec.pool in assigned else len(assigned)
            return -self.policy.tiers[spec.tier].priority, pool, spec.tier

        return self.descend(least(tasks, band), 1) if tasks else []

    def descend(self, tasks, depth):
        groups = {}
        for task in tasks:
            groups.setdefault(self.route(task.job)[depth], []).append(task)
        winners = least(list(groups), lambda node: self.standing(node, groups[node][0].job))
        if winners[0][0] == "job":
            return [min(groups[winners[0]], key=lambda task: task.tid)]
        return [task for node in winners for task in self.descend(groups[node], depth + 1)]

    def standing(self, node, job):
        judge = lineage(node[1])[-2] if node[0] == "branch" else job.memo.branch
        own = [attempt for attempt in self.running() if node in self.route(attempt.job)]
        usage = sum(it.taken.slots for it in own) if self.branch(judge, "solve_need") == "capacity" else len(own)
        served = self.served.get(node, 0)

        def need(priority):
            return -math.log(1.1**priority / (usage + 1))

        if node[0] == "job":
            priority = job.spec.priority
            mode = self.policy.tiers[job.spec.tier].scheduling_mode or self.farm.settings.scheduling.mode
            if mode == "Weighted":
                return need(priority), served, job.jid
            return -priority, len(own) if "ATCL" in mode else 0, served if "RR" in mode else 0, job.jid
        if node[0] == "branch":
            priority = self.branch(node[1], "priority")
        else:
            priority = self.branch(judge, "owner_priorities").get(node[2], 99)
        return -priority if self.branch(judge, "solve_method") == "order" else need(priority), served


def step_of(task):
    return task.job.spec.steps[task.job.tasks.step(task.tid).number]


def gpus_of(step):
    return step.resources.gpus if step.resources else 0


def below(used, cap):
    return cap is None or used < cap


def least(items, key):
    keys = [key(item) for item in items]
    return [item for item, value in zip(items, keys, strict=True) if value == min(keys)]
