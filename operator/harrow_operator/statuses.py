"""Status on its way out: only what changed, at most once a second for each resource, and only once it is durable."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from harrow.errors import HarrowError, NotFound, Unavailable
from harrow_engine.elastic.planner import Planner
from harrow_engine.elastic.sizes import elastic_pools
from harrow_engine.farm.changes import Changes
from harrow_engine.policy import POLICY_KINDS, subject
from harrow_engine.state.job import Job
from harrow_engine.status import Status, condition, job_status, policy_statuses, shown, timestamp
from harrow_engine.supervision import contain_anything
from harrow_operator.events import Events
from harrow_operator.inbox import Inbox
from harrow_operator.kubernetes import JSON_PATCH, Body, Kubernetes

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 1
WRITES_AT_ONCE = 8
JOBS_REVIEWED_PER_INTERVAL = 500

Key = tuple[str, str]  # kind and name


class Statuses:
    def __init__(self, kubernetes: Kubernetes, inbox: Inbox, planner: Planner, events: Events) -> None:
        self.kubernetes, self.inbox, self.planner, self.events = kubernetes, inbox, planner, events
        self.engine, self.farm, self.mirrors = inbox.intake.engine, inbox.farm, inbox.mirrors
        self._stale: dict[Key, None] = {}  # for the next interval
        self._due: dict[Key, None] = {}
        self._urgent: dict[Key, None] = {}  # a job's acceptance, first start or end
        self._writing: Collection[Key] = ()
        self._unreviewed: list[str] = []
        self._policy: dict[str, dict[str, Status]] = {}  # by kind, for this interval
        self._awake = asyncio.Event()
        self._failure, self._unreachable = "", False
        inbox.listeners.append(self._note)
        self.engine.observers.append(self._observe)
        inbox.intake.jobs.keepers.append(self._is_behind)

    def _is_behind(self, job: Job) -> bool:
        """Whether a job's status has yet to be written. That of an archived job is never looked at again."""
        key = "Job", job.name
        return not self.inbox.in_step.is_set() or any(key in it for it in (self._stale, self._due, self._writing))

    def _observe(self, changes: Changes) -> None:
        for job in changes.touched:
            self._note("Job", job.name)

    def _note(self, kind: str, name: str) -> None:
        if not (body := self.mirrors[kind].objects.get(name)):
            return
        self._stale[kind, name] = None
        if kind == "Job" and (job := self.farm.jobs_by_uid.get(body["metadata"]["uid"])):
            written = tuple(field in body.get("status", {}) for field in ("jid", "startTime", "endTime"))
            if written != (True, job.started is not None, job.ended is not None):
                self._urgent[kind, name] = None
                self._awake.set()

    async def run(self) -> None:
        await self.inbox.in_step.wait()
        next_interval = 0.0
        while True:
            self._awake.clear()
            if not self._due and time.monotonic() >= next_interval:
                self._begin_interval()
                next_interval = time.monotonic() + INTERVAL_SECONDS
            if writes := self._take(self._urgent, WRITES_AT_ONCE) | self._take(self._due, WRITES_AT_ONCE):
                self._writing = writes.keys()
                await self.engine.flush()
                await asyncio.gather(*(self._write(kind, *write) for (kind, _), write in writes.items()))
                self._writing = ()
                if self._unreachable:
                    await asyncio.sleep(INTERVAL_SECONDS)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._awake.wait(), next_interval - time.monotonic())

    def _begin_interval(self) -> None:
        """Why a job waits can change without anything happening to the job, so all are looked at in turn."""
        self._due, self._stale, self._policy = self._stale, {}, {}
        self._unreviewed = self._unreviewed or [job.name for job in self.farm.unfinished]
        self._due |= dict.fromkeys(("Job", name) for name in self._unreviewed[-JOBS_REVIEWED_PER_INTERVAL:])
        del self._unreviewed[-JOBS_REVIEWED_PER_INTERVAL:]
        self._due |= dict.fromkeys((kind, name) for kind in POLICY_KINDS for name in self.mirrors[kind].objects)

    def _take(self, keys: dict[Key, None], most: int) -> dict[Key, tuple[Body, Status]]:
        writes: dict[Key, tuple[Body, Status]] = {}
        while keys and not writes:
            for kind, name in list(islice(keys, most)):
                del keys[kind, name]
                body = self.mirrors[kind].objects.get(name)
                try:
                    status = self._status(kind, body) if body and self.inbox.has_read(body) else None
                except Exception as error:  # or one status that somebody wrote by hand would hold up all the others
                    contain_anything(self.farm, error)
                    continue
                if body and status and status != body.get("status"):
                    writes[kind, name] = body, status
        return writes

    def _status(self, kind: str, body: Body) -> Status | None:
        name, uid, generation = (body["metadata"][field] for field in ("name", "uid", "generation"))
        if kind == "Pool" and not self.planner.plans and elastic_pools(self.farm.policy):
            return None  # before the first plan it would seem to have no blades
        status = self._in_force(kind, name, uid)
        if refusal := self.inbox.refusals.get(uid):
            status = _refused(kind, status, body.get("status", {}), refusal)
        elif status is None or status["observedGeneration"] != generation:
            return None
        before = {(it["type"], it["status"]): it for it in body.get("status", {}).get("conditions", [])}
        conditions = []
        for it in status.get("conditions", []):
            since = before.get((it["type"], it["status"]), {}).get("lastTransitionTime") or timestamp(self.farm.now())
            conditions.append(it | {"observedGeneration": generation, "lastTransitionTime": since})
        return status | {"observedGeneration": generation, "conditions": conditions}

    def _in_force(self, kind: str, name: str, uid: str) -> Status | None:
        if kind == "Job":
            return shown(self.farm, job, job_status) if (job := self.farm.jobs_by_uid.get(uid)) else None
        resource = self.farm.policy.resources[kind].get(name)
        if resource is None or resource.metadata.uid != uid:
            return None
        if kind not in self._policy:
            self._policy[kind] = policy_statuses(self.farm, kind, self.planner.plans)
        status = self._policy[kind].get(subject(resource))
        return status and status | {"observedGeneration": resource.metadata.generation}

    async def _write(self, kind: str, body: Body, status: Status) -> None:
        name, uid = body["metadata"]["name"], body["metadata"]["uid"]
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            written = await self.kubernetes.call("PATCH", self.kubernetes.path(kind, name, "status"), patch, JSON_PATCH)
        except NotFound:
            return
        except HarrowError as error:
            if str(error) != self._failure:
                log.warning("the status of %s %s could not be written: %s", kind, name, error)
            self._failure, self._stale[kind, name] = str(error), None
            self._unreachable = isinstance(error, Unavailable)
            return
        self._unreachable = False
        self.mirrors[kind].put(written)
        for reason, message, warning in _news(body.get("status", {}), status):
            self.events.post(kind, name, uid, reason, message, warning)


def _refused(kind: str, in_force: Status | None, written: Status, refusal: str) -> Status:
    if in_force:
        refused = condition(None, "Accepted", False, "Invalid", f"the earlier spec stays in force: {refusal}")
        return in_force | {"conditions": [*in_force.get("conditions", []), refused]}
    conditions = [condition(None, it, it == "Failed", "Invalid", refusal) for it in ("Accepted", "Failed")]
    # A jid from before the store was lost has to stay, or mending the spec would run the job again.
    return written | {"conditions": conditions} | ({"phase": "Failed"} if kind == "Job" else {})


def _news(old: Status, new: Status) -> list[tuple[str, str, bool]]:
    """Reason, message and whether it is a warning."""
    news = [("Started", "its first task has started", False)] if "startTime" in new.keys() - old.keys() else []
    known = {(it["reason"], it["message"]) for it in old.get("conditions", [])}
    for it in new["conditions"]:
        if it["type"] in ("Complete", "Failed", "Accepted", "SetAside") and (it["reason"], it["message"]) not in known:
            known.add((it["reason"], it["message"]))
            news.append((it["reason"], it["message"] or "every task is done", it["type"] != "Complete"))
    return news
