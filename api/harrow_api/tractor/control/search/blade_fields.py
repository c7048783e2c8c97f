"""The blade table."""

import uuid

from harrow_api.tractor.control.search.rows import Row
from harrow_api.tractor.control.search.tables import Kind, define
from harrow_engine import why
from harrow_engine.scheduler import rules
from harrow_engine.state.blade import Blade

GIGABYTE = 2**30


def blade_id(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def status_of(blade: Blade) -> str:
    obstacle = rules.blade_obstacle(blade)
    return why.summary(obstacle) if obstacle else ""


def _profile(row: Row) -> str:
    return row.blade.facts.pool or next(iter(row.blade.pools or row.blade.facts.pools), "default")


def _owners(row: Row) -> list[str]:
    return sorted({attempt.job.owner for attempt in list(row.blade.attempts.values())})


BLADE = define(
    "Blade",
    "blade_name",
    {
        "name": (Kind.TEXT, lambda row: row.blade_name),
        "bladeid bid": (Kind.TEXT, lambda row: blade_id(row.blade_name or "")),
    },
) + define(
    "Blade",
    "blade",
    {
        "ipaddr": (Kind.TEXT, lambda row: row.blade.facts.address),
        "port": (Kind.NUMBER, lambda row: 0),  # a blade only ever calls out
        **{names: (Kind.TEXT, lambda row: "") for names in ("osname os", "osversion", "version", "gpulabel")},
        "boottime": (Kind.TIME, lambda row: None),
        "numcpu cores": (Kind.NUMBER, lambda row: round(row.blade.metrics.get("ncpus", 0))),
        "loadavg load": (Kind.NUMBER, lambda row: row.blade.metrics.get("cpu", 0.0)),
        "availmemory mem availmem": (Kind.GIGABYTES, lambda row: row.blade.metrics.get("mem", 0.0)),
        "availdisk disk": (Kind.GIGABYTES, lambda row: row.blade.metrics.get("disk", 0.0)),
        "profile": (Kind.TEXT, _profile),
        "nimby": (Kind.TEXT, lambda row: "1" if row.blade.closed or row.blade.host.closed else row.blade.reserved_for),
        "starttime": (Kind.TIME, lambda row: row.batch.farm.date_of(row.blade.joined)),
        "numslots": (Kind.NUMBER, lambda row: row.blade.facts.capacity.slots),
        "udi": (Kind.NUMBER, lambda row: 0.0),
        "status": (Kind.TEXT, lambda row: status_of(row.blade)),
        "heartbeattime": (Kind.TIME, lambda row: row.batch.farm.date_of(row.blade.heard)),
        "cleartime": (Kind.TIME, lambda row: None),
        "instanceid": (Kind.TEXT, lambda row: row.blade.facts.instance),
    },
)

BLADE_USE = define(
    "BladeUse",
    "blade",
    {
        "taskcount": (Kind.NUMBER, lambda row: len(row.blade.attempts)),
        "slotsinuse": (Kind.NUMBER, lambda row: row.blade.facts.capacity.slots - row.blade.free.slots),
        "owners": (Kind.WORDS, _owners),
    },
)
