"""The Tier resource."""

from typing import Literal

from pydantic import Field

from harrow.resources.common import Model, Priority, Resource, Status

SchedulingMode = Literal["P+FIFO", "P+RR", "P+ATCL", "P+ATCL+RR", "Weighted"]


class TierSpec(Model):
    priority: Priority = Field(50, description="Higher tiers run first. admin is 111, rush 99, default 50, batch 10.")
    paused: bool = Field(False, description="Start nothing in this tier.")
    scheduling_mode: SchedulingMode | None = Field(
        None, description="How jobs in one queue are ordered. The farm's mode by default."
    )


class TierStatus(Status):
    jobs: int = Field(0, description="Unfinished jobs in the tier.")
    running_tasks: int = Field(0, description="Their tasks that run.")


class Tier(Resource):
    """A class of jobs that ranks above pools, branches and priorities."""

    kind: Literal["Tier"] = "Tier"
    spec: TierSpec = Field(default_factory=TierSpec, description="Its rank, and whether it is paused.")
    status: TierStatus | None = Field(None, description="What is in it. Written by Harrow.")
