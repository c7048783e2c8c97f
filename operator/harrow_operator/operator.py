"""The operator's parts, put together. Nothing here waits for Kubernetes before the farm may dispatch."""

import asyncio
import logging

from harrow.errors import Conflict, HarrowError, Unavailable
from harrow.resources import KINDS, PLURALS, Resource
from harrow.resources.common import GROUP, merge_patch
from harrow_engine.elastic.scaler import Scaler
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import HARROW
from harrow_engine.intake import Intake
from harrow_engine.notices import warn_caller
from harrow_engine.supervision import Loop
from harrow_operator import crds
from harrow_operator.blades.driver import Deployments
from harrow_operator.blades.manifests import BUCKET_LABEL
from harrow_operator.blades.pods import Pods
from harrow_operator.departures import Departures
from harrow_operator.events import Events
from harrow_operator.inbox import Inbox, awaits_creation
from harrow_operator.kubernetes import Kubernetes
from harrow_operator.mirror import Mirror
from harrow_operator.people import People
from harrow_operator.specs import KubernetesSpecs
from harrow_operator.statuses import Statuses
from harrow_operator.traffic import Traffic
from harrow_operator.watches import Watches

log = logging.getLogger(__name__)

RETRY_SECONDS = 2


class Operator:
    def __init__(self, intake: Intake, scaler: Scaler, namespace: str) -> None:
        self.engine, self.farm, self.scaler = intake.engine, intake.farm, scaler
        self.kubernetes = kubernetes = Kubernetes(namespace)
        resources = {kind: Mirror(kind) for kind in KINDS}
        pods, deployments = Mirror("Pod", BUCKET_LABEL), Mirror("Deployment", BUCKET_LABEL)
        self.watches = Watches(namespace, [*resources.values(), pods, deployments])
        self.inbox = Inbox(intake, resources)
        self.specs = KubernetesSpecs(kubernetes, resources, self.inbox.in_step, self._warn_of_revert)
        self.people, self.traffic = People(kubernetes), Traffic(kubernetes)
        self.departures = Departures(intake, self.inbox, self.specs)
        self.events = Events(kubernetes)
        self.statuses = Statuses(kubernetes, self.inbox, scaler.planner, self.events)
        self.pods = Pods(kubernetes, self.engine, pods)
        self.driver = Deployments(scaler, self.pods, deployments, self.events)
        self._listed = asyncio.Event()
        self._new_branches = asyncio.Event()
        self._old_crds = self._unreachable = ""
        self.engine.observers.append(self._note_branches)

    def loops(self) -> list[Loop]:
        ours = self._keep_in_step, self._read_resources, self._scale, self._create_branches
        return [self.watches.run, self.statuses.run, self.events.run, self.traffic.run, self.departures.run, *ours]

    def trouble(self) -> str:
        """What keeps the server from being ready. A later outage of Kubernetes does not, since dispatch goes on."""
        if self._old_crds or (self.inbox.in_step.is_set() and self.traffic.is_ours):
            return self._old_crds
        return self._unreachable or "the farm's resources have yet to be read from Kubernetes"

    async def _read_resources(self) -> None:
        await self._listed.wait()
        await self.inbox.run()

    async def _scale(self) -> None:
        await self.inbox.in_step.wait()  # or a pool that the store has lost would lose its pods too
        await self.scaler.run(self.driver)

    async def _keep_in_step(self) -> None:
        missed: set[str] = set()
        while True:
            try:
                await self._check_crds()
                self._say_if_deaf(missed - self.watches.heard)
                missed = set()
                self.watches.heard.clear()
                for mirror in self.watches.mirrors:
                    if await mirror.refresh(self.kubernetes):
                        missed.add(mirror.kind)
            except HarrowError as error:
                if str(error) != self._unreachable:
                    log.error("dispatch goes on, but resources cannot be read: %s", error)
                self._unreachable = str(error)
                if isinstance(error, Unavailable):  # no pod can prove itself meanwhile, so its silence says nothing
                    self.farm.listening_since = self.farm.steady()
            else:
                self._unreachable = ""
                self._listed.set()
                self.inbox.review()
                self.scaler.wake()
            troubled = self._unreachable or self._old_crds
            await asyncio.sleep(RETRY_SECONDS if troubled else self.farm.settings.kubernetes.resync_seconds)

    def _say_if_deaf(self, kinds: set[str]) -> None:
        if kinds:
            self._say("deaf watch", f"only lists bring news of {', '.join(sorted(kinds))}: the watch is silent")

    async def _check_crds(self) -> None:
        missing: list[str] = []
        for kind, plural in PLURALS.items():
            path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{GROUP}"
            missing += crds.missing_fields(kind, await self.kubernetes.call("GET", path))
        trouble = f"the CRDs are older than this server, and lack {', '.join(missing[:10])}; apply crds/"
        if missing and trouble != self._old_crds:
            self._say("old CRDs", trouble)
        self._old_crds = trouble if missing else ""

    def _say(self, action: str, detail: str) -> None:
        log.error("%s", detail)
        self.farm.record(None, HARROW, action, detail)
        self.engine.wake()

    def _warn_of_revert(self, resource: Resource, warning: str) -> None:
        job = self.farm.jobs_by_uid.get(resource.metadata.uid or "")
        self.farm.record(job, HARROW, "warn", warning if job else f"{resource.kind} {resource.name}: {warning}")
        self.events.post(resource.kind, resource.name, resource.metadata.uid, "MayBeReverted", warning, True)
        warn_caller(warning)

    def _note_branches(self, changes: Changes) -> None:
        if any(kind == "Branch" for kind, _ in changes.documents):
            self._new_branches.set()

    async def _create_branches(self) -> None:
        await self.inbox.in_step.wait()
        while True:
            self._new_branches.clear()
            for branch in list(filter(awaits_creation, self.farm.policy.resources["Branch"].values())):
                manifest = merge_patch(branch.manifest(), {"metadata": {"uid": None}})
                try:
                    self.inbox.mirrors["Branch"].put(
                        await self.kubernetes.call("POST", self.kubernetes.path("Branch"), manifest)
                    )
                except Conflict:
                    pass  # it exists, and is on its way through the inbox
                except HarrowError as error:
                    log.warning("the Branch %s has yet to be created: %s", branch.name, error)
                    await asyncio.sleep(RETRY_SECONDS)
                    self._new_branches.set()
            await self._new_branches.wait()
