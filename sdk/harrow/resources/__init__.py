"""The five kinds of resource. The CRDs and the API's schema are generated from these models."""

from typing import Any

from harrow.errors import Invalid
from harrow.resources.branch import Branch
from harrow.resources.common import Resource
from harrow.resources.job import Job
from harrow.resources.limit import Limit
from harrow.resources.pool import Pool
from harrow.resources.tier import Tier

__all__ = ["KINDS", "PLURALS", "Branch", "Job", "Limit", "Pool", "Resource", "Tier", "parse_resource"]

KINDS: dict[str, type[Resource]] = {"Job": Job, "Pool": Pool, "Branch": Branch, "Tier": Tier, "Limit": Limit}
PLURALS = {"Job": "jobs", "Pool": "pools", "Branch": "branches", "Tier": "tiers", "Limit": "limits"}


def parse_resource(manifest: Any) -> Resource:
    if not isinstance(manifest, dict):
        raise Invalid("a manifest is a mapping with apiVersion, kind, metadata and spec")
    kind = manifest.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise Invalid(f"kind: {'missing' if kind is None else repr(kind)}; it must be one of {', '.join(KINDS)}")
    return KINDS[kind].parse(manifest)
