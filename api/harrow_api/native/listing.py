"""Choosing, ordering and paging what a list shows."""

from collections.abc import Callable, Iterable
from itertools import islice
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Query

from harrow.resources.branch import normalise_path
from harrow.resources.common import Model
from harrow.resources.job import Phase
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import ERROR
from harrow_engine.state.job import Job
from harrow_engine.status import task_counts

T = TypeVar("T")

After = Annotated[int, Query(ge=0, le=2**31)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Sort = Literal["jid", "name", "title", "owner", "phase", "priority", "tier", "pool", "branch", "progress", "errors"]

_ORDERS: dict[Sort, Callable[[Job], Any]] = {
    "name": attrgetter("name"),
    "title": lambda job: title_of(job).casefold(),
    "owner": attrgetter("owner"),
    "phase": attrgetter("phase"),
    "priority": attrgetter("spec.priority"),
    "tier": attrgetter("spec.tier"),
    "pool": attrgetter("spec.pool"),
    "branch": attrgetter("memo.branch"),
    "progress": lambda job: (counts := task_counts(job))["done"] / (counts["total"] or 1),
    "errors": lambda job: job.counts[ERROR],
}


def title_of(job: Job) -> str:
    return job.spec.title or job.name


def paged(found: Iterable[T], after: int, limit: int) -> tuple[list[T], int | None]:
    """One page, and where the next begins. Nothing beyond it is looked at."""
    page = list(islice(found, after, after + limit + 1))
    return page[:limit], after + limit if len(page) > limit else None


def paged_tids(tids: Iterable[int], limit: int) -> tuple[list[int], int | None]:
    """One page, and the tid after which the next begins."""
    page, more = paged(tids, 0, limit)
    return page, more and page[-1]


class JobFilter(Model):
    owner: str | None = None
    tier: str | None = None
    pool: str | None = None
    branch: str | None = None  # with what is below it
    phase: list[Phase] | None = None
    errors: bool = False  # only jobs with a failed task, whether or not they still run
    search: str | None = None  # every word, in the name, title, owner or jid
    sort: Sort = "jid"
    descending: bool = False

    def candidates(self, farm: Farm) -> Iterable[Job]:
        """Those that pass all but `phase`, lazily. A filter that is not set costs nothing."""
        farm.index.refresh()
        # A job that was brought back is not where its jid would put it.
        jobs: Iterable[Job] = map(farm.jobs.__getitem__, sorted(farm.jobs, reverse=self.descending))
        if owner := self.owner:
            jobs = (job for job in jobs if job.owner == owner)
        if tier := self.tier:
            jobs = (job for job in jobs if job.spec.tier == tier)
        if pool := self.pool:
            jobs = (job for job in jobs if job.spec.pool == pool)
        if self.errors:
            jobs = (job for job in jobs if job.counts[ERROR])
        if self.branch and (branch := normalise_path(self.branch)) != "/":
            below = f"{branch}/"
            jobs = (job for job in jobs if job.memo.branch == branch or job.memo.branch.startswith(below))
        for word in (self.search or "").casefold().split()[:20]:
            jobs = _mentioning(jobs, word)
        return jobs

    def in_phase(self, jobs: Iterable[Job]) -> Iterable[Job]:
        phases = self.phase
        return (job for job in jobs if job.phase in phases) if phases else jobs


def _mentioning(jobs: Iterable[Job], word: str) -> Iterable[Job]:
    return (job for job in jobs if word in f"{job.jid} {job.name} {job.spec.title} {job.owner}".casefold())


class JobQuery(JobFilter):
    after: After = 0
    limit: Limit = 500

    def page(self, jobs: Iterable[Job]) -> tuple[list[Job], int | None]:
        ordered = jobs if self.sort == "jid" else sorted(jobs, key=_ORDERS[self.sort], reverse=self.descending)
        return paged(ordered, self.after, self.limit)
