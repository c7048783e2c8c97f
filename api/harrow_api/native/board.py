"""Many jobs at once: one line for each, and actions on all of them."""

import asyncio
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, model_validator

from harrow import replies
from harrow.errors import Conflict, HarrowError, Invalid
from harrow.resources.common import Model
from harrow_api.access import USERS, User
from harrow_api.guards import waits_on_purpose
from harrow_api.native.listing import JobFilter, JobQuery, each_shown, page_reply
from harrow_api.services import services_of
from harrow_engine import listing, status, why
from harrow_engine.desk import Desk
from harrow_engine.farm.actions import Action
from harrow_engine.farm.farm import Farm
from harrow_engine.identity import Principal
from harrow_engine.state.job import Job
from harrow_engine.state.summary import meeting, title_of

router = APIRouter(tags=["jobs"])

JOBS_AT_ONCE = 32  # they share a commit, and dispatch has a turn between two such groups


def job_row(farm: Farm, job: Job) -> replies.JobRow:
    obstacles = why.obstacles(farm, job) if job.ended is None or job.fault else ()
    return {
        "jid": job.jid,
        "name": job.name,
        "title": title_of(job),
        "owner": job.owner,
        "phase": job.phase,
        "paused": job.spec.paused,
        "priority": job.spec.priority,
        "tier": job.spec.tier,
        "pool": job.spec.pool,
        "branch": job.memo.branch,
        "tasks": status.task_counts(job),
        "waiting": next((why.summary(obstacle) for obstacle, _ in obstacles), ""),
        "submitted": job.submitted,
        "started": job.started,
        "ended": job.ended,
        "expectedEnd": job.expectation.finish if job.ended is None else None,
        "deadline": job.spec.deadline.timestamp() if job.spec.deadline else None,
        "lateBecause": job.expectation.late_because if job.spec.deadline and job.ended is None else "",
    }


@router.get("/board", dependencies=[USERS], response_model=replies.Board)
async def list_job_rows(request: Request, query: Annotated[JobQuery, Query()]) -> Response:
    """The jobs that /jobs would list, in one line each, with totals."""
    engine = services_of(request).engine
    page, following = await query.page(engine)
    phases = await listing.count(engine, query.conditions(with_phase=False))
    total = sum(phases[phase] for phase in set(query.phase or phases))
    return await page_reply(engine.farm, each_shown(engine.farm, page, job_row), following, total=total, phases=phases)


class Bulk(Model):
    jobs: list[int | str] = Field(max_length=10_000, description="Jids or names.")
    action: Action | Literal["pause", "resume", "edit", "delete"] = Field(description="What to do to each.")
    spec: dict[str, Any] | None = Field(None, description='For edit: a merge patch, such as {"priority": 5}.')
    matching: JobFilter | None = Field(None, description="Refuse the jobs that this no longer selects.")

    @model_validator(mode="after")
    def _spec_goes_with_edit(self) -> Self:
        if (self.action == "edit") != (self.spec is not None):
            raise Invalid(".spec: the action edit needs it, and no other takes it")
        return self

    async def carry_out(self, desk: Desk, reference: str, who: Principal) -> replies.Outcome:
        tasks = None
        try:
            job = await desk.jobs.get(reference)
            if self.matching and not meeting([job], self.matching.conditions()):
                raise Conflict(f"job {job.jid} has changed, and no longer matches the filter")
            match self.action:
                case "pause" | "resume":
                    await desk.edit(job.resource, {"paused": self.action == "pause"}, who)
                case "edit":
                    await desk.edit(job.resource, self.spec or {}, who)
                case "delete":
                    await desk.delete(job.resource, who)
                case action:
                    tasks = await desk.act(job, action, who)
        except HarrowError as error:
            return {"job": reference, "tasks": None, "error": str(error)}
        return {"job": reference, "tasks": tasks, "error": ""}


@router.post("/bulk")
async def act_on_jobs(request: Request, bulk: Bulk, who: User) -> replies.Page[replies.Outcome]:
    """A job that is refused does not hold up the others, so read each outcome."""
    waits_on_purpose(request.scope)
    desk, references = services_of(request).desk, list(dict.fromkeys(map(str, bulk.jobs)))
    outcomes: list[replies.Outcome] = []
    for start in range(0, len(references), JOBS_AT_ONCE):
        group = references[start : start + JOBS_AT_ONCE]
        await desk.jobs.recall(group)
        outcomes += await asyncio.gather(*(bulk.carry_out(desk, reference, who) for reference in group))
    return {"items": outcomes, "next": None}
