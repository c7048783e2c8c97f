"""The Deployment that each bucket should have now, or why it can have none."""

from harrow.errors import Invalid
from harrow_engine.elastic.sizes import Bucket, elastic_pools, sizes_of
from harrow_engine.farm.farm import Farm
from harrow_operator.blades.manifests import deployment, edition_of
from harrow_operator.blades.symptoms import Symptom
from harrow_operator.kubernetes import Body

TRY_AGAIN_SECONDS = 60  # what refused a template may have been a policy that has since changed


class Editions:
    def __init__(self, farm: Farm) -> None:
        self.farm = farm
        self._manifests: dict[Bucket, Body] = {}
        self._refusals: dict[Bucket, str] = {}
        self._made_from: object = None
        self._expires = float("inf")

    def refresh(self) -> None:
        pools, settings = elastic_pools(self.farm.policy), self.farm.settings
        if (pools, settings) == self._made_from and self.farm.now() < self._expires:
            return
        self._made_from, self._manifests, self._refusals, self._expires = (pools, settings), {}, {}, float("inf")
        for pool, blades in pools.items():
            for bucket in (Bucket(pool, size) for size in sizes_of(blades)):
                try:
                    self._manifests[bucket] = deployment(bucket, blades, settings)
                except Invalid as error:
                    self._refusals[bucket] = str(error)

    def refuse(self, bucket: Bucket, message: str) -> None:
        del self._manifests[bucket]
        self._refusals[bucket], self._expires = message, self.farm.now() + TRY_AGAIN_SECONDS

    def manifest(self, bucket: Bucket) -> Body | None:
        return self._manifests.get(bucket)

    def current(self, bucket: Bucket) -> str | None:
        return edition_of(self._manifests[bucket]) if bucket in self._manifests else None

    def refusal(self, bucket: Bucket) -> Symptom | None:
        return Symptom("TemplateRefused", self._refusals[bucket]) if bucket in self._refusals else None
