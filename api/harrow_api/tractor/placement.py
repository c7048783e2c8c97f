"""The site rule: which branch and which pool a spooled job belongs to, since its script names neither."""

import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import combinations

from harrow.resources.branch import normalise_path
from harrow.service import Service, parse_service
from harrow_api.tractor.script.statements import Notes
from harrow_engine.policy import Policy, is_automatic
from harrow_engine.scheduler.profiles import Traits, matches
from harrow_engine.state.capacity import Capacity

_AMPLE = {"mem": 1e9, "disk": 1e9, "ncpus": 1e9, "sa": 1e9, "cpu": 0}  # what a blade measures is not known yet
_MOST_KEYS_TRIED = 6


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


def pool_for(policy: Policy, services: Iterable[str], notes: Notes) -> str:
    asked = {text: parse_service(text) for text in services if text}
    for rule in policy.settings.tractor.site_rule.pools:
        if any(_asks_for(service, rule.key.casefold()) for service in asked.values()):
            return rule.pool
    # For each pool, the services that blades which are started for its jobs can meet.
    met: dict[str, set[str]] = {"default": set()}
    for name, pool in sorted(policy.pools.items()):
        if pool.blades:
            traits = Traits.in_pool(name, pool.blades, Capacity.of(pool.blades.slots, None))
            provided = {text for text, service in asked.items() if service.test(traits.held(service.atoms), _AMPLE)}
            for served in policy.pools.keys() & traits.pools:
                met.setdefault(served, set()).update(provided)
    best = max(met, key=lambda name: (len(met[name]), name == "default", bool(policy.pools[name].blades)))
    for text in sorted(set().union(*met.values()) - met[best]):
        notes.add(f"no blade is started for -service {{{text}}}: add {best} to the assignedPools of a pool that has it")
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
    patterns = (
        [pattern for rule in policy.pools[pool].env_keys for pattern in rule.keys] if pool in policy.pools else []
    )
    for key in keys:
        if key.partition(" ")[0] not in ("setenv", "default") and not any(fnmatchcase(key, it) for it in patterns):
            notes.add(f"the environment key {key} matches none of the envKeys of pool {pool}")
