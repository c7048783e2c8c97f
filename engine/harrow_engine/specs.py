"""Where specs live. In a cluster Kubernetes holds them; without one, the engine's own copy is the only one."""

import uuid
from typing import Any, Protocol

from harrow.errors import Conflict, NotFound
from harrow.resources import Resource, parse_resource
from harrow.resources.common import merge_patch
from harrow_engine.intake import Intake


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
        if self._intake.current(resource.kind, resource.name):
            raise Conflict(f"{resource.kind} {resource.name} exists")
        metadata = resource.metadata.model_copy(update={"uid": str(uuid.uuid4()), "generation": 1})
        return resource.model_copy(update={"metadata": metadata})

    async def patch(self, current: Resource, patch: dict[str, Any]) -> Resource:
        latest = self._intake.current(current.kind, current.name)
        if latest is None or latest.metadata.uid != current.metadata.uid:
            raise NotFound(f"{current.kind} {current.name} has been deleted")
        patched = merge_patch(latest.manifest(), patch)
        return parse_resource(merge_patch(patched, {"metadata": {"generation": latest.metadata.generation + 1}}))

    async def delete(self, current: Resource) -> None:
        """There is no other copy to remove."""
