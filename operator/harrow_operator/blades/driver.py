"""Carries out the planner's plans with Deployments.

Kubernetes chooses which pods a smaller Deployment loses. Retired ones are made cheapest first, and whichever it takes
only drains, so even a wrong choice costs no task.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from harrow.errors import Forbidden, HarrowError, Invalid, NotFound, Unavailable
from harrow_engine.elastic.planner import Plan, Tasker
from harrow_engine.elastic.scaler import Scaler
from harrow_engine.elastic.sizes import Bucket, elastic_buckets
from harrow_operator.blades import symptoms
from harrow_operator.blades.editions import Editions
from harrow_operator.blades.launches import Launches
from harrow_operator.blades.manifests import bucket_of, deployment_name, edition_of
from harrow_operator.blades.pods import Pods
from harrow_operator.events import Events
from harrow_operator.kubernetes import APPLY, MERGE_PATCH, Body
from harrow_operator.mirror import Mirror

log = logging.getLogger(__name__)

LOOK_AGAIN_SECONDS = 2
WRITES_AT_ONCE = 8


class Deployments:
    def __init__(self, scaler: Scaler, pods: Pods, mirror: Mirror, events: Events) -> None:
        self.scaler, self.farm, self.kubernetes = scaler, scaler.farm, pods.kubernetes
        self.pods, self.mirror = pods, mirror
        self.editions = Editions(self.farm)
        self.launches = Launches(scaler.planner, self.kubernetes, events)
        self._by_bucket: defaultdict[Bucket, list[Body]] = defaultdict(list)  # the pods of the latest plan
        self._asked_at: dict[Bucket, float] = {}  # since when each has been short of pods
        self._owner: Body | None = None
        self._failure = ""
        for watched in mirror, pods.mirror:
            watched.listeners.append(lambda body: scaler.wake())

    def taskers(self) -> Iterable[Tasker]:
        self.pods.settle_all()
        self.editions.refresh()
        self._by_bucket = defaultdict(list)
        for pod in self.pods.mirror.objects.values():
            self._by_bucket[bucket_of(pod)].append(pod)
        buckets = self._by_bucket.keys() | elastic_buckets(self.farm.policy).keys()
        return [tasker for bucket in buckets for tasker in self._taskers_of(bucket)]

    def _taskers_of(self, bucket: Bucket) -> Iterator[Tasker]:
        edition, now, staying = self.editions.current(bucket), self.farm.steady(), 0
        patience = self.farm.settings.failures.lost_blade_seconds
        deployed = self.mirror.objects.get(deployment_name(bucket))
        hindrances = [symptoms.hindrance(deployed)] if deployed and edition_of(deployed) == edition else []
        for pod in self._by_bucket[bucket]:
            name, blade, deleted_at = pod["metadata"]["name"], self.pods.blade_of(pod), symptoms.deleted_at(pod)
            if deleted_at and not blade and self.farm.now() > deleted_at + patience:
                continue  # its node is gone, and it must not hold a place in the pool until its grace runs out
            created = symptoms.seconds(pod["metadata"]["creationTimestamp"])
            tasker = Tasker(name, bucket, created - self.farm.timers.skew)
            tasker.outdated, tasker.leaving = edition_of(pod) != edition, bool(deleted_at) or name in self.pods.retired
            if not (tasker.outdated or tasker.leaving):
                staying += 1
                hindrances.append(symptoms.hindrance(pod))
                if not blade and (failure := symptoms.launch_failure(pod)):
                    tasker.failed = True
                    self.launches.failed(bucket, failure)
            yield tasker
        self.launches.hindered(bucket, self.editions.refusal(bucket) or next(filter(None, hindrances), None))
        unborn = deployed["spec"]["replicas"] - staying if deployed and edition_of(deployed) == edition else 0
        if unborn <= 0:
            self._asked_at.pop(bucket, None)
        for number in range(unborn):
            yield Tasker(f"{deployment_name(bucket)} #{number + 1}", bucket, self._asked_at.setdefault(bucket, now))

    async def carry_out(self, plans: dict[Bucket, Plan]) -> None:
        pods = self.pods.mirror.objects
        for plan in plans.values():
            self.pods.retired.update(name for name in (*plan.retire, *plan.lost) if name in pods)
        try:
            lost = [pods[name] for plan in plans.values() for name in plan.lost if name in pods]
            await _in_batches(self.pods.delete(pod, gracePeriodSeconds=1) for pod in lost if _grace(pod) > 1)
            await _in_batches(self.pods.mark(*stale) for stale in list(self.pods.stale_marks()))
            await _in_batches(self._scale(bucket, plan) for bucket, plan in plans.items())
            await self._delete_unwanted()
            self._failure = ""
        except HarrowError as error:
            if str(error) != self._failure:
                log.error("blades cannot be scaled for now: %s", error)
            self._failure = str(error)
        self.launches.outage(plans, self._failure)
        if self._failure or self.pods.any_marked or self.launches.any_waiting:
            planner = self.scaler.planner
            planner.next_change = min(planner.next_change, self.farm.steady() + LOOK_AGAIN_SECONDS)

    async def _scale(self, bucket: Bucket, plan: Plan) -> None:
        name, replicas = deployment_name(bucket), len(plan.keep) + plan.launch
        deployed = self.mirror.objects.get(name)
        if manifest := self.editions.manifest(bucket):
            is_current = deployed is not None and edition_of(deployed) == edition_of(manifest)
            try:
                if deployed and not is_current:  # or Kubernetes would first grow the old pods to the new number
                    await self._apply(manifest, 0)
                if not (deployed and is_current and deployed["spec"]["replicas"] == replicas):
                    await self._apply(manifest, replicas)
            except (Invalid, Forbidden) as error:
                if is_current:
                    raise
                self.editions.refused(bucket, str(error))
                self.scaler.wake()
                return
            self.editions.accepted(bucket)
        elif deployed and deployed["spec"]["replicas"]:
            path = self.kubernetes.path("Deployment", name)
            self.mirror.put(await self.kubernetes.call("PATCH", path, {"spec": {"replicas": 0}}, MERGE_PATCH))
        await self._delete_retired(bucket, replicas)
        await self.launches.ask_about(bucket, [it for it in plan.slow if it in self.pods.mirror.objects])

    async def _apply(self, manifest: Body, replicas: int) -> None:
        if self._owner is None:
            account = self.farm.settings.kubernetes.blade_account
            found = await self.kubernetes.call("GET", self.kubernetes.path("ServiceAccount", account))
            self._owner = {"apiVersion": "v1", "kind": found["kind"], "name": account, "uid": found["metadata"]["uid"]}
        metadata, spec = manifest["metadata"] | {"ownerReferences": [self._owner]}, manifest["spec"]
        path = self.kubernetes.path("Deployment", metadata["name"])
        body = manifest | {"metadata": metadata, "spec": spec | {"replicas": replicas}}
        self.mirror.put(await self.kubernetes.call("PATCH", path, body, APPLY, fieldManager="harrow", force="true"))

    async def _delete_retired(self, bucket: Bucket, replicas: int) -> None:
        """Those that a smaller Deployment does not remove: it has replaced them, or has taken others."""
        latest = (self.pods.mirror.objects.get(pod["metadata"]["name"]) for pod in self._by_bucket[bucket])
        present = [pod for pod in latest if pod and not symptoms.deleted_at(pod)]
        members = [pod for pod in present if not symptoms.has_ended(pod) and pod["metadata"].get("ownerReferences")]
        shrinking = {pod["metadata"]["name"] for pod in members if len(members) > replicas}
        going = self.pods.retired - shrinking if present else set()
        await _in_batches(self.pods.delete(pod) for pod in present if pod["metadata"]["name"] in going)

    async def _delete_unwanted(self) -> None:
        wanted = set(map(deployment_name, elastic_buckets(self.farm.policy)))
        for body in [body for name, body in self.mirror.objects.items() if name not in wanted]:
            with suppress(NotFound):
                await self.kubernetes.delete("Deployment", body["metadata"]["name"], body["metadata"]["uid"])
            self.mirror.drop(body)


def _grace(pod: Body) -> float:
    return float(pod["metadata"].get("deletionGracePeriodSeconds", "inf"))


async def _in_batches(writes: Iterator[Awaitable[None]]) -> None:
    """One that is refused does not keep the others from being tried."""
    failure: BaseException | None = None
    while not isinstance(failure, Unavailable) and (batch := list(islice(writes, WRITES_AT_ONCE))):
        failure = next(filter(None, await asyncio.gather(*batch, return_exceptions=True)), failure)
    if failure:
        raise failure
