"""The farm as a whole: its load, what is wrong with it, and who holds its limits."""

import time
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request

from harrow import replies
from harrow_api.access import USERS
from harrow_api.native.usage import KEPT_HOURS, Usage, load_of
from harrow_api.services import Services, services_of
from harrow_engine.farm import faults
from harrow_engine.state.summary import title_of

router = APIRouter(dependencies=[USERS], tags=["farm"])

MAX_ASIDE = 5  # that the banner names
MAX_HOLDERS = 100  # of one limit


class Pace:
    """Hands out turns to refresh, so that all watchers together cost the server about the same, however many."""

    LEAST_SECONDS, SECONDS_APART, MOST_SECONDS = 1.5, 0.3, 30
    BUSY_SECONDS_APART, BUSY_CPU = 0.75, 0.25  # dispatch comes first once the server uses this much of a core

    def __init__(self) -> None:
        self._last_turn = 0.0
        self._apart, self._measured, self._cpu = self.SECONDS_APART, time.monotonic(), time.process_time()

    def next_turn(self) -> float:
        now = time.monotonic()
        if now > self._measured + 1:
            busy = time.process_time() - self._cpu > self.BUSY_CPU * (now - self._measured)
            self._apart = self.BUSY_SECONDS_APART if busy else self.SECONDS_APART
            self._measured, self._cpu = now, time.process_time()
        wait = min(max(self.LEAST_SECONDS, self._last_turn + self._apart - now), self.MOST_SECONDS)
        self._last_turn = now + wait
        return wait


@router.get("/summary")
async def get_summary(request: Request, paced: bool = False) -> replies.Summary:
    """A watcher that will come back after `refreshSeconds` says so with `paced`."""
    services = services_of(request)
    return {
        "time": services.farm.now(),
        **load_of(services.farm),
        "troubles": _troubles(services),
        "refreshSeconds": request.app.state.pace.next_turn() if paced else Pace.LEAST_SECONDS,
    }


def _troubles(services: Services) -> list[str]:
    farm, store = services.farm, services.engine.store_trouble
    silent = sum(not blade.connected and bool(blade.attempts) for blade in farm.blades.values())
    return [
        *([f"The store cannot be written, so nothing new starts: {store}"] if store else []),
        *filter(None, [services.engine.logs.condition.trouble]),
        *filter(None, (check() for check in services.checks)),
        *(
            f"{what[0].upper()}{what[1:]} is set aside: {why}"
            for what, why in islice(faults.all_aside(farm), MAX_ASIDE)
        ),
        *(f"Tier {name} is paused" for name, tier in farm.policy.tiers.items() if tier.paused),
        *(f"Blades of pool {it['pool']} fail to start: {it['reason']}" for it in _launch_troubles(services)),
        *([f"No connection to {silent} blade{'s' * (silent > 1)} with running tasks"] if silent else []),
    ]


@router.get("/usage")
async def list_usage(
    request: Request,
    seconds: Annotated[int, Query(ge=60, le=KEPT_HOURS * 3600)] = 3600,
    points: Annotated[int, Query(ge=2, le=2000)] = 180,
) -> replies.Page[replies.Sample]:
    """The load at even times over the last so many seconds, oldest first."""
    usage: Usage = request.app.state.usage
    return {"items": usage.over(seconds, points), "next": None}


@router.get("/holders")
async def list_limit_holders(request: Request) -> replies.Page[replies.Holder]:
    """For each limit, the jobs that hold most of it."""
    farm = services_of(request).farm
    items: list[replies.Holder] = []
    for limit in map(farm.index.limit, sorted(farm.policy.limits)):
        held = sorted((-tally.tasks, jid) for jid, tally in limit.tallies.items() if isinstance(jid, int))
        for _, jid in held[:MAX_HOLDERS]:
            job, tally = farm.jobs.get(jid), limit.tally(jid)
            items.append(
                {
                    "limit": limit.name,
                    "jid": jid,
                    "title": title_of(job) if job else "a deleted job that is stopping",
                    "owner": job.owner if job else "",
                    "tasks": tally.tasks,
                    "hosts": sorted(tally.hosts),
                }
            )
    return {"items": items, "next": None}


def _launch_troubles(services: Services) -> list[replies.LaunchTrouble]:
    return [
        {
            "pool": bucket.pool,
            "size": bucket.size,
            "reason": trouble.reason,
            "message": trouble.message,
            "failures": trouble.repeats + 1,
            "retryAt": services.farm.date_of(trouble.retry_at),
        }
        for bucket, plan in services.planner.plans.items()
        if (trouble := plan.trouble)
    ]


@router.get("/launch-troubles")
async def list_launch_troubles(request: Request) -> replies.Page[replies.LaunchTrouble]:
    """The buckets whose blades fail to start."""
    return {"items": _launch_troubles(services_of(request)), "next": None}
