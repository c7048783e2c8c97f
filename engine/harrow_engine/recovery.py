"""Loads a job that is set aside from the store again, which undoes whatever a fault left half done."""

import asyncio
from contextlib import suppress

from sqlalchemy import Connection
from sqlmodel import col

from harrow import resources
from harrow.errors import Conflict, HarrowError, Unavailable
from harrow_engine.farm import faults, jobs
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.farm.resources import land
from harrow_engine.job_cache import JobCache
from harrow_engine.state.job import Job, Memo
from harrow_engine.store import loading, reading
from harrow_engine.store.reading import Layout
from harrow_engine.store.tables import JobRow

STORE_PATIENCE_SECONDS = 1


class Recovery:
    def __init__(self, cache: JobCache) -> None:
        self.cache, self.engine, self.farm = cache, cache.engine, cache.farm
        self._due = asyncio.Event()
        self.engine.observers.append(self._observe)

    def _observe(self, _: Changes) -> None:
        if self.farm.to_reload:
            self._due.set()

    async def run(self) -> None:
        """Give each job the tries that `faults` has arranged."""
        while True:
            await self._due.wait()
            self._due.clear()
            while self.farm.to_reload:
                del self.farm.to_reload[job := next(iter(self.farm.to_reload))]
                try:
                    await self._reload(job, None)
                except Unavailable:
                    self.farm.timers.after(STORE_PATIENCE_SECONDS, self.farm.to_reload.setdefault, job)
                    self.engine.wake()

    async def mend(self, job: Job, edited: resources.Job | None = None) -> None:
        """Try again because somebody asks, perhaps with another spec. Raises Conflict if it is set aside again."""
        if job.fault:
            job.strikes.clear()
            await self._reload(job, edited)
        if job.fault:
            raise Conflict(f"job {job.jid} is set aside: {job.fault}; mend that, or delete the job")

    async def _reload(self, job: Job, edited: resources.Job | None) -> None:
        async with self.cache.lock(job):
            if not self._is_waiting(job):
                return
            self.engine.check_store()
            try:
                stored, layout = await self.engine.read(_read, job, edited)
                await self.cache.recall([*stored.memo.awaited, *(edited or stored.resource).spec.after_jobs])
            except Unavailable:
                raise
            except Exception as error:
                if self._is_waiting(job):
                    faults.set_aside(self.farm, job, faults.describe(error))
                return
            if self._is_waiting(job):
                with suppress(HarrowError), faults.boundary(self.farm, job):
                    _reinstate(self.farm, job, stored, layout, edited)
                self.engine.wake()

    def _is_waiting(self, job: Job) -> bool:
        return job in self.farm.set_aside and job.deleted is None


def _read(connection: Connection, job: Job, edited: resources.Job | None) -> tuple[Job, Layout]:
    """Return a copy of the job as it is stored, and its tasks. One that was never stored begins anew."""
    stored = next(iter(reading.read_jobs(connection, col(JobRow.jid) == job.jid)), None)
    if stored is None:
        stored = Job(job.jid, job.resource, job.submitted)
        stored.memo = Memo(
            store_lost=job.memo.store_lost, closing_for=job.memo.closing_for if job.memo.store_lost else ""
        )
    if stored.fault and not edited:
        raise HarrowError(stored.fault)
    return stored, reading.read_layout(connection, stored, edited.spec if edited else None)


def _reinstate(farm: Farm, job: Job, stored: Job, layout: Layout, edited: resources.Job | None) -> None:
    farm.index.refresh()
    for reference in [reference for reference, followers in farm.awaiting.items() if job in followers]:
        farm.stop_awaiting(job, reference)
    job.archived = False
    farm.drop(job)
    job.describe(stored.resource)
    job.memo, job.started, job.ended, job.failed = stored.memo, stored.started, stored.ended, stored.failed
    job.fault, job.streak = "", (None, 0)
    with suppress(AttributeError):
        del job.tasks
    is_new = not job.memo.branch
    job.memo.branch = job.memo.branch or land(farm, job)
    jobs.enrol(farm, job)
    if is_new:
        jobs.await_other_jobs(farm, job, [])
    if edited:
        jobs.edit(farm, job, edited)
    farm.save(job)
    farm.changes.archive[job] = None  # whatever the store says
    farm.changes.reloaded.append(job)
    farm.record(job, HARROW, "reload", "it goes on from what was stored")
    loading.install(farm, job, layout)
