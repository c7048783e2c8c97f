"""Settings for the order of work, and for what follows a failure."""

from pydantic import Field

from harrow.resources.common import Count, Model, Seconds
from harrow.resources.tier import SchedulingMode


class SchedulingSettings(Model):
    mode: SchedulingMode = Field("P+FIFO", description="How jobs in one queue are ordered, unless their tier says.")
    max_concurrent_dispatch: Count = Field(0, description="The most commands running at once. 0 means no cap.")
    forecast_seconds: Seconds = Field(
        30, description="How often, at most, the finish times in jobs' statuses are forecast anew. 0 means never."
    )
    first_jid: int = Field(1, ge=1, le=2**53, description="The lowest number to give a new job.")


class FailureSettings(Model):
    retries: Count = Field(0, description="Automatic retries after an exit code that retryCodes does not list.")
    retry_code_retries: Count = Field(1, description="Automatic retries after one of a step's retryCodes.")
    fatal_codes: list[int] = Field(default_factory=list, description="Never retried, unless in a step's retryCodes.")
    no_licence_delay_seconds: Seconds = Field(60, description="How long a task waits after finding no licence.")
    other_host_seconds: Seconds = Field(
        600, description="How long a retry waits for a host on which it has not failed, if there is one."
    )
    bench_after: Count = Field(
        3, description="Bench a host after this many of its failed tasks in a row succeed elsewhere. 0 means never."
    )
    bench_seconds: Seconds = Field(600, description="How long a benched host gets no work.")
    halt_after: Count = Field(
        25, description="A job stops itself when this many tasks in a row end in error the same way. 0 means never."
    )
    sick_seconds: float = Field(300, ge=1, le=10**9, description="A blade that is silent for this long is lost.")
    lost_blade_seconds: Seconds = Field(
        60, description="How long the tasks of a lost blade wait for its driver to end it, before they are requeued."
    )
    max_blade_losses: int = Field(
        3, ge=1, description="A task ends in error when this many blades were lost under it. Evictions do not count."
    )

    @property
    def heartbeat_seconds(self) -> float:
        return min(15, self.sick_seconds / 6)
