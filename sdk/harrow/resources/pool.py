"""The Pool resource."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from harrow.errors import Invalid
from harrow.resources.common import Count, Model, Name, Resource, Resources, Seconds, Slots, Status, Text
from harrow.resources.job import Environment
from harrow.resources.template import TEMPLATE, shaped


class Size(Model):
    name: Name = Field(max_length=30, description="Unique within the pool.")
    resources: Resources = Field(default_factory=Resources, description="What one blade of this size has.")
    slots: Slots | None = Field(None, description="Slots of one blade of this size. The pool's by default.")
    node_selector: dict[str, Text] = Field(default_factory=dict, description="Added to the template's.")
    tolerations: list[dict[str, Any]] = Field(default_factory=list, description="Added to the template's.")


class Blades(Model):
    min: Count = Field(0, description="Blades to keep when there is no work, in the smallest size.")
    max: Count = Field(10, description="The most blades, of all sizes together.")
    max_pending: Count = Field(20, description="The most blades that may be starting at once, for each size.")
    slots: Slots = Field(1, description="Slots of one blade. A task takes one unless its step asks for more.")
    provides: list[Text] = Field(default_factory=list, description="Keys that service expressions can ask for.")
    assigned_pools: list[Name] = Field(default_factory=list, description="Served after this pool, in this order.")
    excluded_pools: list[Name] = Field(default_factory=list, description="Never served.")
    borrow: Literal["sameImage", "any", "none"] = Field(
        "sameImage",
        description="Which unassigned pools an idle blade serves. sameImage: those without blades of their own, "
        "and those with the same image and volumes.",
    )
    wrapper: list[Text] = Field(default_factory=list, description="Put before every command, such as rez env.")
    run_as_owner: bool = Field(
        False,
        description="For pods: run each command as its job's owner, by the chart's `owners`. The blade is then root.",
    )
    max_idle_seconds: Seconds = Field(60, description="A blade goes after this long without work of its own.")
    max_life_seconds: Seconds = Field(
        7200, description="After this long a blade takes nothing new, finishes and goes. 0 means never."
    )
    template: Annotated[dict[str, Any], AfterValidator(shaped)] = Field(
        default_factory=dict, json_schema_extra=TEMPLATE
    )
    sizes: list[Size] = Field(
        default_factory=list, max_length=32, description="Sizes of blade, small to large. Each scales by itself."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min > self.max:
            raise Invalid(f".min: {self.min} is above max, {self.max}")
        if len({size.name for size in self.sizes}) < len(self.sizes):
            raise Invalid(".sizes: two sizes have the same name")
        if both := set(self.assigned_pools) & set(self.excluded_pools):
            raise Invalid(f".excludedPools: {min(both)} is in assignedPools too")
        return self


class EnvironmentKey(Model):
    keys: list[Text] = Field(description="Patterns, with * and ?, for the keys that a Tractor script names.")
    env: Environment = Field(description="Variables to set. A value can use $NAME; one that starts with @+: appends.")


class PoolSpec(Model):
    blades: Blades | None = Field(None, description="Blades to start on demand. Without it a pool is only a queue.")
    env_keys: list[EnvironmentKey] = Field(
        default_factory=list, description="What Tractor's -envkey means here. The key `default` always applies."
    )
    dirmap_zone: Text = Field("nfs", description="Which of a Tractor script's -dirmaps apply here.")


class BucketStatus(Model):
    size: str = Field(description="The size; empty in a pool without sizes.")
    ready_tasks: int = Field(description="Ready tasks that need this size.")
    owners: int = Field(description="How many people own those tasks.")
    starting: int = Field(description="Blades that were asked for and have not connected.")
    idle: int = Field(description="Connected blades with no task.")
    busy: int = Field(description="Connected blades with a task.")
    draining: int = Field(description="Blades that finish their tasks and then go.")
    sick: int = Field(description="Blades that have lost their connection.")
    reason: str = Field("", description="Why no more blades are being started.")


class PoolStatus(Status):
    blades: int = Field(0, description="Blades that Harrow started for this pool.")
    buckets: list[BucketStatus] = Field(default_factory=list, description="Demand and supply for each size.")


class Pool(Resource):
    """A queue of jobs, and the blades that are started for it."""

    kind: Literal["Pool"] = "Pool"
    spec: PoolSpec = Field(default_factory=PoolSpec, description="The pool's blades and their environment.")
    status: PoolStatus | None = Field(None, description="Demand and supply. Written by Harrow.")
