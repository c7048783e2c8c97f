"""Blades, grouped into *profiles* that can run the same work, so that matching is done once for all of them."""

import re
from bisect import bisect_left, insort
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache
from typing import NamedTuple

from harrow.resources.pool import Blades
from harrow.service import is_pattern
from harrow_engine.elastic.sizes import sizes_before
from harrow_engine.scheduler.cohorts import Cohort
from harrow_engine.state.blade import Blade
from harrow_engine.state.capacity import Capacity

# What a Tractor blade provides when nobody has configured it. Many spoolers ask for one of these by default.
_UNCONFIGURED_KEYS = ("PixarRender", "PixarNRM", "RfMRender", "RfMRibGen", "PixarMTOR")

Band = tuple[float, int, str]  # minus the tier's priority, the pool's rank, and the tier's name


class Traits(NamedTuple):
    pool: str  # the pool for which a driver started the blade
    pools: tuple[str, ...]
    excluded_pools: frozenset[str]
    keys: frozenset[str]  # what it provides, and the keys and patterns that its own names satisfy
    capacity: Capacity
    smaller: tuple[Capacity, ...] = ()  # sizes of its pool that are started in preference to its own

    @classmethod
    def in_pool(cls, pool: str, blades: Blades, capacity: Capacity) -> "Traits":
        provides = [*blades.provides, pool, *(_UNCONFIGURED_KEYS if pool == "default" else ())]
        return cls(pool, (pool, *blades.assigned_pools), frozenset(blades.excluded_pools), _folded(provides), capacity)

    @classmethod
    def of(cls, blade: Blade, blades: Blades | None, named: Iterable[str]) -> "Traits":
        facts = blade.facts
        if blade.fault:
            return cls("", (), frozenset(), frozenset(), facts.capacity)
        if blades:
            traits = cls.in_pool(facts.pool, blades, facts.capacity)._replace(smaller=sizes_before(blades, facts.size))
        else:
            keys = _folded(facts.provides or _UNCONFIGURED_KEYS)
            traits = cls(facts.pool, facts.pools, frozenset(facts.excluded_pools), keys, facts.capacity)
        return traits._replace(
            pools=traits.pools if blade.pools is None else blade.pools,
            excluded_pools=traits.excluded_pools if blade.excluded_pools is None else frozenset(blade.excluded_pools),
            keys=traits.keys.union(named),
        )

    def is_for(self, pool: str, need: Capacity) -> bool:
        """As opposed to work that it only borrows."""
        return pool in self.pools and not any(size.holds(need) for size in self.smaller)

    def held(self, atoms: Iterable[str]) -> set[str]:
        return {atom for atom in atoms if atom in self.keys or (is_pattern(atom) and matches(atom, self.keys))}


def _folded(keys: Iterable[str]) -> frozenset[str]:
    return frozenset(key.casefold() for key in keys)


def matches(pattern: str, names: Iterable[str]) -> bool:
    return any(map(_compiled(frozenset([pattern])).fullmatch, names))


def matching(patterns: frozenset[str], names: Iterable[str]) -> list[str]:
    """Return the names that match any of the patterns, in one pass."""
    return list(filter(_compiled(patterns).fullmatch, names))


@lru_cache(maxsize=4096)
def _compiled(patterns: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join(translate(pattern.replace("[", "[[]")) for pattern in patterns))


def names_of(blade: Blade) -> frozenset[str]:
    """A service expression may ask for a blade by any of these."""
    return _folded(filter(None, (blade.name, blade.host.name, blade.facts.address)))


class Profile:
    __slots__ = ("bands", "blades", "by_name", "free", "traits")

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.blades: dict[Blade, None] = {}
        self.by_name: dict[str, Blade] = {}
        self.free: list[tuple[int, int, Blade]] = []  # open blades with a free slot: fullest first, then oldest
        self.bands: dict[Band, dict[Cohort, None]] = {}  # the cohorts that it may run, best band first

    def add_cohort(self, band: Band, cohort: Cohort) -> None:
        if band not in self.bands:
            self.bands = dict(sorted([*self.bands.items(), (band, {})], key=lambda item: item[0]))
        self.bands[band][cohort] = None

    def remove_cohort(self, cohort: Cohort) -> None:
        band = next(band for band, cohorts in self.bands.items() if cohort in cohorts)
        del self.bands[band][cohort]
        if not self.bands[band]:
            del self.bands[band]

    def list_blade(self, blade: Blade, available: bool) -> None:
        if blade.listed:
            del self.free[bisect_left(self.free, blade.listed)]
            blade.listed = None
        if available and blade.free.slots > 0:
            blade.listed = blade.free.slots, blade.serial, blade
            insort(self.free, blade.listed)

    def fullest_with_room(self, need: Capacity) -> Blade | None:
        for place in range(bisect_left(self.free, (need.slots,)), len(self.free)):
            if (blade := self.free[place][2]).free.holds(need):
                return blade
        return None
