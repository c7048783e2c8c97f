"""Settings for starting blades on demand."""

import re
from typing import Annotated, Literal

from pydantic import Field

from harrow.errors import Invalid
from harrow.resources.common import Count, Model, Seconds, Text, checked_by

# What has become of the job, in a base queue or on this machine, that a blade runs in.
JobState = Literal["queued", "running", "ended", "failed", "evicted", "memory"]

Argv = Annotated[list[Text], Field(min_length=1)]
Period = Annotated[float, Field(ge=0.05, le=10**9)]


def _check_id_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise Invalid(f"it is no regular expression: {error}") from None
    if groups != 1:
        raise Invalid("it needs exactly one group, around the job's id")


class BaseQueueSettings(Model):
    submit: Argv = Field(description="Queues the shell script on its standard input, and prints the job's id.")
    status: Argv = Field(description="Prints one line for each job: its id, a space and its state.")
    cancel: Argv = Field(description="Ends the job $(JOB), whether it is queued or running.")
    job_id_pattern: Annotated[str, checked_by(_check_id_pattern)] = Field(
        r"^(\d+)", description="Its one group finds the job's id in a line of what `submit` prints."
    )
    states: dict[Text, JobState] = Field(
        default_factory=dict,
        description="What the queue's words mean. Any other means running, and a job that is not listed has ended.",
    )
    blade: Argv = Field(["harrow", "blade"], description="The command that runs a blade on the queue's nodes.")
    log_folder: Text = Field("", description="The folder of $(LOG). By default `launchers`, in the data folder.")
    timeout_seconds: Period = Field(120, description="How long one of the three commands may take.")
    check_seconds: Period = Field(10, description="How often to ask for the status of blades that are not connected.")


class ElasticSettings(Model):
    max_blades: Count | None = Field(None, description="The most blades that all pools together may start.")
    slow_launch_seconds: Seconds = Field(30, description="Warn about a blade that takes longer to connect.")
    backoff_seconds: Seconds = Field(10, description="The pause after a failed launch. It doubles with each repeat.")
    max_backoff_seconds: Seconds = Field(300, description="The longest such pause.")
    base_queue: BaseQueueSettings | None = Field(None, description="Start blades as jobs of a queue such as Slurm.")
    url: Text = Field(
        "", description="This server's address for local and queued blades. By default, where it listens."
    )
    hooks: Text = Field("", description="A Python file with the site's hooks, read again when it changes.")
    hook_timeout_seconds: Period = Field(10, description="How long a hook, or loading the file, may take.")
    clean_every_seconds: Period = Field(600, description="How often old launcher output is removed.")
    keep_launcher_output_seconds: Seconds = Field(86400, description="How long it is kept once its blade is gone.")
