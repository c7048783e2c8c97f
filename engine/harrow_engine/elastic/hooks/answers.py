"""What hooks may return."""

from typing import Any

from pydantic import Field, TypeAdapter

from harrow.resources.common import Count, Model, Seconds, Text
from harrow_engine.settings.elastic import Argv, JobState


class BucketOptions(Model):
    submit: Argv | None = None
    submit_args: list[Text] = Field(default_factory=list)
    job_name: Text = ""
    log_folder: Text = ""
    message: Text = ""  # shown while its blades are starting
    max_idle_seconds: Seconds | None = None
    max_life_seconds: Seconds | None = None


class LaunchCount(Model):
    count: Count
    reason: Text = ""


# None is always allowed, and leaves the matter to Harrow.
ANSWERS: dict[str, TypeAdapter[Any]] = {
    "on_config_loaded": TypeAdapter(Any),
    "process_bucket": TypeAdapter(BucketOptions),
    "adjust_launch_count": TypeAdapter(LaunchCount | Count),
    "parse_launcher_output": TypeAdapter(Text),
    "on_launch_error": TypeAdapter(Any),
    "status_of_jobs": TypeAdapter(dict[str, JobState]),
}
