"""Deleted jobs, which can be brought back until they are purged."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from sqlalchemy import Connection, select
from sqlmodel import col

from harrow import replies
from harrow_api.access import USERS, User
from harrow_api.native.jobs import job_manifest
from harrow_api.native.listing import After, Limit
from harrow_api.services import services_of
from harrow_engine.state.summary import title_of
from harrow_engine.store import reading
from harrow_engine.store.queries import PURGING
from harrow_engine.store.tables import JobRow

router = APIRouter(tags=["jobs"])


def _deleted(connection: Connection, skipped: int, most: int) -> list[replies.DeletedJob]:
    deleted = col(JobRow.deleted)
    query = select(JobRow).where(deleted > PURGING).order_by(deleted.desc(), col(JobRow.jid)).offset(skipped)
    jobs = map(reading.job_from, connection.execute(query.limit(most)))
    return [{"jid": it.jid, "title": title_of(it), "owner": it.owner, "deleted": it.deleted or 0} for it in jobs]


@router.get("/deleted-jobs", dependencies=[USERS])
async def list_deleted_jobs(request: Request, after: After = 0, limit: Limit = 100) -> replies.Page[replies.DeletedJob]:
    """The latest to be deleted first."""
    found = await services_of(request).engine.read(_deleted, after, limit + 1)
    return {"items": found[:limit], "next": after + limit if len(found) > limit else None}


@router.post("/deleted-jobs/{jid}/undelete")
async def undelete_job(request: Request, jid: Annotated[int, Path(ge=1, lt=10**17)], who: User) -> replies.Manifest:
    """It has its jid, its tasks and its logs again, and what was unfinished goes on."""
    services = services_of(request)
    return job_manifest(services.farm, await services.desk.restore(jid, who))
