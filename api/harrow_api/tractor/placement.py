"""The site rule: which branch and which pool a spooled job belongs to, since its script names neither."""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import combinations

from harrow.resources import Job
from harrow.resources.branch import normalise_path
from harrow.service import Service, all_of, parse_service
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.compiler import Script
from harrow_api.tractor.script.statements import Notes
from harrow_api.tractor.script.values import present, resource_name
from harrow_engine.graph.nodes import NodeOptions
from harrow_engine.policy import Policy, is_automatic
from harrow_engine.scheduler.profiles import Traits, matches
from harrow_engine.state.capacity import Capacity

_AMPLE = {"mem": 1e9, "disk": 1e9, "ncpus": 1e9, "sa": 1e9, "cpu": 0}  # what a blade measures is not known yet
_MOST_KEYS_TRIED = 6
_GENERAL_KEY = "PixarRender"  # it marks the blades for any work, and so for a job that asks for nothing


@dataclass
class _Offer:
    """Which of a job's services are met by the blades that serve a pool."""

    declared: set[str] = field(default_factory=set)
    started: set[str] = field(default_factory=set)  # by blades that may be started now
    has_image: bool = False  # a renderer's, as opposed to Harrow's own

    @property
    def worth(self) -> tuple[int, int, bool]:
        return len(self.started), len(self.declared), self.has_image


def _pool_with_notes(policy: Policy, script: Script) -> str:
    pool = pool_for(policy, script.spec.get("service", ""), script.fragment.kinds, script.notes)
    keys = [*tcl.split_list(script.attributes.get("envkey", "")), *script.environment_keys]
    note_unmatched_keys(policy, pool, dict.fromkeys(keys), script.notes)
    return pool


async def job_for(policy: Policy, script: Script, owner: str | None) -> Job:
    pool = await asyncio.to_thread(_pool_with_notes, policy, script)
    spec, projects = script.spec, tcl.split_list(script.attributes.get("projects", ""))
    stem = resource_name(spec.get("title", "").replace(".", "-"))[:40].strip("-") or "job"
    placed = {
        "owner": owner,
        "pool": pool,
        "branch": branch_for(policy, projects, spec.get("workingDir", "")),
    }
    spooled = {"graph": ""} | present(attributes=script.attributes, notes=list(script.notes))
    return Job.parse({"metadata": {"generateName": f"{stem}-"}, "spec": spec | placed | {"spooled": spooled}})


def branch_for(policy: Policy, projects: list[str], directory: str) -> str:
    rule = policy.settings.tractor.site_rule
    if rule.branch_by == "project" and projects:
        path = normalise_path(projects[0])
        resource = policy.resource("Branch", path)
        if rule.create_project_branches or (path in policy.branches and not (resource and is_automatic(resource))):
            return path
    if rule.branch_by != "none" and directory:
        folders = _folders(directory)
        for start in sorted(rule.directories, key=lambda start: -len(_folders(start))):
            if folders[: (depth := len(_folders(start)))] == _folders(start):
                return normalise_path(rule.directories[start].replace("*", "".join(folders[depth : depth + 1])))
    return "/"


def _folders(path: str) -> list[str]:
    return list(filter(None, posixpath.normpath(path.replace("\\", "/")).split("/")))


def pool_for(policy: Policy, of_job: str, options: Iterable[NodeOptions], notes: Notes) -> str:
    """For a thread, since a script can have as many services as commands."""
    services = {all_of(of_job, service) for service in {each.service for each in options} or {""}}
    pools, asked = dict(policy.pools), {text: parse_service(text) for text in services if text}
    for rule in policy.settings.tractor.site_rule.pools:
        if any(_asks_for(service, rule.key.casefold()) for service in asked.values()):
            return rule.pool
    wanted = asked or {_GENERAL_KEY: parse_service(_GENERAL_KEY)}
    offers: defaultdict[str, _Offer] = defaultdict(_Offer, default=_Offer())
    for name, pool in sorted(pools.items()):
        if blades := pool.blades:
            traits = Traits.in_pool(name, blades, Capacity.of(blades.slots, None))
            met = {text for text, service in wanted.items() if service.test(traits.held(service.atoms), _AMPLE)}
            for served in sorted(pools.keys() & traits.pools):
                offers[served].declared |= met & asked.keys()
                if blades.max and met:
                    offers[served].started |= met
                    offers[served].has_image |= bool(blades.template)
    best = max(offers, key=lambda name: (*offers[name].worth, name == "default", bool(pools[name].blades)))
    for text in sorted(set().union(*(offer.declared for offer in offers.values())) - offers[best].declared):
        notes.add(f"no blade is started for -service {{{text}}}: add {best} to the assignedPools of a pool that has it")
    if not offers[best].started and any(pool.blades and pool.blades.max for pool in pools.values()):
        notes.add(f"no blade is started for this job: no pool with a blades.max provides {{{min(wanted)}}}")
    return best


def _asks_for(service: Service, pattern: str) -> bool:
    """Whether having such a key can help a blade: `!gpu` names a key, and does not ask for it."""
    for key in (atom for atom in service.atoms if matches(pattern, [atom])):
        others = sorted(service.atoms - {key})[:_MOST_KEYS_TRIED]
        subsets = [{*subset} for size in range(len(others) + 1) for subset in combinations(others, size)]
        for held in [*subsets, {*service.atoms} - {key}]:
            if service.test(held | {key}, _AMPLE) and not service.test(held, _AMPLE):
                return True
    return False


def note_unmatched_keys(policy: Policy, pool: str, keys: Iterable[str], notes: Notes) -> None:
    spec = policy.pools.get(pool)
    patterns = [pattern for rule in (spec.env_keys if spec else ()) for pattern in rule.keys]
    for key in keys:
        if key.partition(" ")[0] not in ("setenv", "default") and not any(fnmatchcase(key, it) for it in patterns):
            notes.add(f"the environment key {key} matches none of the envKeys of pool {pool}")
