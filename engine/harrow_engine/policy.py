"""The tiers, pools, branches and limits in force. Field by field, a resource beats settings, which beat a built-in."""

import hashlib
import re
from functools import lru_cache
from typing import Any

from harrow.errors import Invalid
from harrow.resources import Branch, Resource
from harrow.resources.branch import BranchSpec, normalise_path
from harrow.resources.common import GROUP, Model, merge_patch
from harrow.resources.limit import LimitSpec
from harrow.resources.pool import PoolSpec
from harrow.resources.tier import TierSpec
from harrow_engine.restoring import restore
from harrow_engine.settings import Settings

AUTOMATIC_LABEL = f"{GROUP}/automatic"

_SPECS: dict[str, type[Model]] = {"Tier": TierSpec, "Pool": PoolSpec, "Branch": BranchSpec, "Limit": LimitSpec}
POLICY_KINDS = tuple(_SPECS)
_BUILT_IN: dict[str, dict[str, dict[str, Any]]] = {
    "Tier": {
        "admin": {"priority": 111},
        "rush": {"priority": 99},
        "default": {"priority": 50},
        "batch": {"priority": 10},
    },
    "Pool": {"default": {}},
    "Branch": {"/": {"path": "/", "createChildren": True, "solveJobs": True}},
    "Limit": {},
}
# In force in place of what is set aside. Whatever depends on it waits, since its caps or its software are unknown.
_STAND_INS: dict[str, dict[str, Any]] = {
    "Tier": {"paused": True},
    "Pool": {},
    "Branch": {"paused": True},
    "Limit": {"max": 0},
}


def subject(resource: Resource) -> str:
    """What a resource describes: a branch goes by its path, and the others by name."""
    return resource.spec.path if isinstance(resource, Branch) else resource.name


def is_automatic(resource: Resource) -> bool:
    return resource.metadata.labels.get(AUTOMATIC_LABEL) == "true"


@lru_cache(maxsize=2**14)
def branch_name(path: str) -> str:
    """A valid and unique resource name for a branch that nobody named."""
    if path == "/":
        return "root"
    readable = re.sub(r"[^a-z0-9]+", "-", path.lower())[:40].strip("-") or "branch"
    return f"{readable}-{hashlib.sha256(path.encode()).hexdigest()[:8]}"


class Policy:
    def __init__(self, settings: Settings) -> None:
        self.resources: dict[str, dict[str, Resource]] = {kind: {} for kind in _SPECS}  # by name
        self._claims: dict[tuple[str, str], dict[str, Resource]] = {}  # by kind and subject, then by name
        self.faults: dict[tuple[str, str], str] = {}  # by kind and subject: why it is set aside
        self._checked: tuple[Resource, object, Model] | None = None  # the last, with its base and the outcome
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Nothing changes if the settings clash with a resource. Whatever was set aside gets another try."""
        configured: dict[str, dict[str, dict[str, Any]]] = {
            "Tier": {name: spec.as_written() for name, spec in settings.tiers.items()},
            "Pool": {name: spec.as_written() for name, spec in settings.pools.items()},
            "Branch": {normalise_path(path): spec.as_written() for path, spec in settings.branches.items()},
            "Limit": {name: spec.as_written() for name, spec in settings.limits.items()},
        }
        base = merge_patch(_BUILT_IN, configured)
        subjects = [(kind, name) for kind in base for name in base[kind]] + list(self._claims)
        specs: dict[str, dict[str, Any]] = {kind: {} for kind in _SPECS}
        faults = {}
        for kind, name in subjects:
            try:
                specs[kind][name] = _layered(kind, name, base[kind].get(name), self.resource(kind, name))
            except Invalid as error:
                if (kind, name) not in self.faults:
                    raise
                specs[kind][name], faults[kind, name] = _stand_in(kind, name), str(error)
        self.settings, self._base, self._configured, self.specs, self.faults = settings, base, configured, specs, faults
        self.tiers: dict[str, TierSpec] = specs["Tier"]
        self.pools: dict[str, PoolSpec] = specs["Pool"]
        self.branches: dict[str, BranchSpec] = specs["Branch"]
        self.limits: dict[str, LimitSpec] = specs["Limit"]

    def resource(self, kind: str, name: str) -> Resource | None:
        """The resource in force for a subject. Of several Branches for one path, a declared one wins."""
        claims = self._claims.get((kind, name), {}).values()
        return min(claims, key=lambda claim: (is_automatic(claim), claim.name), default=None)

    def is_customised(self, kind: str, name: str) -> bool:
        """Whether a person's resource, or the settings, say anything about it."""
        resource = self.resource(kind, name)
        return name in self._configured[kind] or bool(resource and not is_automatic(resource))

    def set_aside(self, kind: str, name: str, cause: str) -> str:
        """Put a stand-in in its place. Returns the cause, which is what validation says if it has anything to say."""
        try:
            if resource := self.resource(kind, name):
                _SPECS[kind].parse(resource.spec.as_written())
        except Invalid as error:
            cause = f"spec.{error}"
        self.specs[kind][name], self.faults[kind, name] = _stand_in(kind, name), cause
        return cause

    def check(self, resource: Resource) -> None:
        """A thread may call it first, which spares `put` the work."""
        self._spec_with(resource)

    def _spec_with(self, resource: Resource) -> Model:
        base = self._base[resource.kind].get(subject(resource))
        if checked := self._checked:
            known, its_base, spec = checked
            same = known.spec is resource.spec and (known.name, is_automatic(known)) == (
                resource.name,
                is_automatic(resource),
            )
            if same and its_base is base:
                return spec
        spec = _layered(resource.kind, subject(resource), base, resource)
        self._checked = resource, base, spec
        return spec

    def put(self, resource: Resource) -> None:
        self.check(resource)
        self.remove(resource.kind, resource.name)
        self.claim(resource)
        self._update(resource.kind, subject(resource))

    def claim(self, resource: Resource) -> None:
        """Hold a resource without bringing it into force."""
        self.resources[resource.kind][resource.name] = resource
        self._claims.setdefault((resource.kind, subject(resource)), {})[resource.name] = resource

    def remove(self, kind: str, name: str) -> None:
        if resource := self.resources[kind].pop(name, None):
            claims = self._claims[kind, subject(resource)]
            del claims[name]
            if not claims:
                del self._claims[kind, subject(resource)]
            self._update(kind, subject(resource))

    def _update(self, kind: str, name: str) -> None:
        base, resource = self._base[kind].get(name), self.resource(kind, name)
        self.faults.pop((kind, name), None)
        if base is None and resource is None:
            del self.specs[kind][name]
        else:
            self.specs[kind][name] = self._spec_with(resource) if resource else _layered(kind, name, base, None)


def _layered(kind: str, name: str, base: dict[str, Any] | None, resource: Resource | None) -> Model:
    written = resource.spec.as_written() if resource else {}
    # An automatic branch holds only what it copied from its parent, so it yields to settings too.
    layers = (written, base or {}) if resource and is_automatic(resource) else (base or {}, written)
    try:
        return _SPECS[kind].parse(merge_patch(*layers))
    except Invalid as error:
        if resource and not _is_valid(kind, written):  # an earlier release took it, and so it stays in force
            return restore(_SPECS[kind], merge_patch(*layers))
        raise Invalid(f"{kind} {name}, together with the farm's settings for it: spec.{error}") from None


def _is_valid(kind: str, written: dict[str, Any]) -> bool:
    try:
        _SPECS[kind].parse(written)
    except Invalid:
        return False
    return True


def _stand_in(kind: str, name: str) -> Model:
    return restore(_SPECS[kind], _STAND_INS[kind] | ({"path": name} if kind == "Branch" else {}))
