"""Blades and their hosts."""

import json
from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import Field

from harrow import replies
from harrow.errors import Invalid
from harrow.resources.common import Model, Name
from harrow_api.access import USERS, Wrangler
from harrow_api.native.listing import After, Limit, paged
from harrow_api.services import services_of
from harrow_engine.farm import blades, hosts
from harrow_engine.farm.farm import Farm
from harrow_engine.scheduler import rules
from harrow_engine.state.blade import Blade, Host

router = APIRouter(tags=["blades"])

_STATES: dict[str, replies.BladeState] = {
    "BladesUnreachable": "sick",
    "BladesSetAside": "closed",
    "BladesDraining": "draining",
    "BladesClosed": "closed",
    "HostsBenched": "benched",
}


def blade_state(blade: Blade) -> replies.BladeState:
    if blade.lost:
        return "lost"
    if obstacle := rules.blade_obstacle(blade):
        return _STATES[obstacle.reason]
    return "busy" if blade.attempts else "idle"


def _describe_blade(farm: Farm, blade: Blade) -> replies.Blade:
    assert blade.profile
    facts, traits, held = blade.facts, blade.profile.traits, farm.dispatcher.holds.get(blade)
    pool = farm.policy.pools.get(facts.pool)
    return {
        "name": facts.name,
        "host": facts.host,
        "address": facts.address,
        "state": blade_state(blade),
        "pool": facts.pool,
        "size": facts.size,
        "slots": facts.capacity.slots,
        "freeSlots": blade.free.slots,
        "millicores": facts.capacity.millicores,
        "memory": facts.capacity.memory,
        "gpus": facts.capacity.gpus,
        "provides": list(pool.blades.provides if pool and pool.blades else facts.provides),
        "pools": list(traits.pools),
        "excludedPools": sorted(traits.excluded_pools),
        "poolsChanged": blade.pools is not None or blade.excluded_pools is not None,
        "closed": blade.closed,
        "heldFor": held.job.jid if held else None,
        "joined": farm.date_of(blade.joined),
        "heard": farm.date_of(blade.heard),
        "tasks": [
            {"jid": it.job.jid, "tid": it.tid, "owner": it.job.owner, "started": it.started, "progress": it.progress}
            for it in blade.attempts.values()
        ],
    }


@router.get("/blades", dependencies=[USERS])
async def list_blades(
    request: Request,
    pool: str | None = None,
    state: replies.BladeState | None = None,
    search: str = "",
    after: After = 0,
    limit: Limit = 500,
) -> replies.Page[replies.Blade]:
    """By name. With `pool`, those that are assigned to it. `search` looks in the name and the host."""
    farm, search = services_of(request).farm, search.strip().casefold()
    farm.index.refresh()
    found = (
        blade
        for blade in map(farm.blade, sorted(farm.blades))
        if (pool is None or (blade.profile and pool in blade.profile.traits.pools))
        and (state is None or blade_state(blade) == state)
        and search in f"{blade.name} {blade.host.name}".casefold()
    )
    page, following = paged(found, after, limit)
    return {"items": [_describe_blade(farm, blade) for blade in page], "next": following}


@router.get("/blades/{name}", dependencies=[USERS])
async def get_blade(request: Request, name: str) -> replies.Blade:
    farm = services_of(request).farm
    farm.index.refresh()
    return _describe_blade(farm, farm.blade(name))


class BladeEdit(Model):
    closed: bool | None = Field(None, description="A closed blade finishes its tasks and takes no more.")
    pools: list[Name] | None = Field(None, description="Its assigned pools, in order. [] clears them.")
    excluded_pools: list[Name] | None = Field(None, description="Pools that it never serves. [] clears them.")
    reset_pools: bool = Field(False, description="Go back to the pools that the blade or its Pool names.")


@router.patch("/blades/{name}")
async def edit_blade(request: Request, name: str, edit: BladeEdit, who: Wrangler) -> replies.Blade:
    """The change is kept by name, so it outlasts a restart of the blade."""
    services = services_of(request)
    services.engine.check_store()
    farm, blade = services.farm, services.farm.blade(name)
    pools = {"pools": edit.pools, "excluded_pools": edit.excluded_pools}
    for pool in (*(edit.pools or ()), *(edit.excluded_pools or ())):
        if pool not in farm.policy.pools:
            raise Invalid(f"there is no pool {pool}")
    if both := set(edit.pools or ()) & set(edit.excluded_pools or ()):
        raise Invalid(f"pool {min(both)} cannot be both assigned and excluded")
    changes = {field: value for field, value in (pools | {"closed": edit.closed}).items() if value is not None}
    blades.configure(farm, blade, (dict.fromkeys(pools) if edit.reset_pools else {}) | changes)
    farm.record(None, who.name, "edit", f"blade {name} {json.dumps(edit.as_written())}")
    shown = _describe_blade(farm, blade)
    await services.engine.commit()
    return shown


@router.post("/blades/{name}/eject", status_code=204)
async def eject_blade(request: Request, name: str, who: Wrangler) -> None:
    """Stop and requeue everything that it runs."""
    services = services_of(request)
    services.engine.check_store()
    blades.eject(services.farm, services.farm.blade(name), who.name)
    services.farm.record(None, who.name, "eject", f"blade {name}")
    await services.engine.commit()


def _describe_host(farm: Farm, host: Host) -> replies.Host:
    return {
        "name": host.name,
        "blades": len(host.blades),
        "closed": host.closed,
        "benchedUntil": farm.date_of(host.benched_until) if host.benched_until else None,
    }


@router.get("/hosts", dependencies=[USERS])
async def list_hosts(request: Request) -> replies.Page[replies.Host]:
    farm = services_of(request).farm
    return {"items": [_describe_host(farm, farm.hosts[name]) for name in sorted(farm.hosts)], "next": None}


class HostEdit(Model):
    closed: bool = Field(description="Closes its present and future blades. Reopening also ends a bench.")


@router.patch("/hosts/{name}")
async def edit_host(
    request: Request,
    name: Annotated[str, Path(max_length=253, pattern=r"^[^\x00-\x1f]+$")],
    edit: HostEdit,
    who: Wrangler,
) -> replies.Host:
    services = services_of(request)
    services.engine.check_store()
    host = hosts.named(services.farm, name)
    hosts.set_closed(services.farm, name, edit.closed)
    services.farm.record(None, who.name, "close" if edit.closed else "reopen", f"host {name}")
    await services.engine.commit()
    return _describe_host(services.farm, host)
