"""Requests to the Kubernetes API, as plain JSON. Each has a deadline, and fails with one of Harrow's own errors."""

import asyncio
import json
from typing import Any

import aiohttp
from kubernetes.aio import client, config
from pydantic import TypeAdapter, ValidationError

from harrow.errors import Conflict, Forbidden, HarrowError, Invalid, NotFound, TooLarge, Unavailable
from harrow.resources import PLURALS
from harrow.resources.common import API_VERSION

Body = dict[str, Any]

TIMEOUT_SECONDS = 10
MOST_AT_ONCE = 16
MOST_REVIEWS_AT_ONCE = 4  # anyone can cause a review, and a flood of them must leave room for the operator's work
PAGE = 500
MERGE_PATCH, JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
COLLECTIONS = {kind: (API_VERSION, plural) for kind, plural in PLURALS.items()} | {
    "Deployment": ("apps/v1", "deployments"),
    "Pod": ("v1", "pods"),
    "Event": ("v1", "events"),
    "ServiceAccount": ("v1", "serviceaccounts"),
}
_OBJECT = TypeAdapter(Body)
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_ERRORS: dict[int, type[HarrowError]] = {400: Invalid, 403: Forbidden, 404: NotFound, 409: Conflict, 422: Invalid}


class Kubernetes:
    """Only ever the cluster that this pod runs in: no kubeconfig is read."""

    def __init__(self, namespace: str) -> None:
        self.namespace, configuration = namespace, client.Configuration()
        try:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        except config.ConfigException as error:
            raise Invalid(f"--kubernetes works only in a pod with a service account: {error}") from None
        self.client = client.ApiClient(configuration)
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._review_turns = asyncio.Semaphore(MOST_REVIEWS_AT_ONCE)

    def path(self, kind: str, *below: str) -> str:
        version, plural = COLLECTIONS[kind]
        return "/".join(["/api" if version == "v1" else "/apis", version, "namespaces", self.namespace, plural, *below])

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        **query: str,
    ) -> Body:
        headers = {"Content-Type": content_type, "Accept": accept, "User-Agent": "harrow"}
        turns = (
            self._review_turns if path.startswith(("/apis/authentication.", "/apis/authorization.")) else self._turns
        )
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), turns:
                _, url, headers, *_ = await self.client.param_serialize(
                    method, path, query_params=list(query.items()), header_params=headers, auth_settings=["BearerToken"]
                )
                response = await self.client.call_api(method, url, headers, body)
                data = await response.read()  # type: ignore[no-untyped-call]
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"Kubernetes cannot be reached: {str(error) or 'it did not answer in time'}") from None
        if response.status >= 300:
            raise _refusal(response.status, data)
        try:
            return _OBJECT.validate_json(data)
        except ValidationError:  # as when a proxy answers with a page of its own
            raise Unavailable(
                f"the answer from Kubernetes is not JSON: {data[:200].decode(errors='replace')}"
            ) from None

    async def user_of(self, token: str, *audiences: str) -> Body | None:
        """Without an audience, the token must be one for Kubernetes itself."""
        review = {"spec": {"token": token, "audiences": audiences}}
        status = (await self.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review))["status"]
        proven = status.get("authenticated") and set(audiences) <= set(status.get("audiences", []))
        return status["user"] if proven else None

    async def list(self, kind: str, only_metadata: bool = False, **selectors: str) -> list[Body]:
        accept, query = _ONLY_METADATA if only_metadata else "application/json", selectors | {"limit": str(PAGE)}
        items: list[Body] = []
        while True:
            page = await self.call("GET", self.path(kind), accept=accept, **query)
            items += page["items"] or []
            if not (more := page["metadata"].get("continue")):
                return items
            query["continue"] = more

    async def delete(self, kind: str, name: str, uid: str | None, **options: int) -> Body:
        """This object, and never a newer one of its name."""
        return await self.call("DELETE", self.path(kind, name), {"preconditions": {"uid": uid}, **options})


def _refusal(status: int, data: bytes) -> HarrowError:
    try:
        message = json.loads(data)["message"]
    except (ValueError, LookupError, TypeError):
        message = data[:200].decode(errors="replace")
    if status == 413 or "request is too large" in message or "larger than max" in message:
        return TooLarge("it is too large for Kubernetes (1.5 MiB); use frames in place of many steps, or split it")
    if message.startswith("failed to create typed patch"):  # a 500, although the fault is the manifest's
        return Invalid(message.partition("): ")[2] or message)
    return _ERRORS[status](message) if status in _ERRORS else Unavailable(f"Kubernetes answered {status}: {message}")
