"""A job's lock. It is kept in the Job's annotations, where kubectl shows it."""

from contextlib import suppress
from datetime import datetime

from harrow.resources.common import GROUP
from harrow_engine.state.job import LOCK_ANNOTATION, Job
from harrow_engine.status import timestamp

_TIME, _NOTE = f"{GROUP}/locked-at", f"{GROUP}/lock-note"

UNLOCKED = dict.fromkeys((LOCK_ANNOTATION, _TIME, _NOTE))


def locked(who: str, now: float, note: str) -> dict[str, str | None]:
    return {LOCK_ANNOTATION: who, _TIME: timestamp(now), _NOTE: note or None}


def time_of(job: Job) -> float | None:
    if job.locked_by:
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(job.resource.metadata.annotations.get(_TIME, "")).timestamp()
    return None


def note_of(job: Job) -> str | None:
    return job.resource.metadata.annotations.get(_NOTE, "") if job.locked_by else None
