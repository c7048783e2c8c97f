"""The shape of a forecast. Times are seconds since the epoch, and None where `note` says why there is none."""

from typing_extensions import TypedDict


class JobForecast(TypedDict):
    jid: int | None  # None for a job that only a what-if adds
    name: str
    owner: str
    remainingSeconds: float | None
    start: float | None
    earliest: float | None
    finish: float | None
    latest: float | None
    deadline: float | None
    lateBecause: str  # the limit that binds; empty unless the deadline is missed
    note: str
    finishWithoutChange: float | None  # in a what-if
    gainSeconds: float | None  # how much sooner the change makes it; negative if it loses


class Forecast(TypedDict):
    time: float
    total: int
    jobs: list[JobForecast]
