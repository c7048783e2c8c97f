"""The Deployment that each bucket should have now, or why it can have none."""

from typing import NamedTuple

from harrow.errors import Invalid
from harrow_engine.elastic.sizes import Bucket, elastic_pools, sizes_of
from harrow_engine.farm.farm import Farm
from harrow_operator.blades.manifests import deployment, edition_of
from harrow_operator.blades.symptoms import Symptom
from harrow_operator.kubernetes import Body

TRY_AGAIN_SECONDS = 60  # what refused a template may have been a policy that has since changed


class _Refusal(NamedTuple):
    edition: str | None  # None if no manifest could be made
    message: str
    retry_at: float


class Editions:
    def __init__(self, farm: Farm) -> None:
        self.farm = farm
        self._manifests: dict[Bucket, Body] = {}
        self._refusals: dict[Bucket, _Refusal] = {}
        self._made_from: object = None

    def refresh(self) -> None:
        pools, settings = elastic_pools(self.farm.policy), self.farm.settings
        if (pools, settings) == self._made_from:
            return
        earlier, self._made_from, self._manifests, self._refusals = self._refusals, (pools, settings), {}, {}
        for pool, blades in pools.items():
            for bucket in (Bucket(pool, size) for size in sizes_of(blades)):
                try:
                    self._manifests[bucket] = deployment(bucket, blades, settings)
                except Invalid as error:
                    self._refusals[bucket] = _Refusal(None, str(error), float("inf"))
                else:
                    if bucket in earlier and earlier[bucket].edition == self.current(bucket):
                        self._refusals[bucket] = earlier[bucket]

    def refused(self, bucket: Bucket, message: str) -> None:
        self._refusals[bucket] = _Refusal(self.current(bucket), message, self.farm.steady() + TRY_AGAIN_SECONDS)

    def accepted(self, bucket: Bucket) -> None:
        self._refusals.pop(bucket, None)

    def manifest(self, bucket: Bucket) -> Body | None:
        """The one to apply, if there is any use in trying."""
        refusal = self._refusals.get(bucket)
        return None if refusal and self.farm.steady() < refusal.retry_at else self._manifests.get(bucket)

    def current(self, bucket: Bucket) -> str | None:
        return edition_of(self._manifests[bucket]) if bucket in self._manifests else None

    def refusal(self, bucket: Bucket) -> Symptom | None:
        return Symptom("TemplateRefused", self._refusals[bucket].message) if bucket in self._refusals else None
