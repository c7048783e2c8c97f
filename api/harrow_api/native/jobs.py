"""Submitting, reading, editing and deleting jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response

from harrow import replies, resources
from harrow.errors import Invalid
from harrow.resources.common import Model
from harrow_api.access import USERS, User
from harrow_api.guards import waits_on_purpose
from harrow_api.native.listing import JobQuery, Limit
from harrow_api.services import services_of
from harrow_engine import status, why
from harrow_engine.farm.farm import Farm
from harrow_engine.state.job import Job
from harrow_engine.store import queries

router = APIRouter(prefix="/jobs", tags=["jobs"])


class Patch(Model):
    """A JSON merge patch: objects merge, null removes a field, and anything else replaces it."""

    spec: dict[str, Any]


def job_manifest(farm: Farm, job: Job) -> replies.Manifest:
    return job.resource.manifest() | {"status": status.job_status(farm, job)}


async def durable_manifest(request: Request, job: Job) -> replies.Manifest:
    """Nobody is shown a state that a crash could take back."""
    services = services_of(request)
    manifest = job_manifest(services.farm, job)
    if not services.engine.store_trouble:
        await services.engine.commit()
    return manifest


def check_name(resource: resources.Resource, name: str) -> None:
    if resource.name != name:
        raise Invalid(f"metadata.name: it is {resource.name!r}, but the URL says {name!r}")


@router.post("", status_code=201)
async def submit_job(
    request: Request, job: resources.Job, who: User, dry_run: Annotated[bool, Query(alias="dryRun")] = False
) -> replies.Manifest:
    """A new job. If its name is taken, it gets a suffix."""
    services = services_of(request)
    if dry_run:
        return services.desk.vet(job, who).manifest()
    return job_manifest(services.farm, await services.desk.submit(job, who))


@router.get("", dependencies=[USERS])
async def list_jobs(request: Request, query: Annotated[JobQuery, Query()]) -> replies.Page[replies.Manifest]:
    farm = services_of(request).farm
    page, following = query.page(query.in_phase(query.candidates(farm)))
    return {"items": [job_manifest(farm, job) for job in page], "next": following}


@router.get("/{job}", dependencies=[USERS])
async def get_job(request: Request, job: str, wait: Annotated[float, Query(ge=0, le=86400)] = 0) -> replies.Manifest:
    """By jid or name. With `wait`, as soon as it has ended, or after so many seconds."""
    services = services_of(request)
    found = services.farm.job(job)
    if wait:
        waits_on_purpose(request.scope)
        await services.engine.until(found, lambda: found.ended is not None or found.deleted is not None, wait)
    return await durable_manifest(request, services.farm.job_with_uid(found.uid))


@router.put("/{job}")
async def apply_job(
    request: Request, response: Response, job: str, manifest: resources.Job, who: User
) -> replies.Manifest:
    """Create the job of this name (201), or give it this spec. Applying a finished job again runs nothing."""
    services = services_of(request)
    check_name(manifest, job)
    response.status_code = 201 if await services.desk.apply(manifest, who) else 200
    return job_manifest(services.farm, services.farm.jobs_by_name.get(job) or services.farm.job(job))


@router.patch("/{job}")
async def edit_job(request: Request, job: str, patch: Annotated[Patch, Body()], who: User) -> replies.Manifest:
    services = services_of(request)
    found = services.farm.job(job)
    await services.desk.edit(found.resource, patch.spec, who)
    return job_manifest(services.farm, services.farm.job_with_uid(found.uid))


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
    await services.desk.delete(services.farm.job(job).resource, who)


@router.get("/{job}/why", dependencies=[USERS])
async def explain_job(request: Request, job: str) -> replies.Why:
    services = services_of(request)
    found = await services.engine.open(services.farm.job(job))
    return {"jid": found.jid, "phase": found.phase, "obstacles": obstacles_of(services.farm, found)}


def obstacles_of(farm: Farm, job: Job) -> list[replies.Obstacle]:
    return [{"reason": it.reason, "message": it.message, "remedy": it.remedy} for it in why.explain(farm, job)]


async def recorded(request: Request, jid: int, limit: int) -> replies.Page[replies.Event]:
    rows = await services_of(request).engine.read(queries.events, jid, limit)
    return {
        "items": [{"time": it.time, "who": it.who, "action": it.action, "detail": it.detail} for it in rows],
        "next": None,
    }


@router.get("/{job}/events", dependencies=[USERS])
async def list_job_events(request: Request, job: str, limit: Limit = 500) -> replies.Page[replies.Event]:
    """Who did what to the job: the latest, oldest first."""
    return await recorded(request, services_of(request).farm.job(job).jid, limit)
