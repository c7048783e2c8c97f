"""What wranglers and admins do to blades and to the engine, and the tracer."""

import logging
from collections.abc import Iterator
from itertools import islice

from starlette.responses import PlainTextResponse

from harrow.errors import Conflict, Invalid
from harrow.quantities import counted
from harrow.resources.job import check_owner
from harrow_api.native.jobs import opened_if_possible
from harrow_api.tractor.admission.access import need_role
from harrow_api.tractor.control import config
from harrow_api.tractor.control.calls import Answer, Call
from harrow_api.tractor.control.search.blade_fields import status_of
from harrow_api.tractor.site.engine_config import log_level
from harrow_engine import listing, why
from harrow_engine.farm import blades
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import ACTIVE, READY
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Job
from harrow_engine.store import queries

MAX_TRACED_JOBS = 20


def _wrangled(call: Call, parameter: str) -> Blade:
    need_role(call.who, "wrangler", "admin")
    call.services.engine.check_store()
    return call.blade(parameter)


async def _done(call: Call, action: str, message: str) -> Answer:
    call.farm.record(None, call.who.name, action, message)
    await call.services.engine.commit()
    return {"msg": message}


async def eject(call: Call) -> Answer:
    blade = _wrangled(call, "blade")
    blades.eject(call.farm, blade, call.who.name)
    return await _done(call, "eject", f"blade {blade.name}: {counted(len(blade.attempts), 'task')} requeued")


async def set_nimby(call: Call) -> Answer:
    blade, nimby = _wrangled(call, "b"), call.text("nimby")
    check_owner(nimby)
    user = None if nimby in ("0", "1") else nimby
    blades.configure(call.farm, blade, {"closed": True if nimby == "1" else None, "reserved_for": user})
    still = "; its host is still closed" if blade.host.closed and nimby != "1" else ""
    return await _done(call, "edit", f"blade {blade.name}: nimby is {nimby}{still}")


async def delist(call: Call) -> Answer:
    blade = _wrangled(call, "id")
    if blade.attempts:
        raise Conflict(
            f"blade {blade.name} may still be running {counted(len(blade.attempts), 'task')}; eject it first"
        )
    blades.remove(call.farm, blade, Result(None))
    return await _done(call, "delist", f"blade {blade.name} is off the list until it connects again")


async def reconfigure(call: Call) -> Answer:
    need_role(call.who, "admin")
    file = call.given.get("file", "").removesuffix(".config")
    if file and f"{file}.config" not in config.FILES:
        raise Invalid(f"file is one of {', '.join(config.FILES)}")
    await call.services.reload_settings()
    unread = "; blade.config is not among them, since pools are resources" if file == "blade" else ""
    return await _done(call, "reconfigure", f"the settings were read again{unread}")


async def set_log_level(call: Call) -> Answer:
    need_role(call.who, "admin")
    level = log_level(call.text("v"))
    for name in [name for name in logging.root.manager.loggerDict if name.startswith("harrow_") and "." not in name]:
        logging.getLogger(name).setLevel(level.upper())
    return await _done(call, "edit", f"the log level is {level} until the settings are read again")


async def check_store(call: Call) -> Answer:
    need_role(call.who, "admin")
    call.services.engine.check_store()
    await call.services.engine.read(queries.job_row, 0)
    return {"msg": "the store answers; nothing had to be reconnected"}


async def status(call: Call) -> Answer:
    farm = call.farm
    return {
        "msg": call.services.engine.store_trouble or "ok",
        "engine": config.ENGINE,
        "jobs": listing.count_all(farm).total(),
        "unfinishedJobs": len(farm.unfinished),
        "readyTasks": sum(job.counts[READY] for job in farm.unfinished),
        "activeTasks": sum(job.counts[ACTIVE] for job in farm.unfinished),
        "blades": len(farm.blades),
    }


async def trace(call: Call) -> Answer:
    farm, target = call.farm, call.text("t")
    if target.isdecimal() and target not in farm.blades:
        job = await opened_if_possible(call.services, target)
        lines = [f"job {job.jid} is {job.phase.lower()}", *_reasons(farm, job)]
    else:
        lines = list(_trace_blade(farm, call.blade("t")))
    text = "\n".join(lines) + "\n"
    if call.given.get("fmt") != "plain":
        return {"msg": text}
    return PlainTextResponse(text.encode("ascii", "backslashreplace"), headers={"X-Content-Type-Options": "nosniff"})


def _reasons(farm: Farm, job: Job) -> list[str]:
    return [f"  {it.message} (remedy: {it.remedy})" for it in why.explain(farm, job)]


def _trace_blade(farm: Farm, blade: Blade) -> Iterator[str]:
    farm.index.refresh()
    yield f"blade {blade.name} has {blade.free.slots} of {blade.facts.capacity.slots} slots free"
    if status := status_of(blade):
        yield f"it takes no work: {status}"
    if blade.reserved_for:
        yield f"it takes only the work of {blade.reserved_for}"
    for attempt in blade.attempts.values():
        yield f"it runs task {attempt.tid} of job {attempt.job.jid}"
    waiting = [job for job in farm.unfinished if job.counts[READY] and not job.spec.paused]
    yield f"{counted(len(waiting), 'job')} with ready tasks, and not paused; up to {MAX_TRACED_JOBS} follow"
    for job in islice(waiting, MAX_TRACED_JOBS):
        suits = any(blade.profile in lane.cohort.profiles for lane in job.lanes.values())
        yield f"job {job.jid} " + ("suits this blade" if suits else "needs another pool, service or size of blade")
        yield from _reasons(farm, job)
