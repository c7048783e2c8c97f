"""The Branch resource."""

import re
import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from harrow.resources.common import Count, Model, Pattern, Priority, Resource, Status, Text

MAX_DEPTH = 32
_UNSAFE = re.compile(r"""[\x00-\x20"|!$&?()\[\]{}*^<>%`',:;~\x7f]""")


def normalise_path(path: str) -> str:
    """Afanasy's rules, except that letters of any script are kept."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return "/" + "/".join([_UNSAFE.sub("_", part) for part in parts if part not in ("", ".", "..")][:MAX_DEPTH])


class BranchSpec(Model):
    path: Annotated[Text, Field(max_length=4096), AfterValidator(normalise_path)] = Field(
        description="Its place in the tree, such as /prj/train. The root is /."
    )
    priority: Priority = Field(99, description="Its weight among its siblings: one point is 10% more. Default 99.")
    owner_priorities: dict[Text, Priority] = Field(
        default_factory=dict, description="The weight of each owner's queue in this branch, where it is not 99."
    )
    create_children: bool = Field(False, description="Create a child branch when a job asks for one. On for the root.")
    solve_jobs: bool = Field(
        False, description="Keep all its jobs in one queue, instead of one for each owner. On for the root."
    )
    solve_method: Literal["priority", "order"] = Field(
        "priority", description="priority shares among children by weight; order serves the highest priority first."
    )
    solve_need: Literal["tasks", "capacity"] = Field(
        "tasks", description="Whether shares count running tasks, or the slots that they take."
    )
    paused: bool = Field(False, description="Start nothing in this branch or below it.")
    max_running_tasks: Count | None = Field(None, description="The most tasks at once, here and below.")
    max_running_tasks_per_host: Count | None = Field(None, description="The most tasks at once on one host.")
    max_tasks_per_second: Count | None = Field(None, description="The most task starts in any one second.")
    hosts_mask: Pattern = Field("", description="Run only on hosts whose whole name matches this regular expression.")
    hosts_mask_exclude: Pattern = Field("", description="Never run on hosts whose whole name matches this one.")


class BranchStatus(Status):
    name: str = Field("", description="Its full path.")
    parent_path: str = Field("", description="Its parent's path; empty for the root.")
    creation_time: str | None = Field(None, description="When it was created.")
    branches: int = Field(0, description="Its direct children.")
    branches_total: int = Field(0, description="All branches below it.")
    jobs: int = Field(0, description="Jobs directly in it.")
    jobs_total: int = Field(0, description="Jobs in it and below it.")
    running_tasks: int = Field(0, description="Tasks that run, in it and below it.")
    running_capacity: int = Field(0, description="Slots that those tasks take.")
    entitled_share: float = Field(0, description="The part of the farm that its weight earns among those with work.")
    actual_share: float = Field(0, description="The part of what runs that is its own.")


class Branch(Resource):
    """A folder of jobs, with a share of the farm and limits of its own."""

    kind: Literal["Branch"] = "Branch"
    spec: BranchSpec = Field(description="Its share, limits and flags.")
    status: BranchStatus | None = Field(None, description="What is in it and what runs. Written by Harrow.")
