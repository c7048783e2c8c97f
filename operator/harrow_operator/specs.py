"""Specs that Kubernetes holds. An edit through any of Harrow's doors is a write to the resource."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from harrow.errors import Conflict, Invalid, NotFound, Unavailable
from harrow.resources import Resource
from harrow.resources.common import merge_patch
from harrow_engine.restoring import revise
from harrow_operator.kubernetes import MERGE_PATCH, TIMEOUT_SECONDS, Body, Kubernetes
from harrow_operator.mirror import Mirror

_METADATA = ("name", "namespace", "labels", "annotations", "uid", "generation", "creationTimestamp")
_GITOPS_TOOLS = {
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
    "helm": "Helm",
}


async def resource_from(kind: str, body: Body, known: Resource | None) -> Resource:
    """Without what changes when only the status does. Of the status it keeps what outlives a lost store.

    What it has in common with `known` is not validated again.
    """
    manifest = {"kind": kind, "metadata": {name: body["metadata"].get(name) for name in _METADATA}}
    if kind == "Job" and (status := body.get("status")):
        manifest["status"] = {"jid": status.get("jid"), "phase": status.get("phase")}
    return await asyncio.to_thread(revise, known, manifest | {"spec": body.get("spec", {})})


class KubernetesSpecs:
    def __init__(
        self,
        kubernetes: Kubernetes,
        mirrors: dict[str, Mirror],
        in_step: asyncio.Event,
        warn: Callable[[Resource, str], None],
    ) -> None:
        self.kubernetes, self.mirrors, self.in_step, self.warn = kubernetes, mirrors, in_step, warn

    async def create(self, resource: Resource) -> Resource:
        await self._wait_until_in_step()
        path = self.kubernetes.path(resource.kind)
        body = await self.kubernetes.call("POST", path, resource.manifest(), fieldValidation="Strict")
        return await self._take(resource, body)

    async def patch(self, current: Resource, patch: dict[str, Any]) -> Resource:
        await self._wait_until_in_step()
        path = self.kubernetes.path(current.kind, current.name)
        patch = patch | {"metadata": merge_patch(patch.get("metadata"), {"uid": current.metadata.uid})}
        before = await self.kubernetes.call("GET", path)  # the patch itself takes the fields from their managers
        try:
            body = await self.kubernetes.call("PATCH", path, patch, MERGE_PATCH, fieldValidation="Strict")
        except Invalid as error:
            if "metadata.uid" in str(error):
                raise NotFound(f"{current.kind} {current.name} has been deleted") from None
            raise
        for it in before["metadata"].get("managedFields", []):
            if (tool := _GITOPS_TOOLS.get(it["manager"])) and (fields := list(_owned(it["fieldsV1"], patch))):
                self.warn(current, f"{tool} manages {', '.join(fields)}, and may revert this edit")
        return await self._take(current, body)

    async def delete(self, current: Resource) -> None:
        await self._wait_until_in_step()
        with suppress(NotFound, Conflict):  # it is gone already
            await self.kubernetes.delete(current.kind, current.name, current.metadata.uid)
        self.mirrors[current.kind].drop({"metadata": {"name": current.name, "uid": current.metadata.uid}})

    async def _wait_until_in_step(self) -> None:
        """Before that, a new job could be given the jid of one that the store has lost."""
        try:
            await asyncio.wait_for(self.in_step.wait(), TIMEOUT_SECONDS)
        except TimeoutError:
            raise Unavailable("the server has yet to read the farm's resources from Kubernetes") from None

    async def _take(self, known: Resource, body: Body) -> Resource:
        self.mirrors[known.kind].put(body)
        return await resource_from(known.kind, body, known)


def _owned(managed: Body, patch: Body, prefix: str = "") -> Iterator[str]:
    """The fields of a merge patch that are in one manager's `fieldsV1`."""
    for name, value in patch.items():
        if (below := managed.get(f"f:{name}")) is not None:
            yield from (
                _owned(below, value, f"{prefix}{name}.") if below and isinstance(value, dict) else [prefix + name]
            )
