"""The sizes of blade that a pool can start, and which of them a task needs."""

from typing import NamedTuple

from harrow.errors import Invalid
from harrow.resources.common import Resources
from harrow.resources.pool import Blades
from harrow_engine.policy import Policy
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.capacity import UNBOUNDED, Capacity


class Bucket(NamedTuple):
    pool: str
    size: str = ""  # empty in a pool without sizes


def sizes_of(blades: Blades) -> dict[str, Capacity]:
    """Small to large. What a size does not state is the template's limit, or else unbounded."""
    stated = _template_limits(blades)
    return {
        size.name: Capacity.of(
            size.slots or blades.slots, Resources.parse(stated.as_written() | size.resources.as_written()), UNBOUNDED
        )
        for size in blades.sizes
    } or {"": Capacity.of(blades.slots, stated, UNBOUNDED)}


def _template_limits(blades: Blades) -> Resources:
    try:
        limits = blades.template["spec"]["containers"][0]["resources"]["limits"]
        gpus = sum(int(count) for name, count in limits.items() if name.endswith("/gpu"))
        return Resources.parse({"cpu": limits.get("cpu"), "memory": limits.get("memory"), "gpus": gpus})
    except (LookupError, TypeError, AttributeError, ValueError, Invalid):
        return Resources()  # it has none; judging a malformed template is the driver's business


def smallest_fit(sizes: dict[str, Capacity], need: Capacity) -> str | None:
    """Work that needs no GPU gets a size with GPUs only if no other fits."""
    fitting = [name for name, size in sizes.items() if size.holds(need)]
    return min(fitting, key=lambda name: bool(sizes[name].gpus and not need.gpus), default=None)


def next_memory_up(policy: Policy, blade: BladeFacts, taken: Capacity) -> int | None:
    """The memory of the next size up from a blade's, for a task that ran out of memory on it."""
    pool = policy.pools.get(blade.pool)
    sizes = sizes_of(pool.blades) if pool and pool.blades else {}
    if blade.size not in sizes:
        return None
    larger = smallest_fit(sizes, taken._replace(memory=sizes[blade.size].memory + 1))
    if larger is None:
        return None
    return sizes[larger].memory if sizes[larger].memory < UNBOUNDED else sizes[blade.size].memory + 1
