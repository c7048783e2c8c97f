"""The sizes of blade that a pool can start, and which of them a task needs."""

import json
from typing import NamedTuple

from harrow.resources.common import Resources
from harrow.resources.pool import Blades
from harrow_engine.policy import Policy
from harrow_engine.state.capacity import UNBOUNDED, Capacity
from harrow_engine.state.job import Attempt


class Bucket(NamedTuple):
    pool: str
    size: str = ""  # empty in a pool without sizes

    def __str__(self) -> str:
        return f"{self.pool}/{self.size}" if self.size else self.pool


def elastic_pools(policy: Policy) -> dict[str, Blades]:
    return {name: pool.blades for name, pool in policy.pools.items() if pool.blades}


def elastic_buckets(policy: Policy) -> dict[Bucket, Capacity]:
    pools = elastic_pools(policy)
    return {Bucket(pool, size): capacity for pool in pools for size, capacity in sizes_of(pools[pool]).items()}


def stated(capacity: Capacity) -> Capacity:
    """With 0 for what is unbounded."""
    return Capacity(*(amount if amount < UNBOUNDED else 0 for amount in capacity))


def sizes_of(blades: Blades) -> dict[str, Capacity]:
    """Small to large. What a size does not state is the template's limit, or else unbounded."""
    limits = _template_limits(blades)
    return {
        size.name: Capacity.of(
            size.slots or blades.slots, Resources.parse(limits.as_written() | size.resources.as_written()), UNBOUNDED
        )
        for size in blades.sizes
    } or {"": Capacity.of(blades.slots, limits, UNBOUNDED)}


def bucket_flags(bucket: Bucket, spec: Blades) -> list[str]:
    """All of a pool's spec that a blade is told at its start. The engine applies the rest as it changes."""
    slots, millicores, memory, gpus = stated(sizes_of(spec)[bucket.size])
    wrapper = json.dumps(spec.wrapper) if spec.wrapper else ""
    flags = {"bucket": bucket, "slots": slots, "cpu": millicores, "memory": memory, "gpus": gpus, "wrapper": wrapper}
    return [f"--{flag}={value}" for flag, value in flags.items() if value]


def _template_limits(blades: Blades) -> Resources:
    try:
        limits = blades.template["spec"]["containers"][0]["resources"]["limits"]
        gpus = sum(int(count) for name, count in limits.items() if name.endswith("/gpu"))
        return Resources.parse({"cpu": limits.get("cpu"), "memory": limits.get("memory"), "gpus": gpus})
    except (LookupError, TypeError, AttributeError, ValueError):
        return Resources()  # it has none; judging a malformed template is the driver's business


def smallest_fit(sizes: dict[str, Capacity], need: Capacity) -> str | None:
    """Work that needs no GPU gets a size with GPUs only if no other fits."""
    fitting = [name for name, size in sizes.items() if size.holds(need)]
    return min(fitting, key=lambda name: bool(sizes[name].gpus and not need.gpus), default=None)


def sizes_before(blades: Blades, size: str) -> tuple[Capacity, ...]:
    """Work that one of these holds does not need this size, and only borrows it."""
    sizes = sizes_of(blades)
    order = sorted(sizes, key=lambda name: bool(sizes[name].gpus))
    return tuple(sizes[name] for name in order[: order.index(size)]) if size in sizes else ()


def memory_for_retry(policy: Policy, attempt: Attempt) -> int | None:
    """For a task that ran out of memory: that of the next size up, in a pool that would start one for it."""
    pools, home, blade = elastic_pools(policy), attempt.job.spec.pool, attempt.blade.facts
    its_own = blade.pool in pools and home in (blade.pool, *pools[blade.pool].assigned_pools)
    if not blade.pool or (spec := pools.get(blade.pool if its_own else home)) is None:
        return None
    sizes = sizes_of(spec)
    had = sizes[blade.size].memory if its_own and blade.size in sizes else blade.capacity.memory
    if not (larger := smallest_fit(sizes, attempt.taken._replace(memory=had + 1))):
        return None
    return stated(sizes[larger]).memory or had + 1
