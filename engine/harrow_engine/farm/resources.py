"""Tiers, pools, branches, limits and settings coming into force."""

import uuid
from collections.abc import Iterable

from harrow.resources import Branch, Resource
from harrow.resources.branch import normalise_path
from harrow_engine.farm.farm import Farm
from harrow_engine.policy import AUTOMATIC_LABEL, branch_name, subject
from harrow_engine.settings import Settings
from harrow_engine.state.branch import paths_down_to
from harrow_engine.state.job import Job

MAX_BRANCHES = 10_000


def configure(farm: Farm, settings: Settings) -> None:
    farm.policy.configure(settings)
    farm.index.stale = True
    watch_outside_use(farm, farm.policy.limits)


def put(farm: Farm, resource: Resource) -> None:
    policy, kind, name = farm.policy, resource.kind, subject(resource)
    known, before = policy.resources[kind].get(resource.name), policy.specs[kind].get(name)
    same_subject = policy.resource(kind, name) is known and (known is None or subject(known) == name)
    same_subject &= (kind, name) not in policy.faults
    policy.put(resource)
    farm.remember(kind, resource.name, resource.manifest())
    farm.index.follow_edit(kind, name, before if same_subject else None)
    if kind == "Limit":
        watch_outside_use(farm, [name])


def remove(farm: Farm, kind: str, name: str) -> None:
    farm.policy.remove(kind, name)
    farm.remember(kind, name, None)
    farm.index.stale = True


def watch_outside_use(farm: Farm, limits: Iterable[str]) -> None:
    for name in limits:
        if (outside := farm.policy.limits[name].outside) and outside.until.timestamp() > farm.now():
            farm.timers.on(outside.until.timestamp(), farm.index.reopen, farm.index.limit(name))


def land(farm: Farm, job: Job) -> str:
    """The path of the deepest branch on the way to the one that a job asks for, creating those that may be created."""
    farm.index.refresh()
    tree = farm.index.tree
    branch = tree.root
    for path in paths_down_to(normalise_path(job.spec.branch)):
        if path not in tree.branches:
            if not branch.spec.create_children or len(tree.branches) >= MAX_BRANCHES:
                break
            # Tractor's priorities rank jobs whoever owns them, which takes one queue.
            solve_jobs = bool(job.spec.spooled) or (branch.spec.solve_jobs and branch is not tree.root)
            inherited = {"solveMethod": branch.spec.solve_method, "solveNeed": branch.spec.solve_need}
            metadata = {"name": branch_name(path), "uid": str(uuid.uuid4()), "labels": {AUTOMATIC_LABEL: "true"}}
            created = Branch.parse({"metadata": metadata, "spec": {"path": path, "solveJobs": solve_jobs, **inherited}})
            farm.policy.put(created)
            farm.remember("Branch", created.name, created.manifest())
            tree.grow(path)
        branch = tree.branches[path]
    return branch.path


def date_branches(farm: Farm) -> None:
    """Keep each branch's creation time across restarts."""
    branches, dated = farm.index.tree.branches, farm.documents["branch created"]
    names = set(map(branch_name, branches))  # a path can be too long for a key
    for name in dated.keys() - names:
        farm.remember("branch created", name, None)
    for name in names - dated.keys():
        farm.remember("branch created", name, farm.now())
    farm.index.tree.reshaped = False
