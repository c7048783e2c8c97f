"""Choosing, ordering and paging what a list shows."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Query, Response
from pydantic_core import to_json

from harrow.resources.branch import normalise_path
from harrow.resources.common import Model
from harrow.resources.job import Phase
from harrow_engine import listing, status
from harrow_engine.engine import Engine
from harrow_engine.farm.farm import Farm
from harrow_engine.state.job import Job
from harrow_engine.state.summary import Condition

T = TypeVar("T")

After = Annotated[int, Query(ge=0, le=2**31)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Sort = Literal["jid", "name", "title", "owner", "phase", "priority", "tier", "pool", "branch", "progress", "errors"]


async def page_reply(farm: Farm, items: Iterable[bytes], following: int | None, **more: Any) -> Response:
    """Join items that are encoded as they are taken, in slices, since a long page takes seconds to make."""
    encoded, over = [], farm.begin_slice()
    for item in items:
        encoded.append(item)
        if over():
            await asyncio.sleep(0)
            over = farm.begin_slice()
    rest = to_json({"next": following, **more}).removeprefix(b"{")
    return Response(b'{"items":[%b],%b' % (b",".join(encoded), rest), media_type="application/json")


def each_shown(farm: Farm, jobs: Iterable[Job], show: Callable[[Farm, Job], object]) -> Iterable[bytes]:
    return (status.shown(farm, job, lambda farm, job: to_json(show(farm, job))) for job in jobs)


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

    def conditions(self, with_phase: bool = True) -> list[Condition]:
        named = {"owner": self.owner, "tier": self.tier, "pool": self.pool}
        found = [Condition(field, "is", [value]) for field, value in named.items() if value]
        if self.phase and with_phase:
            found.append(Condition("phase", "is", list(dict.fromkeys(self.phase))))
        if self.errors:
            found.append(Condition("errors", "above", 0))
        if self.branch and (branch := normalise_path(self.branch)) != "/":
            found.append(Condition("branch", "under", branch))
        return found + [Condition("words", "holds", word) for word in (self.search or "").casefold().split()[:20]]


class JobQuery(JobFilter):
    after: After = 0
    limit: Limit = 500

    async def page(self, engine: Engine) -> tuple[list[Job], int | None]:
        by = "title_key" if self.sort == "title" else self.sort
        jobs, more = await listing.page(engine, self.conditions(), by, self.descending, self.after, self.limit)
        return jobs, self.after + self.limit if more else None
