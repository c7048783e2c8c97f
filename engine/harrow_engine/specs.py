"""Where specs live. In a cluster Kubernetes holds them; without one, the engine's own copy is the only one."""

import asyncio
import uuid
from typing import Any, Protocol

from harrow.errors import Conflict, NotFound
from harrow.resources import Resource
from harrow.resources.common import merge_patch
from harrow_engine.intake import Intake
from harrow_engine.restoring import revise


class Specs(Protocol):
    """Each write answers with the resource as it now stands, which the caller passes to `Intake.accept`."""

    async def create(self, resource: Resource) -> Resource:
        """Raises Conflict if the name is taken."""
        ...

    async def patch(self, current: Resource, patch: dict[str, Any]) -> Resource:
        """Apply a JSON merge patch, to this resource and not to a newer one of its name."""
        ...

    async def delete(self, current: Resource) -> None: ...


class StoredSpecs:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    async def create(self, resource: Resource) -> Resource:
        job = self._intake.farm.jobs_by_name.get(resource.name) if resource.kind == "Job" else None
        if self._intake.current(resource.kind, resource.name) and not (job and job.memo.left_cluster):
            raise Conflict(f"{resource.kind} {resource.name} exists")
        metadata = resource.metadata.model_copy(update={"uid": str(uuid.uuid4()), "generation": 1})
        return resource.model_copy(update={"metadata": metadata})

    async def patch(self, current: Resource, patch: dict[str, Any]) -> Resource:
        latest = self._intake.current(current.kind, current.name)
        if latest is None or latest.metadata.uid != current.metadata.uid:
            raise NotFound(f"{current.kind} {current.name} has been deleted")
        return await asyncio.to_thread(_patched, latest, patch)

    async def delete(self, current: Resource) -> None:
        """There is no other copy to remove."""


def _patched(resource: Resource, patch: dict[str, Any]) -> Resource:
    manifest = merge_patch(resource.manifest(), patch)
    return revise(resource, merge_patch(manifest, {"metadata": {"generation": resource.metadata.generation + 1}}))
