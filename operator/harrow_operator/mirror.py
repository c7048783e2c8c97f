"""The latest that is known of one kind of object, from watches, lists and the answers to our own writes."""

import logging
from collections.abc import Callable
from contextlib import suppress

from harrow.errors import NotFound
from harrow_engine.state.summary import SUBMITTED_ANNOTATION
from harrow_operator.kubernetes import Body, Kubernetes

log = logging.getLogger(__name__)

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
REMEMBERED_DELETIONS = 20_000


def version(body: Body) -> int:
    return int(body["metadata"]["resourceVersion"])


def _applies(manager: Body) -> bool:
    return not manager.get("subresource") and (manager.get("operation") == "Apply" or manager.get("manager") == "helm")


class Mirror:
    """News may come twice or out of order: an older version, or one of a deleted object, changes nothing."""

    def __init__(self, kind: str, selector: str = "") -> None:
        self.kind, self.selector = kind, selector
        self.objects: dict[str, Body] = {}  # by name
        self.listeners: list[Callable[[Body], None]] = []  # told of each object that changed or went
        self._deleted: dict[str, None] = {}  # UIDs, oldest first
        self._listed = False

    def holds(self, name: str, uid: str | None) -> bool:
        return name in self.objects and self.objects[name]["metadata"]["uid"] == uid

    def put(self, body: Body) -> None:
        metadata = body["metadata"]
        known = self.objects.get(metadata["name"])
        if metadata["uid"] in self._deleted or (known and version(known) >= version(body)):
            return
        if known and known["metadata"]["uid"] != metadata["uid"]:
            self.drop(known)
        managers, annotations = metadata.pop("managedFields", ()), metadata.get("annotations", {})
        if annotations.pop(LAST_APPLIED, None) or any(map(_applies, managers)):
            annotations.pop(SUBMITTED_ANNOTATION, None)  # whoever applied it, or a copy of it, would put it back
        self.objects[metadata["name"]] = body
        self._tell(body)

    def drop(self, body: Body) -> None:
        name, uid = body["metadata"]["name"], body["metadata"]["uid"]
        self._deleted[uid] = None
        if len(self._deleted) > REMEMBERED_DELETIONS:
            del self._deleted[next(iter(self._deleted))]
        if self.holds(name, uid):
            del self.objects[name]
        self._tell(body)

    def _tell(self, body: Body) -> None:
        for listener in self.listeners:
            try:
                listener(body)
            except Exception:  # the others must still hear of it, and of every other object in a list
                log.exception("a fault in following %s %s", self.kind, body["metadata"]["name"])

    async def refresh(self, kubernetes: Kubernetes) -> bool:
        """Compare with a list, since a watch that starts anew reports no deletions. Returns whether it had news."""
        before, had_news = dict(self.objects), False
        listed = await kubernetes.list(self.kind, only_metadata=self._listed, labelSelector=self.selector)
        for item in listed:
            name = item["metadata"]["name"]
            if not self._listed:
                self.put(item)
            elif name not in self.objects or version(self.objects[name]) < version(item):
                with suppress(NotFound):
                    self.put(await kubernetes.call("GET", kubernetes.path(self.kind, name)))
                    had_news = True
        present = {item["metadata"]["uid"] for item in listed}
        for name, body in before.items():
            if body["metadata"]["uid"] not in present and self.holds(name, body["metadata"]["uid"]):
                self.drop(self.objects[name])
                had_news = True
        self._listed = True
        return had_news
