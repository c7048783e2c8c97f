"""The farm on a real clock: commit, then act.

Anyone on the event loop may change the farm and then call `wake` or `commit`. Each turn dispatches, writes whatever has
gathered as one batch, and only then tells blades and observers.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlmodel import col

from harrow.errors import NotFound, Unavailable
from harrow_engine.farm import attempts, jobs, resources, transitions
from harrow_engine.farm.changes import Changes, Order
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.logs import Logs, Writing
from harrow_engine.settings import Settings
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt, Job
from harrow_engine.store import loading, saving
from harrow_engine.store.batch import Batch
from harrow_engine.store.database import Database, store_errors
from harrow_engine.store.tables import JobRow
from harrow_engine.writer import Writer

UNLOAD_AFTER_SECONDS = 60
STALL_SECONDS = 5

P = ParamSpec("P")
T = TypeVar("T")


class Engine:
    def __init__(self, settings: Settings, database: Database, logs: Logs) -> None:
        self.farm = Farm(settings, time.time)
        self.database, self.logs = database, logs
        self.links: dict[Blade, Callable[[list[Order]], None]] = {}  # how to reach each connected blade
        self.observers: list[Callable[[Changes], None]] = []  # told of each commit
        self.writer = Writer(database, logs)
        self._awake = asyncio.Event()
        self._committing: list[asyncio.Future[None]] = []
        self._watching: dict[Job, dict[asyncio.Event, Callable[[], bool]]] = {}
        self._writing = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_time: float | None = None
        with database.reader() as connection:
            loading.load_farm(self.farm, loading.read_farm(connection))
        jobs.reserve_jids(self.farm, logs.highest_jid())
        resources.watch_outside_use(self.farm, self.farm.policy.limits)
        self.farm.listening_since = self.farm.now()
        self.wake()

    def wake(self) -> None:
        self._awake.set()

    async def commit(self) -> None:
        """Return once everything that has happened so far is durable."""
        if self._writing or self.farm.changes or self.farm.index.stale or self._awake.is_set():
            self._committing.append(future := asyncio.get_running_loop().create_future())
            self.wake()
            await future

    @property
    def store_trouble(self) -> str:
        return self.writer.trouble

    def check_store(self) -> None:
        if self.store_trouble:
            raise Unavailable(f"the store cannot be written: {self.store_trouble}")

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a query off the event loop, on a store that holds everything so far."""

        def run() -> T:
            with self.database.reader() as connection:
                return query(connection, *args, **kwargs)

        if not self.store_trouble:
            await self.commit()
        with store_errors():
            return await asyncio.to_thread(run)

    async def write(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a transaction of its own between two batches."""

        def run() -> T:
            with self.database.transaction() as connection:
                return change(connection, *args, **kwargs)

        with store_errors():
            return await self.writer.run(run)

    async def open(self, job: Job) -> Job:
        """Bring back the tasks of a job that ended a while ago. They stay for at least a minute."""
        if not job.loaded:
            stored = await self.read(loading.read_tasks, col(JobRow.jid) == job.jid)
            if not job.loaded and job.deleted is None:
                loading.restore_tasks(self.farm, job, stored[job.jid])
                transitions.resume(self.farm, job)
                self._unload_later(job)
        if job.deleted is not None:
            raise NotFound(f"job {job.jid} has been deleted")
        job.last_opened = self.farm.now()
        return job

    def _unload_later(self, job: Job) -> None:
        self.farm.timers.at(self.farm.now() + UNLOAD_AFTER_SECONDS, self._unload, job)

    def _unload(self, job: Job) -> None:
        if job.ended is None or job.deleted is not None or not job.loaded:
            return
        if job in self.farm.changes.touched or job.last_opened + UNLOAD_AFTER_SECONDS > self.farm.now():
            self._unload_later(job)
            return
        del job.tasks
        job.histories, job.expansions, job.delayed = {}, [], set()

    async def until(self, job: Job, condition: Callable[[], bool], seconds: float) -> None:
        """Wait for something to hold of a job, or for time to run out."""
        changed = asyncio.Event()
        self._watching.setdefault(job, {})[changed] = condition
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not condition():
                        await changed.wait()
                        changed.clear()
        finally:
            del self._watching[job][changed]
            if not self._watching[job]:
                del self._watching[job]

    async def run(self) -> None:
        try:
            while True:
                await self._awake.wait()
                self._awake.clear()
                await self._turn()
                self._set_alarm()
        finally:
            self.writer.close()

    async def _turn(self) -> None:
        farm = self.farm
        if (due := self._alarm_time) is not None and farm.now() > due + STALL_SECONDS:
            farm.listening_since = farm.now()  # it was the engine that was not listening
        attempts.dispatch(farm)
        if farm.index.tree.reshaped:
            resources.date_branches(farm)
        changes, farm.changes = farm.changes, Changes()
        committing, self._committing = self._committing, []
        for attempt in changes.attempts:
            if attempt.ended is not None:
                self.logs.end(attempt)
        writings, self.logs.pending = self.logs.pending, {}
        if (batch := saving.batch_of(farm, changes)) or writings:
            await self._write_batch(batch, writings)
        for blade, orders in changes.orders.items():
            if link := self.links.get(blade):
                link(orders)
        for future in committing:
            if not future.done():
                future.set_result(None)
        self._announce(changes)

    async def _write_batch(self, batch: Batch, writings: dict[Attempt, Writing]) -> None:
        self._writing = True
        await self.writer.commit(batch, writings)
        self._writing = False
        while self.logs.losses:
            attempt, what = self.logs.losses.popleft()
            self.farm.record(attempt.job, HARROW, "lose output", what)
            self.wake()

    def _announce(self, changes: Changes) -> None:
        for job in changes.jobs:
            if job.ended is not None:
                self._unload_later(job)
        for job in changes.touched if self._watching else ():
            for changed, condition in self._watching.get(job, {}).items():
                if condition():
                    changed.set()
        for observer in self.observers:
            observer(changes)

    def _set_alarm(self) -> None:
        due = self.farm.timers.next
        if due != self._alarm_time or self._alarm is None:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_time, self._alarm = due, None
            if due is not None:
                self._alarm = asyncio.get_running_loop().call_later(max(due - self.farm.now(), 0.001), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.wake()
