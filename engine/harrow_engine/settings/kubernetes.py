"""Settings for running in a cluster. The chart fills them in."""

from typing import Literal

from pydantic import Field

from harrow.resources.common import Count, Model
from harrow_engine.settings.server import Days


class KubernetesSettings(Model):
    url: str = Field("http://harrow:8080", description="The server's address, as blade pods reach it.")
    image: str = Field("harrow", description="Harrow's image, from which a pod copies the blade's runtime.")
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = Field("IfNotPresent", description="For that image.")
    image_pull_secrets: list[str] = Field(default_factory=list, description="Secrets added to every blade pod.")
    blade_account: str = Field(
        "harrow-blade", description="The ServiceAccount of blade pods. Their Deployments go when it is deleted."
    )
    server_account: str = Field("harrow", description="The server's ServiceAccount, which no Pool may name.")
    server_secrets: list[str] = Field(default_factory=list, description="The server's Secrets, which no Pool may name.")
    server_claims: list[str] = Field(default_factory=list, description="The server's volumes, which no Pool may name.")
    ca_secret: str = Field("", description="A Secret whose ca.crt, and nothing else, blade pods get, to trust `url`.")
    owners_config_map: str = Field("", description="Its owners.json is the map for pools with runAsOwner.")
    owners_digest: str = Field("", description="Changes with that map, so that blades which read it are replaced.")
    grace_seconds: Count = Field(7 * 86400, description="How long a deleted blade pod may take to finish its tasks.")
    gpu_resource: str = Field("nvidia.com/gpu", description="What a size's gpus ask for, unless the template says.")
    keep_finished_days: Days = Field(
        7, description="How long a submitted Job stays in Kubernetes after it has ended. It stays in Harrow after that."
    )
    resync_seconds: float = Field(60, ge=1, le=86400, description="How often the watches are checked against a list.")
