"""Resources on their way from Kubernetes into the farm."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from harrow.errors import Invalid, Unavailable
from harrow.resources import Resource
from harrow_engine.farm import jobs
from harrow_engine.intake import Intake
from harrow_engine.policy import POLICY_KINDS, is_automatic
from harrow_operator.kubernetes import Body
from harrow_operator.mirror import Mirror
from harrow_operator.specs import resource_from

log = logging.getLogger(__name__)


def awaits_creation(resource: Resource) -> bool:
    """A branch that the farm made, and that Kubernetes has yet to hear of."""
    return is_automatic(resource) and resource.metadata.generation == 0


class Inbox:
    def __init__(self, intake: Intake, mirrors: dict[str, Mirror]) -> None:
        self.intake, self.farm, self.mirrors = intake, intake.farm, mirrors
        self.in_step = asyncio.Event()  # everything that existed at the start is in force
        self.refusals: dict[str, str] = {}  # by UID: why the latest spec is not in force
        self.listeners: list[Callable[[str, str], None]] = []  # told the kind and name of each that was looked at
        self._seen: dict[str, object] = {}  # by UID: what was last read
        self._waiting: dict[tuple[str, str, str], None] = {}  # kind, name and UID
        self._awake = asyncio.Event()
        for kind, mirror in mirrors.items():
            mirror.listeners.append(partial(self._note, kind))

    def _note(self, kind: str, body: Body) -> None:
        self._waiting[kind, body["metadata"]["name"], body["metadata"]["uid"]] = None
        self._awake.set()

    def has_read(self, body: Body) -> bool:
        return self._seen.get(body["metadata"]["uid"]) == _edition(body)

    async def run(self) -> None:
        """For when the mirrors are full."""
        found = sorted(self.mirrors["Job"].objects.values(), key=lambda job: job["metadata"]["creationTimestamp"])
        jobs.reserve_jids(self.farm, max((job.get("status", {}).get("jid", 0) for job in found), default=0))
        self._waiting.clear()
        for kind in POLICY_KINDS:
            for body in self.mirrors[kind].objects.values():
                self._note(kind, body)
        for body in found:
            self._note("Job", body)
        self.review()
        while True:
            self._awake.clear()
            batch, self._waiting = self._waiting, {}
            for kind, name, uid in batch:
                await self._read(kind, name, uid)
                await asyncio.sleep(0)
            self.in_step.set()
            await self._awake.wait()

    def review(self) -> None:
        """After a list: remove what is in force and not in the cluster, and give what was refused another try."""
        for uid in self.refusals:
            self._seen.pop(uid, None)
        for kind, mirror in self.mirrors.items():
            for body in mirror.objects.values():
                if not self.has_read(body):
                    self._note(kind, body)
            stored = self.farm.policy.resources.get(kind) or {}
            for resource in [job.resource for job in self.farm.jobs.values()] if kind == "Job" else stored.values():
                if not mirror.holds(resource.name, resource.metadata.uid) and not awaits_creation(resource):
                    self._note(kind, resource.manifest())

    async def _read(self, kind: str, name: str, uid: str) -> None:
        mirror = self.mirrors[kind]
        try:
            if not mirror.holds(name, uid):
                await self.intake.remove(kind, name, uid)
                self._seen.pop(uid, None)
                self.refusals.pop(uid, None)
            elif not self.has_read(body := mirror.objects[name]):
                await self._accept(kind, body)
        except Unavailable as error:
            log.warning("%s %s has to wait: %s", kind, name, error)
            await asyncio.sleep(1)
            self._note(kind, {"metadata": {"name": name, "uid": uid}})
        for listener in self.listeners:
            listener(kind, name)

    async def _accept(self, kind: str, body: Body) -> None:
        uid = body["metadata"]["uid"]
        try:
            await self.intake.accept(resource_from(kind, body))
            self.refusals.pop(uid, None)
        except Invalid as error:
            self.refusals[uid] = str(error)
        self._seen[uid] = _edition(body)


def _edition(body: Body) -> object:
    metadata = body["metadata"]
    return metadata["generation"], metadata.get("labels"), metadata.get("annotations")
