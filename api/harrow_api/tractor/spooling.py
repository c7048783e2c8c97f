"""The doors by which a script becomes a job: Tractor's `spool` and `jspool`, and the native one."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect

from harrow import replies
from harrow.errors import Invalid, TooLarge
from harrow.resources import Job
from harrow.resources.common import Text
from harrow_api.access import User
from harrow_api.guards import waits_on_purpose
from harrow_api.native.jobs import job_manifest
from harrow_api.native.scripts import NewName, SpecPatch, previewed, with_changes
from harrow_api.services import services_of
from harrow_api.tractor import placement, wire
from harrow_api.tractor.control.access import Spooler, marks, submitter
from harrow_api.tractor.control.trust import address_of
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.compiler import Script, compile_job
from harrow_api.tractor.script.statements import MAX_BYTES, TOO_LONG, Options
from harrow_api.tractor.script.values import present, resource_name
from harrow_api.tractor.script.worker import compiled
from harrow_engine.policy import Policy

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
    script = await _compile(request, defaults, overrides)
    origin = present(spooladdr=address_of(request), spooluuid=given.get("huuid"), author=given.get("jobAuthor"))
    script.attributes.update(origin | marks(who))
    job = await services.desk.submit(await _job_for(services.farm.policy, script, owner), acting, script.fragment)
    return wire.reply({"rc": 0, "msg": f"job script accepted, jid: {job.jid}", "jid": job.jid})


@router.post("/api/v1/scripts", status_code=201, tags=["jobs"])
async def submit_script(
    request: Request,
    who: User,
    cwd: Annotated[Text, Query(description="The working directory, unless the script names one.")] = "",
    file: Annotated[Text, Query(description="The script's name, as a label.")] = "",
    name: NewName = "",
    spec: SpecPatch = "",
    dry_run: Annotated[bool, Query(alias="dryRun")] = False,
) -> replies.Manifest:
    """A new job from the Tractor job script in the body. spec.spooled.notes names what in it has no effect."""
    services = services_of(request)
    script = await _compile(request, present(**{"-spoolcwd": cwd, "-spoolfile": file}), {})
    job = with_changes(await _job_for(services.farm.policy, script, None), name, spec)
    if dry_run:
        return previewed(services.desk.vet(job, who), script.fragment)
    return job_manifest(services.farm, await services.desk.submit(job, who, script.fragment))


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


async def _compile(request: Request, defaults: Options, overrides: Options) -> Script:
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
    content, quoting = b"".join(pieces), services_of(request).farm.settings.tractor.quoting_mode
    pieces.clear()
    return await compiled(compile_job, content, quoting, defaults, overrides)


def _pool_with_notes(policy: Policy, script: Script) -> str:
    options = script.fragment.options
    pool = placement.pool_for(policy, script.spec.get("service", ""), options, script.notes)
    keys = tcl.split_list(script.attributes.get("envkey", ""))
    keys += [key for each in options for key in each.attributes.get("envkey", ())]
    placement.note_unmatched_keys(policy, pool, dict.fromkeys(keys), script.notes)
    return pool


async def _job_for(policy: Policy, script: Script, owner: str | None) -> Job:
    pool = await asyncio.to_thread(_pool_with_notes, policy, script)
    spec, projects = script.spec, tcl.split_list(script.attributes.get("projects", ""))
    stem = resource_name(spec.get("title", "").replace(".", "-"))[:40].strip("-") or "job"
    placed = {
        "owner": owner,
        "pool": pool,
        "branch": placement.branch_for(policy, projects, spec.get("workingDir", "")),
    }
    spooled = {"graph": ""} | present(attributes=script.attributes, notes=list(script.notes))
    return Job.parse({"metadata": {"generateName": f"{stem}-"}, "spec": spec | placed | {"spooled": spooled}})
