"""The farm's one settings model. A settings file, Helm values and tractor.config all end up here."""

from typing import Any

from pydantic import Field, field_validator

from harrow.resources.branch import BranchSpec
from harrow.resources.common import Model, Name
from harrow.resources.limit import LimitSpec
from harrow.resources.pool import PoolSpec
from harrow.resources.tier import TierSpec
from harrow_engine.settings.elastic import ElasticSettings
from harrow_engine.settings.kubernetes import KubernetesSettings
from harrow_engine.settings.scheduling import FailureSettings, SchedulingSettings
from harrow_engine.settings.server import AccessSettings, ServerSettings, StorageSettings
from harrow_engine.settings.tractor import TractorSettings


class Settings(Model):
    server: ServerSettings = Field(default_factory=ServerSettings, description="The process and its own log.")
    access: AccessSettings = Field(default_factory=AccessSettings, description="Who may reach the API, and how.")
    storage: StorageSettings = Field(default_factory=StorageSettings, description="Where data goes, and how long.")
    scheduling: SchedulingSettings = Field(default_factory=SchedulingSettings, description="Who runs next.")
    failures: FailureSettings = Field(default_factory=FailureSettings, description="Retries, and lost blades.")
    elastic: ElasticSettings = Field(default_factory=ElasticSettings, description="Starting blades on demand.")
    kubernetes: KubernetesSettings = Field(default_factory=KubernetesSettings, description="Set by the chart.")
    tractor: TractorSettings = Field(default_factory=TractorSettings, description="The Tractor facade.")
    tiers: dict[Name, TierSpec] = Field(default_factory=dict, description="Tier specs by name.")
    pools: dict[Name, PoolSpec] = Field(default_factory=dict, description="Pool specs by name.")
    branches: dict[str, BranchSpec] = Field(default_factory=dict, description="Branch specs by path.")
    limits: dict[Name, LimitSpec] = Field(default_factory=dict, description="Limit specs by name.")

    @field_validator("branches", mode="before")
    @classmethod
    def _key_is_the_path(cls, branches: Any) -> Any:
        if not isinstance(branches, dict):
            return branches
        return {path: spec | {"path": path} if isinstance(spec, dict) else spec for path, spec in branches.items()}
