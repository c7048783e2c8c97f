"""Submitting, reading, editing and deleting jobs."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import SkipValidation

from harrow import replies, resources
from harrow.errors import Conflict, Invalid
from harrow.resources.common import Model
from harrow_api.access import USERS, User
from harrow_api.guards import waits_on_purpose
from harrow_api.native.listing import JobQuery, Limit, each_shown, page_reply
from harrow_api.services import Services, services_of
from harrow_engine import status, why
from harrow_engine.farm.farm import Farm
from harrow_engine.state.job import Job
from harrow_engine.store import queries

router = APIRouter(prefix="/jobs", tags=["jobs"])


class Patch(Model):
    """A JSON merge patch: objects merge, null removes a field, and anything else replaces it."""

    spec: dict[str, Any]


# It is described as a Job, but validated on a thread, since a large one takes seconds.
Unchecked = Annotated[resources.Job, SkipValidation]


async def checked(manifest: Unchecked) -> resources.Job:
    return await asyncio.to_thread(resources.Job.parse, manifest)


def job_manifest(farm: Farm, job: Job) -> replies.Manifest:
    return status.shown(farm, job, _manifest)


def _manifest(farm: Farm, job: Job) -> replies.Manifest:
    return job.resource.manifest() | {"status": status.job_status(farm, job)}


async def durable_manifest(request: Request, job: Job) -> replies.Manifest:
    """Nobody is shown a state that a crash could take back."""
    services = services_of(request)
    manifest = job_manifest(services.farm, job)
    if not services.engine.store_trouble:
        await services.engine.flush()
    return manifest


def check_name(resource: resources.Resource, name: str) -> None:
    if resource.name != name:
        raise Invalid(f"metadata.name: it is {resource.name!r}, but the URL says {name!r}")


@router.post("", status_code=201)
async def submit_job(
    request: Request, job: Unchecked, who: User, dry_run: Annotated[bool, Query(alias="dryRun")] = False
) -> replies.Manifest:
    """A new job. If its name is taken, it gets a suffix."""
    services, job = services_of(request), await checked(job)
    if dry_run:
        return (await services.desk.vet(job, who)).manifest()
    return job_manifest(services.farm, await services.desk.submit(job, who))


@router.get("", dependencies=[USERS], response_model=replies.Page[replies.Manifest])
async def list_jobs(request: Request, query: Annotated[JobQuery, Query()]) -> Response:
    engine = services_of(request).engine
    page, following = await query.page(engine)
    return await page_reply(engine.farm, each_shown(engine.farm, page, _manifest), following)


@router.get("/{job}", dependencies=[USERS])
async def get_job(request: Request, job: str, wait: Annotated[float, Query(ge=0, le=86400)] = 0) -> replies.Manifest:
    """By jid or name. With `wait`, as soon as it has ended, or after so many seconds."""
    services = services_of(request)
    found = await services.jobs.get(job)
    if wait:
        waits_on_purpose(request.scope)
        await services.engine.until(found, lambda: found.ended is not None or found.deleted is not None, wait)
    return await durable_manifest(request, services.jobs.hold(found))


@router.put("/{job}")
async def apply_job(request: Request, response: Response, job: str, manifest: Unchecked, who: User) -> replies.Manifest:
    """Create the job of this name (201), or give it this spec. Applying a finished job again runs nothing."""
    services, manifest = services_of(request), await checked(manifest)
    check_name(manifest, job)
    response.status_code = 201 if await services.desk.apply(manifest, who) else 200
    return job_manifest(services.farm, await services.jobs.named(job) or await services.jobs.get(job))


@router.patch("/{job}")
async def edit_job(request: Request, job: str, patch: Annotated[Patch, Body()], who: User) -> replies.Manifest:
    services = services_of(request)
    found = await services.jobs.get(job)
    await services.desk.edit(found.resource, patch.spec, who)
    return job_manifest(services.farm, services.jobs.hold(found))


@router.post("/{job}/pause")
async def pause_job(request: Request, job: str, who: User) -> replies.Manifest:
    return await edit_job(request, job, Patch(spec={"paused": True}), who)


@router.post("/{job}/resume")
async def resume_job(request: Request, job: str, who: User) -> replies.Manifest:
    return await edit_job(request, job, Patch(spec={"paused": False}), who)


@router.delete("/{job}", status_code=204)
async def delete_job(request: Request, job: str, who: User) -> None:
    """Its running tasks are stopped. Its rows and logs are archived."""
    services = services_of(request)
    await services.desk.delete((await services.jobs.get(job)).resource, who)


@router.get("/{job}/why", dependencies=[USERS])
async def explain_job(request: Request, job: str) -> replies.Why:
    services = services_of(request)
    found = await opened_if_possible(services, job)
    return {"jid": found.jid, "phase": found.phase, "obstacles": obstacles_of(services.farm, found)}


async def opened_if_possible(services: Services, reference: str) -> Job:
    """A job that is set aside may have no tasks, and can still say why."""
    job = await services.jobs.get(reference)
    with suppress(Conflict):
        await services.jobs.open(job)
    return job


def obstacles_of(farm: Farm, job: Job) -> list[replies.Obstacle]:
    found = status.shown(farm, job, why.explain)
    return [{"reason": it.reason, "message": it.message, "remedy": it.remedy} for it in found]


async def recorded(request: Request, jid: int, limit: int) -> replies.Page[replies.Event]:
    rows = await services_of(request).engine.read(queries.events, jid, limit)
    return {
        "items": [{"time": it.time, "who": it.who, "action": it.action, "detail": it.detail} for it in rows],
        "next": None,
    }


@router.get("/{job}/events", dependencies=[USERS])
async def list_job_events(request: Request, job: str, limit: Limit = 500) -> replies.Page[replies.Event]:
    """Who did what to the job: the latest, oldest first."""
    return await recorded(request, (await services_of(request).jobs.get(job)).jid, limit)
