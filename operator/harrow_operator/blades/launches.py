"""Tells the planner why blades do not start, and Kubernetes too, as Events on the Pool."""

from harrow_engine.elastic.planner import Plan, Planner
from harrow_engine.elastic.sizes import Bucket
from harrow_operator.blades.symptoms import Symptom
from harrow_operator.events import Events
from harrow_operator.kubernetes import Kubernetes

ASK_EVERY_SECONDS = 30
_ONLY_IN_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


class Launches:
    def __init__(self, planner: Planner, kubernetes: Kubernetes, events: Events) -> None:
        self.planner, self.farm, self.kubernetes, self.events = planner, planner.farm, kubernetes, events
        self._hindrances: dict[Bucket, str] = {}
        self._slow: dict[Bucket, tuple[float, Symptom | None]] = {}  # when Kubernetes was asked, and what it said

    @property
    def any_waiting(self) -> bool:
        return bool(self._slow)

    def failed(self, bucket: Bucket, symptom: Symptom) -> None:
        old = self.planner.troubles.get(bucket)
        if (trouble := self.planner.launch_failed(bucket, *symptom)) is not old:
            pool = self.farm.policy.resource("Pool", bucket.pool)
            uid = pool.metadata.uid if pool else None
            message = f"{bucket}{trouble.in_a_row}: {symptom.message}"
            self.events.post("Pool", bucket.pool, uid, symptom.reason, message, warning=True)

    def hindered(self, bucket: Bucket, symptom: Symptom | None) -> None:
        """For a trouble that can pass by itself. The pods are left alone, and it is over when it is no longer seen."""
        symptom = symptom or self._slow.get(bucket, (0, None))[1]
        if (before := self._hindrances.pop(bucket, None)) and not (symptom and symptom.reason == before):
            self.planner.recovered(bucket, before)
        if symptom:
            self._hindrances[bucket] = symptom.reason
            self.failed(bucket, symptom)

    def outage(self, plans: dict[Bucket, Plan], failure: str) -> None:
        for bucket, plan in plans.items():
            if failure and (plan.launch or plan.retire):
                self.failed(bucket, Symptom("ScalingFailed", failure))
            elif not failure and plan.trouble and plan.trouble.reason == "ScalingFailed":
                self.planner.recovered(bucket, "ScalingFailed")
                self.planner.next_change = self.farm.steady()

    async def ask_about(self, bucket: Bucket, slow_pods: list[str]) -> None:
        """A volume that cannot be mounted shows nowhere in a pod's status."""
        if not slow_pods:
            if self._slow.pop(bucket, None):
                self.planner.next_change = self.farm.steady()
        elif self.farm.steady() > self._slow.get(bucket, (0, None))[0] + ASK_EVERY_SECONDS:
            events = await self.kubernetes.list("Event", fieldSelector=f"involvedObject.name={slow_pods[0]}")
            last = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
            known = last.get("reason") in _ONLY_IN_EVENTS
            self._slow[bucket] = self.farm.steady(), Symptom(last["reason"], last["message"]) if known else None
