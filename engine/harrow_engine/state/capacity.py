"""What a blade has, and what a task takes."""

from typing import NamedTuple

from harrow.quantities import describe_memory, memory_bytes, millicores
from harrow.resources.common import Resources

UNBOUNDED = 2**62


class Capacity(NamedTuple):
    slots: int
    millicores: int = 0
    memory: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, slots: int, resources: Resources | None, unstated: int = 0) -> "Capacity":
        resources = resources or Resources()
        cpu = millicores(resources.cpu) if resources.cpu else unstated
        return cls(slots, cpu, memory_bytes(resources.memory) if resources.memory else unstated, resources.gpus)

    def holds(self, need: "Capacity") -> bool:
        return self[0] >= need[0] and self[1] >= need[1] and self[2] >= need[2] and self[3] >= need[3]

    def how_many(self, need: "Capacity") -> int:
        return max(0, min(have // wanted for have, wanted in zip(self, need, strict=True) if wanted))

    def less(self, need: "Capacity", times: int = 1) -> "Capacity":
        slots, cpu, memory, gpus = need
        return Capacity(
            self[0] - slots * times, self[1] - cpu * times, self[2] - memory * times, self[3] - gpus * times
        )

    def __str__(self) -> str:
        parts = [
            (self.slots > 1 or not any(self[1:]), f"{self.slots} slot{'s' * (self.slots != 1)}"),
            (self.millicores, f"{self.millicores / 1000:g} cpu"),
            (self.memory, f"{describe_memory(self.memory)} of memory"),
            (self.gpus, f"{self.gpus} GPU{'s' * (self.gpus != 1)}"),
        ]
        return ", ".join(text for shown, text in parts if shown)


class Requirement(NamedTuple):
    """Everything about a task that decides which blades may run it."""

    capacity: Capacity
    service: str = ""
    limits: tuple[str, ...] = ()
    optional_limits: tuple[str, ...] = ()


class Preference(NamedTuple):
    """Where a task would rather run. It waits for such a blade only while there is one."""

    avoided_hosts: tuple[str, ...] = ()
    blade: str = ""


ANYWHERE = Preference()
