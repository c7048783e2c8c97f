"""Lists of jobs, from memory and from the archive together."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection
from sqlmodel import col

from harrow_engine.engine import Engine
from harrow_engine.farm.farm import Farm
from harrow_engine.state.job import Job
from harrow_engine.state.summary import FIELDS, Condition, meeting
from harrow_engine.store import archive, reading
from harrow_engine.store.tables import JobRow

ENDED = "Succeeded", "Failed"

Key = tuple[Any, int]  # what a job is sorted by, and its jid


class Page(NamedTuple):
    jobs: list[Job]  # those from the archive are copies, to be shown and not changed
    more: bool


def has_archive(farm: Farm) -> bool:
    return any(farm.archived.values()) or any(job.archived for job in farm.jobs.values())


async def page(
    engine: Engine, conditions: Sequence[Condition], by: str, descending: bool, start: int, most: int
) -> Page:
    """List the jobs that meet the conditions, in the order of one of the summary's fields."""
    farm, key_of = engine.farm, FIELDS[by]
    farm.index.refresh()
    current = {job.jid: job for job in meeting((job for job in farm.jobs.values() if not job.archived), conditions)}
    keys = [(key_of(job), jid) for jid, job in current.items()]

    def cut(archived: list[Key], skipped: int) -> tuple[list[int], bool]:
        merged = sorted(keys + [key for key in archived if key[1] not in current], reverse=descending)[
            start - skipped :
        ]
        return [jid for _, jid in merged[:most]], len(merged) > most

    def read(connection: Connection) -> Page:
        skipped = max(0, start - len(keys))  # so many are before the page, wherever those in memory fall
        found = archive.keys_in_order(connection, conditions, by, descending, skipped, start - skipped + most + 1)
        jids, more = cut(found, skipped)
        for some in archive.in_groups(jid for jid in jids if jid not in current):
            current.update((job.jid, job) for job in reading.read_jobs(connection, col(JobRow.jid).in_(some)))
        return Page([current[jid] for jid in jids if jid in current], more)

    phases = next((it.value for it in conditions if it.field == "phase"), ENDED)
    if set(phases).intersection(ENDED) and has_archive(farm):
        found = await engine.read(read)
        for copy in (job for job in found.jobs if job.archived and farm.jobs.get(job.jid) is not job):
            copy.memo.branch = farm.index.tree.nearest(copy.memo.branch)
        return Page([farm.jobs.get(job.jid, job) for job in found.jobs], found.more)
    jids, more = cut([], 0)
    return Page([current[jid] for jid in jids], more)


def count_all(farm: Farm) -> Counter[str]:
    """Count every job by phase, without reading the store."""
    counts: Counter[str] = Counter([job.phase for job in farm.jobs.values()])
    for (_, phase), count in farm.archived.items():
        counts[phase] += count
    return +counts


async def count(engine: Engine, conditions: Sequence[Condition]) -> Counter[str]:
    """Count the jobs that meet the conditions, by phase."""
    farm = engine.farm
    if not conditions:
        return count_all(farm)
    current = meeting((job for job in farm.jobs.values() if not job.archived), conditions)
    counts: Counter[str] = Counter([job.phase for job in current])
    return counts + await engine.read(archive.count_by_phase, conditions) if has_archive(farm) else counts
