"""Pools, branches, tiers and limits. Each is shown as it is in force, built-in ones too."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field, SkipValidation

from harrow import replies, resources
from harrow.errors import Forbidden
from harrow.resources.common import Count, Model, Seconds
from harrow_api.access import USERS, Admin, Wrangler
from harrow_api.native.jobs import Patch, check_name, recorded
from harrow_api.native.listing import Limit
from harrow_api.services import Services, services_of
from harrow_engine import status
from harrow_engine.policy import POLICY_KINDS, subject

router = APIRouter()


def _statuses(services: Services, kind: str) -> dict[str, status.Status]:
    return status.policy_statuses(services.farm, kind, services.planner.plans)


def _in_force(services: Services, resource: resources.Resource, statuses: dict[str, status.Status]) -> replies.Manifest:
    name, farm = subject(resource), services.farm
    if (resource.kind, name) in farm.policy.faults:  # as it was written, since that is what has to be mended
        return resource.manifest() | {"status": statuses[name]}
    spec = farm.index.tree.branches[name].spec if resource.kind == "Branch" else farm.policy.specs[resource.kind][name]
    return resource.manifest() | {"spec": spec.model_dump(mode="json", exclude_none=True), "status": statuses[name]}


def _shown(services: Services, kind: str, name: str) -> replies.Manifest:
    return _in_force(services, services.desk.find(kind, name), _statuses(services, kind))


def _add_routes(kind: str) -> None:
    plural, word = resources.PLURALS[kind], kind.lower()
    one: dict[str, Any] = {"path": f"/{plural}/{{name:path}}", "tags": [plural]}  # a branch also goes by its path

    @router.get(f"/{plural}", dependencies=[USERS], tags=[plural], name=f"list_{plural}")
    async def list_all(request: Request) -> replies.Page[replies.Manifest]:
        services = services_of(request)
        statuses = _statuses(services, kind)
        items = [_in_force(services, services.desk.find(kind, name), statuses) for name in sorted(statuses)]
        return {"items": items, "next": None}

    @router.get(**one, dependencies=[USERS], name=f"get_{word}")
    async def get(request: Request, name: str) -> replies.Manifest:
        return _shown(services_of(request), kind, name)

    async def apply(
        request: Request, response: Response, name: str, manifest: resources.Resource, who: Admin
    ) -> replies.Manifest:
        """Create it (201), or give it this spec."""
        services, manifest = services_of(request), await asyncio.to_thread(resources.KINDS[kind].parse, manifest)
        check_name(manifest, name)
        response.status_code = 201 if await services.desk.apply(manifest, who) else 200
        return _shown(services, kind, name)

    apply.__annotations__["manifest"] = Annotated[resources.KINDS[kind], SkipValidation]  # a thread validates it
    router.put(**one, name=f"apply_{word}")(apply)

    @router.patch(**one, name=f"edit_{word}")
    async def edit(request: Request, name: str, patch: Patch, who: Wrangler) -> replies.Manifest:
        """A wrangler may change `paused`; the rest takes an admin."""
        services = services_of(request)
        if who.role != "admin" and patch.spec.keys() - {"paused"}:
            raise Forbidden(f"a wrangler may pause and resume; other changes to a {word} take an admin")
        resource = services.desk.find(kind, name)
        await services.desk.edit(resource, patch.spec, who)
        return _shown(services, kind, resource.name)

    @router.delete(**one, status_code=204, name=f"delete_{word}")
    async def delete(request: Request, name: str, who: Admin) -> None:
        """No job is lost. For a built-in one, this restores its defaults."""
        desk = services_of(request).desk
        await desk.delete(desk.find(kind, name), who)


for _kind in POLICY_KINDS:
    _add_routes(_kind)


class OutsideCount(Model):
    count: Count = Field(description="How many are in use outside the farm.")
    seconds: Seconds = Field(300, description="How long that holds, unless it is renewed.")


@router.post("/limits/{name}/outside", tags=["limits"])
async def report_outside_use(request: Request, name: str, use: OutsideCount, who: Admin) -> replies.Manifest:
    services = services_of(request)
    outside = {"count": use.count, "until": services.farm.now() + use.seconds}
    await services.desk.edit(services.desk.find("Limit", name), {"outside": outside}, who)
    return _shown(services, "Limit", name)


@router.get("/events", dependencies=[USERS], tags=["farm"])
async def list_farm_events(request: Request, limit: Limit = 500) -> replies.Page[replies.Event]:
    """Who did what to the farm, as opposed to one job: the latest, oldest first."""
    return await recorded(request, 0, limit)
