"""The farm on a real clock: commit, then act.

Anyone on the event loop may change the farm and then call `wake` or `commit`. Each turn dispatches, writes whatever has
gathered as one batch, and only then tells blades and observers. No part of a turn takes much longer than a slice, so
requests are answered however much there is to do.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from harrow.errors import HarrowError, Unavailable
from harrow_engine.farm import faults, jobs, resources, turn
from harrow_engine.farm.changes import Changes, Order
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.logs import Logs
from harrow_engine.settings import Settings
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Job
from harrow_engine.store import archive, loading, saving
from harrow_engine.store.batch import Batch
from harrow_engine.store.database import Database, store_errors
from harrow_engine.timers import lasting, steady_clock
from harrow_engine.writer import Writer

SLICE_SECONDS = 0.02  # long beside a commit, and short beside what a person or a probe notices
STALL_SECONDS = 5
CLOCK_CHECK_SECONDS = 1

P = ParamSpec("P")
T = TypeVar("T")


class Engine:
    def __init__(self, settings: Settings, database: Database, logs: Logs) -> None:
        """Load the farm. A thread may do this, since nothing else knows of the engine yet."""
        self.farm = farm = Farm(settings, steady_clock())
        self.database, self.logs = database, logs
        self.links: dict[Blade, Callable[[list[Order]], None]] = {}  # how to reach each connected blade
        self.observers: list[Callable[[Changes], None]] = []  # told of each commit
        self.writer = Writer(database, logs)
        self._awake = asyncio.Event()
        self._committing: list[asyncio.Future[None]] = []
        self._watching: dict[Job, dict[asyncio.Event, Callable[[], bool]]] = {}
        self._writing = False
        self._waiting: dict[Callable[[], None], None] = {}  # see `attend`
        self._attended = 0.0  # seconds, since the last turn
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_time: float | None = None
        archive.fill(database)
        loading.mark_jobs_to_halt(database)
        with database.reader() as connection:
            farm.archived = archive.tally(connection)
            stored = loading.read_farm(connection)
        loading.load_farm(farm, stored)
        # Logs can be ahead only of a store that is new or older than they are. Other servers look for them later.
        doubtful = not stored.last_jid or any(row[:2] == loading.RESTORED for row in stored.documents)
        jobs.reserve_jids(farm, logs.highest_jid() if doubtful else 0)
        resources.watch_outside_use(farm, farm.policy.limits)
        farm.listening_since = farm.steady()
        farm.begin_slice, farm.wake, farm.author = lambda: lasting(SLICE_SECONDS), self.wake, asyncio.current_task
        self.wake()

    def wake(self) -> None:
        self._awake.set()

    async def commit(self) -> None:
        """Return once everything that has happened so far is durable. Raises if the caller's part was taken back."""
        await self.flush()
        if self.farm.undone and (cause := self.farm.undone.pop(asyncio.current_task(), "")):
            raise HarrowError(f"that failed, and was taken back: {cause}")

    async def flush(self) -> None:
        """Return once everything that has happened so far is durable, or has been taken back."""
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
        if not self.store_trouble:
            await self.flush()
        return await self.read_now(query, *args, **kwargs)

    async def read_now(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a query off the event loop, without waiting for the next commit."""

        def run() -> T:
            with self.database.reader() as connection:
                return query(connection, *args, **kwargs)

        with store_errors():
            return await asyncio.to_thread(run)

    async def write(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a transaction of its own between two batches."""

        def run() -> T:
            with self.database.transaction() as connection:
                return change(connection, *args, **kwargs)

        with store_errors():
            return await self.writer.run(run)

    async def until(self, job: Job, condition: Callable[[], bool], seconds: float | None) -> None:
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

    def attend(self, work: Callable[[], None]) -> None:
        """Do a little work for a blade: at once, or in its turn when many have spoken together. It must not raise.

        It also waits for a pass of the dispatcher, which blades that kept coming free would never let end.
        """
        if self._waiting or self._attended > SLICE_SECONDS or self.farm.dispatcher.in_pass:
            self.attend_later(work)
        else:
            began = time.perf_counter()
            work()
            self._attended += time.perf_counter() - began
        self.wake()

    def attend_later(self, work: Callable[[], None]) -> None:
        self._waiting[work] = None
        self.wake()

    async def run(self) -> None:
        """Take turns. If one raises, nothing is lost by calling this again."""
        while True:
            await self._awake.wait()
            self._awake.clear()
            try:
                await self._turn()
            except Exception:
                self.wake()
                raise
            self._set_alarm()
            if self._waiting or turn.is_behind(self.farm):
                self.wake()
            if self._awake.is_set():
                await asyncio.sleep(0)

    async def _turn(self) -> None:
        farm = self.farm
        if (due := self._alarm_time) is not None and farm.steady() > due + STALL_SECONDS:
            farm.listening_since = farm.steady()  # it was the engine that was not listening
        self._attend_to_waiting()
        turn.dispatch(farm)
        batch = self._batch()
        changes, farm.changes = farm.changes, Changes()
        committing, self._committing = self._committing, []
        try:
            await self._commit(changes, batch)
            await self._send(changes)
        finally:
            for future in committing:
                if not future.done():
                    future.set_result(None)
        self._announce(changes)

    def _attend_to_waiting(self) -> None:
        self._attended = 0
        if self._waiting and not self.farm.dispatcher.in_pass:
            over = self.farm.begin_slice()
            for work in list(self._waiting):
                del self._waiting[work]
                work()
                if over():
                    break

    def _batch(self) -> Batch:
        """A job whose rows cannot be made is rolled back, which takes it out of the changes."""
        farm = self.farm
        while True:
            try:
                return saving.batch_of(farm, farm.changes)
            except Exception as error:
                if not faults.contain_in_rows(farm, error):
                    raise

    async def _commit(self, changes: Changes, batch: Batch) -> None:
        farm = self.farm
        for attempt in changes.attempts:
            if attempt.ended is not None:
                try:
                    self.logs.end(attempt)
                except Exception as error:  # a log may fail itself, but not its task
                    farm.record(attempt.job, HARROW, "lose output", faults.describe(error))
        writings, self.logs.pending = self.logs.pending, {}
        if not (batch or writings):
            return
        self._writing = True
        refused = await self.writer.commit(batch, writings)
        self._writing = False
        for owner, cause in refused.items():
            faults.refused(farm, changes, owner, cause)
        for attempt in changes.attempts:
            attempt.stored = True
        self.record_lost_output()

    def record_lost_output(self) -> None:
        """Put what the logs could not store into their jobs' events."""
        while self.logs.losses:
            attempt, what = self.logs.losses.popleft()
            self.farm.record(attempt.job, HARROW, "lose output", what)
            self.wake()

    async def _send(self, changes: Changes) -> None:
        over = self.farm.begin_slice()
        for blade, orders in changes.orders.items():
            if link := self.links.get(blade):
                link(orders)
            if over():
                await asyncio.sleep(0)
                over = self.farm.begin_slice()

    def _announce(self, changes: Changes) -> None:
        for job in changes.touched if self._watching else ():
            for changed, condition in self._watching.get(job, {}).items():
                if condition():
                    changed.set()
        for observer in self.observers:
            try:
                observer(changes)
            except Exception as error:
                faults.contain(self.farm, error, changed=False)

    def _set_alarm(self) -> None:
        due = self.farm.timers.next
        if due != self._alarm_time or self._alarm is None:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_time, self._alarm = due, None
            if due is not None:
                self._alarm = asyncio.get_running_loop().call_later(max(due - self.farm.steady(), 0.001), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.wake()

    async def follow_clock(self) -> None:
        """Keep the farm's date that of the machine, whose clock may be set at any time."""
        while True:
            await asyncio.sleep(CLOCK_CHECK_SECONDS)
            before = self.farm.timers.skew
            if jobs.follow_date(self.farm, time.time()):
                self.farm.record(None, HARROW, "note", f"the clock stepped by {self.farm.timers.skew - before:+.0f} s")
                self.wake()
