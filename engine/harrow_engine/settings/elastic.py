"""Settings for starting blades on demand."""

from pydantic import Field

from harrow.resources.common import Count, Model, Seconds


class ElasticSettings(Model):
    max_blades: Count | None = Field(None, description="The most blades that all pools together may start.")
    slow_launch_seconds: Seconds = Field(30, description="Warn about a blade that takes longer to connect.")
    backoff_seconds: Seconds = Field(10, description="The pause after a failed launch. It doubles with each repeat.")
    max_backoff_seconds: Seconds = Field(300, description="The longest such pause.")
