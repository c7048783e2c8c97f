"""Harrow for pipeline code: resource models, frame lists and the client.

Each name is imported when it is first used. The client needs only the standard library; the models need pydantic.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harrow.building import new_job as new_job
    from harrow.client import Client as Client
    from harrow.connection import Unanswered as Unanswered
    from harrow.errors import HarrowError as HarrowError
    from harrow.resources.common import Resources as Resources
    from harrow.resources.job import FrameWindow as FrameWindow
    from harrow.resources.job import Job as Job
    from harrow.resources.job import JobSpec as JobSpec
    from harrow.resources.job import Need as Need
    from harrow.resources.job import Step as Step

_HOMES = {
    "Client": "client",
    "new_job": "building",
    "HarrowError": "errors",
    "Unanswered": "connection",
    "Resources": "resources.common",
    **dict.fromkeys(["FrameWindow", "Job", "JobSpec", "Need", "Step"], "resources.job"),
}

if not TYPE_CHECKING:  # so that a type checker still refuses a misspelt name
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'harrow' has no attribute {name!r}")
        return getattr(import_module(f"harrow.{_HOMES[name]}"), name)
