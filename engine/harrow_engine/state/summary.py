"""What lists and retention go by. The archive stores it, so a job is found alike in memory and in the store."""

import hashlib
import json
import operator
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from harrow.resources import Resource
from harrow.resources.common import GROUP
from harrow_engine.graph.tasks import DETACHED, DONE, ERROR, SKIPPED
from harrow_engine.state.job import Job

SUBMITTED_ANNOTATION = f"{GROUP}/submitted"  # as opposed to applied: nothing will put this Job back once it is deleted
KEY_CHARACTERS = 600  # PostgreSQL's indexes take 2,704 bytes, and a character up to four

# What time takes from a job that has ended: all of it at its own time, all of it at the farm's, its logs, or nothing.
Keeping = Literal["ttl", "job", "logs", ""]


def title_of(job: Job) -> str:
    return job.spec.title or job.name


def was_submitted(job: Job) -> bool:
    return SUBMITTED_ANNOTATION in job.resource.metadata.annotations


def keeping(job: Job) -> Keeping:
    if job.spec.ttl_seconds_after_finished is not None:
        return "ttl"
    if was_submitted(job):
        return "job"
    return "logs" if job.memo.logs_removed < (job.ended or 0) else ""


def kept_since(job: Job) -> float:
    """Return the time from which its age counts. That of a job with a time to live counts from when that is over."""
    return max(job.ended or 0, job.memo.restored) + (job.spec.ttl_seconds_after_finished or 0)


def edition(uid: str | None, generation: int, labels: dict[str, str], annotations: dict[str, str]) -> str:
    """Return what tells one version of a resource from another, whatever its status says."""
    return hashlib.sha256(json.dumps([uid, generation, labels, annotations], sort_keys=True).encode()).hexdigest()[:16]


def edition_of(resource: Resource) -> str:
    metadata = resource.metadata
    return edition(metadata.uid, metadata.generation, metadata.labels, metadata.annotations)


# In the order of the archive's columns.
FIELDS: dict[str, Callable[[Job], Any]] = {
    "jid": attrgetter("jid"),
    "uid": attrgetter("uid"),
    "name": attrgetter("name"),
    "owner": attrgetter("owner"),
    "title_key": lambda job: title_of(job).casefold()[:KEY_CHARACTERS],
    "words": lambda job: f"{job.jid} {job.name} {job.spec.title} {job.owner}".casefold(),
    "tier": attrgetter("spec.tier"),
    "pool": attrgetter("spec.pool"),
    "branch": attrgetter("memo.branch"),
    "branch_key": lambda job: job.memo.branch[:KEY_CHARACTERS],
    "phase": attrgetter("phase"),
    "priority": attrgetter("spec.priority"),
    "errors": lambda job: job.counts[ERROR],
    "progress": lambda job: (job.counts[DONE] + job.counts[SKIPPED]) / (sum(job.counts) - job.counts[DETACHED] or 1),
    "submitted": attrgetter("submitted"),
    "started": attrgetter("started"),
    "ended": attrgetter("ended"),
    "keeping": keeping,
    "kept_since": kept_since,
    "edition": lambda job: None if job.memo.left_cluster else edition_of(job.resource),
}


class Condition(NamedTuple):
    """One of FIELDS is among some values, is above one, holds a text, or is a path at or under one."""

    field: str
    test: Literal["is", "above", "holds", "under"]
    value: Any


_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "is": lambda found, values: found in values,
    "above": operator.gt,
    "holds": operator.contains,
    "under": lambda found, path: found == path or found.startswith(f"{path}/"),
}


def meeting(jobs: Iterable[Job], conditions: Iterable[Condition]) -> list[Job]:
    for field, test, value in conditions:
        get, passes = FIELDS[field], _TESTS[test]
        jobs = [job for job in jobs if passes(get(job), value)]
    return list(jobs)
