"""Blade pods: who each one is, what its end means for its tasks, and the marks that protect a busy one."""

from collections.abc import Iterator
from contextlib import suppress

from harrow.errors import NotFound
from harrow.resources.common import GROUP
from harrow_engine.engine import Engine
from harrow_engine.farm import blades
from harrow_engine.farm.changes import Order
from harrow_engine.farm.failures import Result
from harrow_engine.identity import Placement, Principal
from harrow_engine.state.blade import Blade
from harrow_operator.blades import symptoms
from harrow_operator.blades.manifests import AUDIENCE, BUCKET_LABEL, SAFE_TO_EVICT, bucket_of
from harrow_operator.kubernetes import MERGE_PATCH, Body, Kubernetes
from harrow_operator.mirror import Mirror

BUSY_LABEL = f"{GROUP}/busy"  # the chart's PodDisruptionBudget selects it
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
UNMARK_AFTER_SECONDS = 5  # so that the gap between two tasks costs no write

_CREDENTIAL = "pod "
_ENDS = "container ends"  # by pod: how many have been dealt with. Stored, or a restart would take an old one for news


class Pods:
    def __init__(self, kubernetes: Kubernetes, engine: Engine, mirror: Mirror) -> None:
        self.kubernetes, self.engine, self.farm, self.mirror = kubernetes, engine, engine.farm, mirror
        self.retired: set[str] = set()
        self._busy_at: dict[str, float] = {}
        mirror.listeners.append(self._observe)

    async def authenticate(self, token: str) -> Principal | None:
        """A projected token proves which pod a blade is, and the pod says the rest."""
        if token.count(".") != 2 or not (user := await self.kubernetes.user_of(token, AUDIENCE)):
            return None
        extra = user.get("extra", {})
        name, uid = (extra.get(f"authentication.kubernetes.io/pod-{it}", [""])[0] for it in ("name", "uid"))
        if not name:
            return None
        try:  # read afresh: if its container has restarted, the cause must be known before the new blade joins
            pod = await self.kubernetes.call("GET", self.kubernetes.path("Pod", name))
        except NotFound:
            return None
        if pod["metadata"]["uid"] != uid or BUCKET_LABEL not in pod["metadata"].get("labels", {}):
            return None
        self.mirror.put(pod)
        self._settle(pod)
        return Principal(name, "blade", _CREDENTIAL + uid, Placement(name, pod["spec"]["nodeName"], *bucket_of(pod)))

    def blade_of(self, pod: Body) -> Blade | None:
        blade = self.farm.blades.get(pod["metadata"]["name"])
        return blade if blade and blade.facts.credential == _CREDENTIAL + pod["metadata"]["uid"] else None

    def _observe(self, pod: Body) -> None:
        name = pod["metadata"]["name"]
        if self.mirror.holds(name, pod["metadata"]["uid"]):
            self._settle(pod)
            return
        if blade := self.blade_of(pod):
            self._remove(blade, self._fate(pod, blade))
        self.retired.discard(name)
        self._busy_at.pop(name, None)

    def settle_all(self) -> None:
        """For when the mirror is full. It also finds the pods that went while the server was down."""
        for name, blade in list(self.farm.blades.items()):
            if pod := self.mirror.objects.get(name):
                self._settle(pod)
            elif blade.facts.credential.startswith(_CREDENTIAL):
                self._remove(blade, Result(None, "evicted", f"pod {name} is gone"))
        for name in self.farm.documents[_ENDS].keys() - self.mirror.objects.keys():
            self.farm.remember(_ENDS, name, None)

    def _settle(self, pod: Body) -> None:
        name, blade, ends = pod["metadata"]["name"], self.blade_of(pod), symptoms.container_ends(pod)
        if blade and symptoms.has_ended(pod):
            self.retired.add(name)
            self._remove(blade, self._fate(pod, blade))
        elif blade and blade.connected and symptoms.deleted_at(pod) and not blade.draining:
            blades.drain(self.farm, blade)  # a SIGTERM that came as the container started was never heard
            self.engine.wake()
        elif ends > self.farm.documents[_ENDS].get(name, 0):
            if blade and not blade.connected:
                self.retired.add(name)  # a new pod starts at once, where this one would be made to back off
                self._remove(blade, self._fate(pod, blade))
            if not (blade and blade.connected) or symptoms.is_running(pod):
                self.farm.remember(_ENDS, name, ends)
                self.engine.wake()

    def _fate(self, pod: Body, blade: Blade) -> Result:
        return symptoms.fate(pod, self.farm.documents[_ENDS].get(blade.name, 0), blade.lost)

    def _remove(self, blade: Blade, fate: Result) -> None:
        """Deleting a pod by force leaves its processes running, so a blade that still listens is told to end them."""
        for key in blade.attempts:
            self.farm.tell(blade, Order("stop", key))
        self.farm.tell(blade, Order("dismiss"))
        blades.remove(self.farm, blade, fate)
        self.engine.wake()

    def stale_marks(self) -> Iterator[tuple[Body, Body]]:
        """Each pod whose marks are out of date, with the metadata that mends them."""
        for name, pod in self.mirror.objects.items():
            if (blade := self.blade_of(pod)) and blade.attempts:
                self._busy_at[name] = self.farm.steady()
            elif self._busy_at.get(name, 0) + UNMARK_AFTER_SECONDS < self.farm.steady() or name in self.retired:
                self._busy_at.pop(name, None)
            busy = name in self._busy_at
            if not busy and symptoms.deleted_at(pod):
                continue
            annotations = {
                DELETION_COST: "-1" if name in self.retired else "1000" if busy else None,
                SAFE_TO_EVICT: "false" if busy else "true",
                DO_NOT_DISRUPT: "true" if busy else None,
            }
            if any(pod["metadata"].get("annotations", {}).get(key) != value for key, value in annotations.items()):
                yield pod, {"annotations": annotations, "labels": {BUSY_LABEL: "true" if busy else None}}

    @property
    def any_marked(self) -> bool:
        return bool(self._busy_at)

    async def mark(self, pod: Body, metadata: Body) -> None:
        with suppress(NotFound):
            path = self.kubernetes.path("Pod", pod["metadata"]["name"])
            self.mirror.put(await self.kubernetes.call("PATCH", path, {"metadata": metadata}, MERGE_PATCH))

    async def delete(self, pod: Body, **options: int) -> None:
        with suppress(NotFound):
            name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
            self.mirror.put(await self.kubernetes.delete("Pod", name, uid, **options))
