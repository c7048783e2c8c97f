"""The native door for a Tractor script, as `harrow submit` uses it: with other fields, or as a dry run."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import TypeAdapter, ValidationError

from harrow import replies
from harrow.errors import Invalid
from harrow.resources import Job
from harrow.resources.common import Text, merge_patch
from harrow_api.access import User
from harrow_api.native.jobs import job_manifest
from harrow_api.services import services_of
from harrow_api.tractor.placement import job_for
from harrow_api.tractor.script.values import present
from harrow_api.tractor.spooling import script_in
from harrow_engine.graph.nodes import Fragment

router = APIRouter()

MAX_LISTED_TASKS = 10_000
_PATCH = TypeAdapter(dict[str, Any])


@router.post("/api/v1/scripts", status_code=201, tags=["jobs"])
async def submit_script(
    request: Request,
    who: User,
    cwd: Annotated[Text, Query(description="The working directory, unless the script names one.")] = "",
    file: Annotated[Text, Query(description="The script's name, as a label.")] = "",
    name: Annotated[str, Query(description="The job's name. By default it is made from the title.")] = "",
    spec: Annotated[str, Query(description='A JSON merge patch that beats the script, such as {"tier": "rush"}.')] = "",
    dry_run: Annotated[bool, Query(alias="dryRun")] = False,
) -> replies.Manifest:
    """A new job from the Tractor job script in the body. spec.spooled.notes names what in it has no effect."""
    services = services_of(request)
    script = await script_in(request, present(**{"-spoolcwd": cwd, "-spoolfile": file}), {})
    job = _with_changes(await job_for(services.farm.policy, script, None), name, spec)
    if dry_run:
        return _previewed(await services.desk.vet(job, who), script.fragment)
    return job_manifest(services.farm, await services.desk.submit(job, who, script.fragment))


def _with_changes(job: Job, name: str, spec: str) -> Job:
    try:
        patch = _PATCH.validate_json(spec or "{}")  # which also refuses deep nesting
    except ValidationError as error:
        raise Invalid(f"spec: it cannot be read as a JSON object: {error.errors()[0]['msg']}") from None
    if fixed := patch.keys() & {"spooled", "steps"}:
        raise Invalid(f"spec.{min(fixed)}: a script's tasks come from the script alone")
    metadata = {"name": name, "generateName": None} if name else {}
    return Job.parse(merge_patch(job.manifest(), {"metadata": metadata, "spec": patch}))


def _previewed(job: Job, script: Fragment) -> replies.Manifest:
    """With the first tasks in `status.preview`."""
    tasks = [
        {"tid": tid, "title": title, "commands": [argv for _, argv, _ in commands]}
        for tid, (title, _, _, commands, _) in enumerate(script.nodes[:MAX_LISTED_TASKS], 1)
    ]
    return job.manifest() | {"status": {"tasks": {"total": len(script.nodes)}, "preview": tasks}}
