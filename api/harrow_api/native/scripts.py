"""What only `harrow submit` asks of a Tractor script: other fields, and a list of its tasks."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import TypeAdapter, ValidationError

from harrow import replies
from harrow.errors import Invalid
from harrow.resources import Job
from harrow.resources.common import merge_patch
from harrow_engine.graph.nodes import Fragment

MAX_LISTED_TASKS = 10_000
_PATCH = TypeAdapter(dict[str, Any])

NewName = Annotated[str, Query(description="The job's name. By default it is made from the title.")]
SpecPatch = Annotated[str, Query(description='A JSON merge patch that beats the script, such as {"tier": "rush"}.')]


def with_changes(job: Job, name: str, spec: str) -> Job:
    try:
        patch = _PATCH.validate_json(spec or "{}")  # which also refuses deep nesting
    except ValidationError as error:
        raise Invalid(f"spec: it cannot be read as a JSON object: {error.errors()[0]['msg']}") from None
    if fixed := patch.keys() & {"spooled", "steps"}:
        raise Invalid(f"spec.{min(fixed)}: a script's tasks come from the script alone")
    metadata = {"name": name, "generateName": None} if name else {}
    return Job.parse(merge_patch(job.manifest(), {"metadata": metadata, "spec": patch}))


def previewed(job: Job, script: Fragment) -> replies.Manifest:
    """With the first tasks in `status.preview`."""
    tasks = [
        {"tid": tid, "title": title, "commands": [argv for _, argv, _ in commands]}
        for tid, (title, _, _, commands, _) in enumerate(script.nodes[:MAX_LISTED_TASKS], 1)
    ]
    return job.manifest() | {"status": {"tasks": {"total": len(script.nodes)}, "preview": tasks}}
