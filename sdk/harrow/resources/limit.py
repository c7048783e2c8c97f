"""The Limit resource."""

from typing import Literal

from pydantic import AwareDatetime, Field

from harrow.resources.common import Count, Model, Resource, Status


class OutsideUse(Model):
    count: Count = Field(description="How many are in use outside the farm.")
    until: AwareDatetime = Field(description="When the count lapses, unless it is renewed.")


class LimitSpec(Model):
    max: Count | None = Field(None, description="The most in use at once. Absent means no limit; 0 means none.")
    counting: Literal["perTask", "perHost"] = Field(
        "perTask",
        description="What max, maxPerOwner and maxPerJob count: tasks, or the hosts they run on. "
        "A pod's host is its node.",
    )
    max_per_owner: Count | None = Field(None, description="The most that one owner may use.")
    max_per_job: Count | None = Field(None, description="The most that one job may use.")
    max_per_host: Count | None = Field(None, description="The most tasks on one host.")
    outside: OutsideUse | None = Field(None, description="Use outside the farm, which counts against max.")


class LimitStatus(Status):
    in_use: int = Field(0, description="How many the farm uses.")
    in_use_outside: int = Field(0, description="How many are known to be in use elsewhere.")


class Limit(Resource):
    """Licences, or anything else of which only so many may be in use."""

    kind: Literal["Limit"] = "Limit"
    spec: LimitSpec = Field(default_factory=LimitSpec, description="How many there are, and how they are counted.")
    status: LimitStatus | None = Field(None, description="How many are in use. Written by Harrow.")
