"""Finds any job, and keeps in memory only those that are unfinished or were lately used.

A minute after its last use, a job that has ended goes to the store's archive. It is recalled when somebody names it,
and its tasks are read when somebody opens it. There is never more than one object for a jid.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, takewhile
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from harrow.errors import Conflict, HarrowError, NotFound, Unavailable
from harrow_engine.engine import Engine
from harrow_engine.farm import faults
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import jid_in
from harrow_engine.state.job import Job
from harrow_engine.store import archive, loading, reading

IDLE_SECONDS = 60
JOBS_AT_ONCE = 250  # that are recalled or archived between two turns of the event loop


class JobCache:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.farm = engine, engine.farm
        self.keepers: list[Callable[[Job], bool]] = []  # each says whether it still needs a job in memory
        self._used: dict[Job, float] = {}  # when each job that has ended was last used, longest ago first
        self._recalling = asyncio.Lock()
        self._deleted_meanwhile: list[Job] = []  # held, so that a row read just before cannot bring one back
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        for job in self.farm.jobs.values():
            self._use(job)
        engine.observers.append(self._observe)

    async def find(self, reference: str | int) -> Job | None:
        """By jid, or else by name."""
        await self.recall([str(reference)])
        return self.farm.find_job(reference)

    async def get(self, reference: str | int) -> Job:
        if job := await self.find(reference):
            return job
        raise NotFound(f"there is no job {reference}")

    async def named(self, name: str) -> Job | None:
        if job := self.farm.jobs_by_name.get(name):
            self._use(job)
            return job
        await self._recall([name])
        return self.farm.jobs_by_name.get(name)

    async def recall(self, references: Iterable[str]) -> None:
        """Have in memory, for the next minute, whichever of these jids and names exist."""
        missing = []
        for reference in references:
            jid = jid_in(reference)
            if job := self.farm.jobs.get(jid) if jid else self.farm.jobs_by_name.get(reference):
                self._use(job)
            else:
                missing.append(reference)
        await self._recall(missing)

    async def _recall(self, references: list[str]) -> None:
        for some in archive.in_groups(references if any(self.farm.archived.values()) else (), JOBS_AT_ONCE):
            async with self._recalling:
                self._deleted_meanwhile.clear()
                for copy in await self.engine.read_now(_read_archived, some):
                    if (job := self.farm.in_use.get(copy.jid, copy)).deleted is None:
                        self.hold(job)

    def hold(self, job: Job) -> Job:
        """Make sure that a job which the caller got a while ago is still in the farm."""
        if job.deleted is not None or self.farm.in_use.get(job.jid, job) is not job:
            raise NotFound(f"job {job.jid} has been deleted")
        if job.jid not in self.farm.jobs:
            loading.take_in(self.farm, job)
        self._use(job)
        return job

    def lock(self, job: Job) -> asyncio.Lock:
        """Held while a job's tasks are read."""
        return self._locks.setdefault(job.jid, asyncio.Lock())

    async def open(self, which: Job | str | int) -> Job:
        """Return a job with its tasks."""
        job = self.hold(which) if isinstance(which, Job) else await self.get(which)
        if not (job.loaded or job.fault):
            async with self.lock(job):
                if not job.loaded:
                    await self._load_tasks(job)
        if not self.hold(job).loaded:
            raise Conflict(f"job {job.jid} is set aside: {job.fault}")
        return job

    async def _load_tasks(self, job: Job) -> None:
        try:
            layout = await self.engine.read_now(reading.read_layout, job)
            await self.recall(job.memo.awaited)
        except Unavailable:
            raise
        except Exception as error:
            faults.contain(self.farm, error, self.hold(job), changed=False)
            return
        if not self.hold(job).fault:
            with suppress(HarrowError), faults.boundary(self.farm, job):
                loading.install(self.farm, job, layout)
            self.engine.wake()

    def _use(self, job: Job) -> None:
        self._used.pop(job, None)
        if job.ended is not None and job.deleted is None:
            self._used[job] = self.farm.steady()

    def _observe(self, changes: Changes) -> None:
        for job in changes.jobs:
            self._use(job)
            if job.deleted is not None and self._recalling.locked():
                self._deleted_meanwhile.append(job)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(1, IDLE_SECONDS))
            while await self.archive_idle(self.farm.steady() - IDLE_SECONDS):
                await asyncio.sleep(0)

    async def archive_idle(self, since: float) -> bool:
        """Archive and drop some of the jobs that have not been used since then. Returns whether there were any."""
        idle = list(islice(takewhile(lambda job: self._used[job] <= since, self._used), JOBS_AT_ONCE))
        going = [job for job in idle if self._may_go(job)]
        for job in idle:
            self._use(job)
        for job in going:
            self._used.pop(job, None)
            if not job.archived:
                self.farm.archive(job)
        if going:
            await self.engine.flush()
        for job in going:
            if job.archived and job not in self._used and self._may_go(job):
                self.farm.drop(job)
            else:
                self._use(job)
        return bool(idle)

    def _may_go(self, job: Job) -> bool:
        farm = self.farm
        if job.ended is None or farm.jobs.get(job.jid) is not job or (job.fault and not job.archived):
            return False
        awaited = str(job.jid) in farm.awaiting or job.name in farm.awaiting  # so that `why` can say what became of it
        busy = job.acting or job.unreleased or job.chores or job in farm.changes.touched
        return not (awaited or busy or any(needs(job) for needs in self.keepers))


def _read_archived(connection: Connection, references: list[str]) -> list[Job]:
    return list(map(reading.job_from, archive.rows_of(connection, references)))
