"""Making a Job's manifest in Python."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harrow.replies import Manifest
    from harrow.resources.job import JobSpec


def new_job(name: str, spec: JobSpec | dict[str, Any]) -> Manifest:
    """`name` may be any text, such as a scene's. If it is no valid name, it becomes the title and a name is derived."""
    dashed = re.sub(r"[^a-z0-9.-]+", "-", name.lower()[:60])
    valid = ".".join(re.findall(r"[a-z0-9]+(?:-+[a-z0-9]+)*", dashed)) or "job"
    title = {} if valid == name else {"title": name}
    fields = spec if isinstance(spec, dict) else spec.as_written()
    return {"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": valid}, "spec": title | fields}
