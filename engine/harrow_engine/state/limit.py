"""Who uses how much of a counted thing."""

from harrow.resources.limit import LimitSpec


def limit_name(tag: str) -> str:
    """The name of the Limit that a tag means. Tractor's tags may hold what a resource's name may not."""
    return tag.casefold().replace("_", "-")


class Tally:
    __slots__ = ("hosts", "tasks")

    def __init__(self) -> None:
        self.tasks = 0
        self.hosts: dict[str, int] = {}


def count_on(hosts: dict[str, int], host: str, change: int) -> None:
    """Keep only hosts that run something, so that the dict's length is their number."""
    if tasks := hosts.get(host, 0) + change:
        hosts[host] = tasks
    else:
        del hosts[host]


_NOTHING = Tally()


class Limit:
    """Counted even while no Limit of this name exists, so that a new one holds from the start."""

    __slots__ = ("name", "spec", "tallies")

    def __init__(self, name: str, spec: LimitSpec | None) -> None:
        self.name = name
        self.spec = spec
        self.tallies: dict[str | int | None, Tally] = {}  # by owner, by jid, and None for the farm

    def tally(self, holder: str | int | None = None) -> Tally:
        return self.tallies.get(holder, _NOTHING)

    @property
    def per_host(self) -> bool:
        return self.spec is not None and self.spec.counting == "perHost"

    def used(self, holder: str | int | None = None) -> int:
        tally = self.tally(holder)
        return len(tally.hosts) if self.per_host else tally.tasks

    def outside(self, now: float) -> int:
        outside = self.spec and self.spec.outside
        return outside.count if outside and now < outside.until.timestamp() else 0

    def count(self, owner: str, jid: int, host: str, change: int) -> None:
        for holder in None, owner, jid:
            tally = self.tallies.get(holder) or self.tallies.setdefault(holder, Tally())
            tally.tasks += change
            count_on(tally.hosts, host, change)
            if not tally.tasks:
                del self.tallies[holder]
