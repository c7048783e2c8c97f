"""What a way of starting blades must be able to do, and what it is told about each."""

from dataclasses import dataclass
from typing import Protocol

from harrow.errors import HarrowError
from harrow_engine.elastic.hooks.answers import BucketOptions
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.settings.elastic import JobState
from harrow_engine.state.capacity import Capacity


class LauncherError(HarrowError):
    """A launcher could not do as it was asked. The message is in its own words, where it had any."""


@dataclass
class Launch:
    name: str
    bucket: Bucket
    capacity: Capacity  # 0 for what the size does not state
    flags: list[str]  # for the blade
    options: BucketOptions
    url: str
    token: str  # good for this blade alone, and only until it is gone


class Launcher(Protocol):
    @property
    def check_seconds(self) -> float: ...

    async def submit(self, launch: Launch) -> str:
        """Returns the id of the job that the blade will run in."""
        ...

    async def states(self, jobs: dict[str, str]) -> dict[str, JobState]:
        """Both are by the blade's name."""
        ...

    async def cancel(self, name: str, job: str) -> None: ...
