"""Resources on their way from Kubernetes into the farm."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from harrow.errors import HarrowError, Unavailable
from harrow.resources import Resource
from harrow_engine.farm import faults, jobs
from harrow_engine.farm.changes import Changes
from harrow_engine.intake import Intake
from harrow_engine.policy import POLICY_KINDS, is_automatic
from harrow_engine.retention import oldest_in_cluster
from harrow_engine.state import summary
from harrow_engine.state.job import Job
from harrow_engine.store import archive
from harrow_engine.supervision import contain_anything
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
        self._seen: dict[str, str] = {}  # by UID: what was last read
        self._waiting: dict[tuple[str, str, str], None] = {}  # kind, name and UID
        self._awake = asyncio.Event()
        for kind, mirror in mirrors.items():
            mirror.listeners.append(partial(self._note, kind))
        intake.engine.observers.append(self._observe)

    def _note(self, kind: str, body: Body) -> None:
        self._waiting[kind, body["metadata"]["name"], body["metadata"]["uid"]] = None
        self._awake.set()

    def has_read(self, body: Body) -> bool:
        return self._seen.get(body["metadata"]["uid"]) == _edition(body)

    async def run(self) -> None:
        """For when the mirrors are full."""
        found = sorted(self.mirrors["Job"].objects.values(), key=lambda job: job["metadata"]["creationTimestamp"])
        jobs.reserve_jids(self.farm, max((job.get("status", {}).get("jid", 0) for job in found), default=0))
        archived = await self._all_archived()
        self._waiting.clear()
        for kind in POLICY_KINDS:
            for body in self.mirrors[kind].objects.values():
                self._note(kind, body)
        for job in archived:
            self._compare_archived(*job)
        for body in found:
            if not self.has_read(body):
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

    async def _all_archived(self) -> list[Any]:
        while True:
            try:
                return await self.intake.engine.read(archive.in_cluster)
            except Unavailable as error:
                log.warning("resources have to wait: %s", error)
                await asyncio.sleep(1)

    def _compare_archived(self, name: str, uid: str, edition: str, phase: str) -> None:
        """An archived job is left where it is, unless its Job has changed or gone while no server was watching."""
        body = self.mirrors["Job"].objects.get(name)
        if body and _edition(body) == edition and body.get("status", {}).get("phase") == phase:
            self._seen[uid] = edition
        else:
            self._note("Job", {"metadata": {"name": name, "uid": uid}})

    def _observe(self, changes: Changes) -> None:
        """A job that was rolled back may have lost an edit that Kubernetes still holds."""
        for job in changes.reloaded:
            if job.uid not in self.refusals and job.uid in self._seen:
                del self._seen[job.uid]
                self._note("Job", {"metadata": {"name": job.name, "uid": job.uid}})

    def review(self) -> None:
        """After a list: remove what is in force and not in the cluster, and give what was refused another try."""
        for uid in self.refusals:
            self._seen.pop(uid, None)
        for kind, mirror in self.mirrors.items():
            for body in mirror.objects.values():
                if not self.has_read(body):
                    self._note(kind, body)
            in_force = self.farm.policy.resources[kind].values() if kind != "Job" else ()
            of_jobs = (job.resource for job in self.farm.jobs.values() if kind == "Job" and not job.memo.left_cluster)
            for resource in *in_force, *of_jobs:
                if not mirror.holds(resource.name, resource.metadata.uid) and not awaits_creation(resource):
                    self._note(kind, {"metadata": {"name": resource.name, "uid": resource.metadata.uid}})

    async def _read(self, kind: str, name: str, uid: str) -> None:
        """Whatever goes wrong here becomes this one resource's refusal."""
        mirror = self.mirrors[kind]
        try:
            async with self.intake.lock(kind, name):
                if not mirror.holds(name, uid):
                    await self._remove(kind, name, uid)
                elif not self.has_read(body := mirror.objects[name]):
                    await self._accept(kind, body)
        except Unavailable as error:
            log.warning("%s %s has to wait: %s", kind, name, error)
            await asyncio.sleep(1)
            self._note(kind, {"metadata": {"name": name, "uid": uid}})
        except Exception as error:
            contain_anything(self.farm, error)
        for listener in self.listeners:
            listener(kind, name)

    async def _remove(self, kind: str, name: str, uid: str) -> None:
        job = await self.intake.jobs.named(name) if kind == "Job" else None
        unwitnessed = job and job.uid == uid and uid not in self._seen
        if job and unwitnessed and self._may_have_left(job):
            job.memo.left_cluster = True
            self.farm.save(job)
            self.intake.engine.wake()
        if not (job and (job.memo.left_cluster or (unwitnessed and job.fault))):  # a damaged row proves nothing
            await self.intake.remove(kind, name, uid)
        self._seen.pop(uid, None)
        self.refusals.pop(uid, None)

    def _may_have_left(self, job: Job) -> bool:
        """A store that was restored from a backup does not know which Jobs Harrow has taken out since."""
        old = job.submitted <= oldest_in_cluster(self.farm)
        return old and job.ended is not None and summary.was_submitted(job) and not job.fault

    async def _accept(self, kind: str, body: Body) -> None:
        name, uid = body["metadata"]["name"], body["metadata"]["uid"]
        if kind == "Job":
            await self.intake.jobs.named(name)
        try:
            await self.intake.accept(await resource_from(kind, body, self.intake.current(kind, name)))
            self.refusals.pop(uid, None)
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, HarrowError):
                contain_anything(self.farm, error)
            self.refusals[uid] = faults.describe(error)
        self._seen[uid] = _edition(body)


def _edition(body: Body) -> str:
    metadata = body["metadata"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    return summary.edition(metadata["uid"], metadata["generation"], labels, annotations)
