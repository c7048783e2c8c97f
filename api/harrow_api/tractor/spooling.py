"""Tractor's `spool` and `jspool`, by which a script becomes a job."""

import asyncio

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from harrow.errors import Invalid, TooLarge
from harrow_api.guards import waits_on_purpose
from harrow_api.services import services_of
from harrow_api.tractor import placement, wire
from harrow_api.tractor.admission.access import Spooler, marks, submitter
from harrow_api.tractor.admission.trust import address_of
from harrow_api.tractor.script.compiler import Script, compile_job
from harrow_api.tractor.script.statements import MAX_BYTES, TOO_LONG, Options
from harrow_api.tractor.script.values import present
from harrow_api.tractor.script.worker import compiled

router = APIRouter()

# Parameters that beat what the script says, and the options that they stand for.
_OVERRIDES = {name: f"-{name}" for name in ("priority", "projects", "tier", "maxactive", "paused", "envkey", "mail")}
_OVERRIDES |= {"aftertime": "-after", "svckey": "-service", "afterjid": "-afterjids", "afterjids": "-afterjids"}
# Spoolers of the 1.x era send headers in place of parameters.
_HEADERS = {"user": "jobOwner", "spoolhost": "hnm", "dir": "cwd", "jobfile": "jobFile", "priority": "priority"}


@router.api_route("/Tractor/spool", methods=["GET", "POST"], include_in_schema=False)
@router.api_route("/Tractor/jspool", methods=["GET", "POST"], include_in_schema=False)
async def spool(request: Request, who: Spooler) -> Response:
    given, defaults = _spooler_parameters(request)
    if "expanded" in given:
        raise Invalid("this farm does not host tractor-blade; start harrow blade on that host")
    services, owner = services_of(request), given.get("jobOwner")
    acting = submitter(services.farm.settings.tractor, who, owner or "")
    overrides: Options = {option: given[name] for name, option in _OVERRIDES.items() if name in given}
    for name in given.keys() & {"projects", "envkey"}:
        overrides[f"-{name}"] = tuple(given[name].split(","))
    script = await script_in(request, defaults, overrides)
    origin = present(spooladdr=address_of(request), spooluuid=given.get("huuid"), author=given.get("jobAuthor"))
    script.attributes.update(origin | marks(who))
    job = await services.desk.submit(
        await placement.job_for(services.farm.policy, script, owner), acting, script.fragment
    )
    return wire.reply({"rc": 0, "msg": f"job script accepted, jid: {job.jid}", "jid": job.jid})


def _spooler_parameters(request: Request) -> tuple[dict[str, str], Options]:
    """What the request says, and the options that hold where the script is silent."""
    given = {
        name: request.headers.get(f"x-tractor-{header}", "").encode("latin-1").decode(errors="replace")
        for header, name in _HEADERS.items()
    }
    # Those spoolers send priority 1 when nobody asked for any.
    unasked = given.pop("priority") if given["priority"] in ("1", "1.0") else ""
    given = present(**{name: value.strip() for name, value in (given | wire.query_parameters(request)).items()})
    defaults = {
        "-priority": unasked,
        "-spoolcwd": given.get("cwd") or given.get("jobcwd"),
        "-spoolhost": given.get("hnm"),
        "-spoolfile": given.get("jobFile"),
    }
    return given, present(**defaults)


async def script_in(request: Request, defaults: Options, overrides: Options) -> Script:
    pieces, size, declared = [], 0, int(request.headers.get("content-length", 0))
    try:
        if declared <= MAX_BYTES:
            async for piece in request.stream():
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_BYTES:
                    break
    except ClientDisconnect:
        raise Invalid("the script was cut short") from None
    if max(size, declared) > MAX_BYTES:
        raise TooLarge(TOO_LONG)
    if size > 2**20:
        waits_on_purpose(request.scope)
    content = await asyncio.to_thread(b"".join, pieces) if size > 2**20 else b"".join(pieces)
    quoting = services_of(request).farm.settings.tractor.quoting_mode
    pieces.clear()
    return await compiled(compile_job, content, quoting, defaults, overrides)
