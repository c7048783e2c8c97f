"""Forecasts and what-ifs."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import Field

from harrow import replies, resources
from harrow.errors import Invalid
from harrow.resources.common import Model
from harrow_api.access import USERS, User
from harrow_api.guards import waits_on_purpose
from harrow_api.services import Services, services_of
from harrow_engine.forecast.outlook import Outlook

router = APIRouter(prefix="/forecast", tags=["forecast"])


def _shown(outlook: Outlook, now: float) -> replies.JobForecast:
    finish, unchanged = outlook.finish, outlook.unchanged
    return {
        "jid": outlook.jid,
        "name": outlook.name,
        "owner": outlook.owner,
        "remainingSeconds": None if finish is None else max(0, finish - now),
        "start": outlook.start,
        "earliest": outlook.earliest,
        "finish": finish,
        "latest": outlook.latest,
        "deadline": outlook.deadline,
        "lateBecause": outlook.binding,
        "note": outlook.note,
        "finishWithoutChange": unchanged,
        "gainSeconds": None if finish is None or unchanged is None else unchanged - finish,
    }


def _reply(services: Services, outlooks: list[Outlook], jid: int | None, limit: int | None) -> replies.Forecast:
    now, jobs = services.farm.now(), services.farm.jobs
    current = (it for it in outlooks if it.jid is None or (it.jid in jobs and jobs[it.jid].ended is None))
    chosen = sorted((it for it in current if jid in (None, it.jid)), key=lambda it: (it.finish is None, it.finish))
    return {"time": now, "total": len(chosen), "jobs": [_shown(outlook, now) for outlook in chosen[:limit]]}


@router.get("", dependencies=[USERS])
async def get_forecast(
    request: Request,
    job: str | None = None,
    max_age: Annotated[float, Query(alias="maxAge", ge=0, description="Seconds for which an earlier one will do.")] = 0,
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> replies.Forecast:
    """When each unfinished job will start and end, soonest first."""
    services = services_of(request)
    waits_on_purpose(request.scope)
    jid = (await services.jobs.get(job)).jid if job else None
    return _reply(services, await services.forecaster.forecast([], max_age), jid, limit)


class WhatIf(Model):
    changes: list[dict[str, Any]] = Field(min_length=1, max_length=1000, description="Manifests, as for applying.")


def _checked(changes: list[dict[str, Any]], owner: str) -> list[dict[str, Any]]:
    manifests = []
    for number, manifest in enumerate(changes):
        try:
            resource = resources.parse_resource(manifest)
        except Invalid as error:
            raise Invalid(f"changes[{number}]: {error}") from None
        if isinstance(resource, resources.Job):
            resource.spec.owner = resource.spec.owner or owner
        manifests.append(resource.manifest())
    return manifests


@router.post("")
async def what_if(request: Request, asked: WhatIf, who: User, job: str | None = None) -> replies.Forecast:
    """The forecast as it would be with these changes, and what each job gains. Nothing is changed."""
    services = services_of(request)
    waits_on_purpose(request.scope)
    manifests = await asyncio.to_thread(_checked, asked.changes, who.name)
    jid = (await services.jobs.get(job)).jid if job else None
    return _reply(services, await services.forecaster.forecast(manifests), jid, None)
