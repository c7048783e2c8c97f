"""Runs a search. The event loop only hands out batches of jobs, and a thread does the work on each."""

import asyncio
import heapq
import re
import time
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, select
from sqlmodel import col

from harrow.errors import Invalid
from harrow_api.tractor.control import config
from harrow_api.tractor.control.search import archived, narrowing, rows
from harrow_api.tractor.control.search.catalogue import BLADES, COMMANDS, INVOCATIONS, JOBS, NOTES, PARAMS, TASKS
from harrow_api.tractor.control.search.clause import EVERYTHING, Clause, fields_in
from harrow_api.tractor.control.search.rows import Batch, Page, Row
from harrow_api.tractor.control.search.sql import Sieve
from harrow_api.tractor.control.search.tables import Field, Table
from harrow_api.tractor.control.search.task_fields import STATE_WORDS
from harrow_engine.engine import Engine
from harrow_engine.graph.tasks import DETACHED, State
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Job
from harrow_engine.store import reading
from harrow_engine.store.queries import PURGING
from harrow_engine.store.tables import EventRow, JobRow

MAX_ROWS = 250_000
MAX_SECONDS = 120
TURN_SECONDS = 0.05
PAGE_ROWS = 2000
BATCH_TASKS = 20_000

T = TypeVar("T")
Key = tuple[Any, ...]  # what a row is sorted by
Source = Callable[[Batch], Iterable[Row]]

_turns: WeakKeyDictionary[Engine, asyncio.Lock] = WeakKeyDictionary()


class Sort(NamedTuple):
    field: Field
    descending: bool = False


@dataclass
class Search(Generic[T]):
    table: Table
    show: Callable[[Row], T]  # runs on the thread
    clause: Clause = EVERYTHING
    order: Sequence[Sort] = ()
    limit: int = 0
    with_deleted: bool = False
    with_tasks: bool = False  # a blade has a row for each thing that it runs


async def run(engine: Engine, search: Search[T]) -> list[T]:
    """Searches take short turns, so that together they keep one thread busy and a quick one never waits for long."""
    turn = _turns.setdefault(engine, asyncio.Lock())
    scan = await asyncio.to_thread(_Scan, engine, search)
    async with aclosing(scan.batches()) as batches:
        async for batch, source in batches:
            pages, more = _pages_of(source, batch), True
            while more:
                async with turn:
                    more = await engine.read(scan.take, batch, pages)
            if scan.complete:
                break
    return await asyncio.to_thread(scan.result)


class _Scan(Generic[T]):
    def __init__(self, engine: Engine, search: Search[T]) -> None:
        self.engine, self.search, self.found = engine, search, list[tuple[Key, T]]()
        self._deadline = time.monotonic() + MAX_SECONDS
        clause, now = search.clause, time.time()
        self._now, self._matches = now, 0
        self._deleted_jids: list[int] | None = None
        self._sieve = Sieve(clause, now, self._deadline)
        self._job_sieve = Sieve(narrowing.for_jobs(clause), now, self._deadline)
        self._jids, self._tids, states = (narrowing.possible(clause, name) for name in ("jid", "tid", "state"))
        wanted = [state for state in State if states is None or STATE_WORDS[state] in states]
        if search.table is not INVOCATIONS and all(field.name != "attached" for field in fields_in(clause)):
            wanted = [state for state in wanted if state != DETACHED]
        self._stretches = re.compile(b"[\xff" + bytes(wanted) + b"]+")
        # Rows come by jid and then tid, so such an order needs no more of them than the limit.
        order = [(sort.field.name, sort.descending) for sort in search.order]
        self._backwards = order[:1] == [("jid", True)]
        natural = order == [("jid", self._backwards), ("tid", False)][: len(order)]
        self._in_order = not order or (natural and search.table is not BLADES and not search.with_deleted)

    @property
    def complete(self) -> bool:
        return self._in_order and 0 < self.search.limit <= len(self.found)

    # On the event loop

    async def batches(self) -> AsyncGenerator[tuple[Batch, Source], None]:
        engine, table = self.engine, self.search.table
        if table is BLADES:
            blades = [blade for _, blade in sorted(engine.farm.blades.items())]
            running = {blade: list(blade.attempts.values()) if self.search.with_tasks else [] for blade in blades}
            jobs = list({attempt.job for attempts in running.values() for attempt in attempts})
            yield Batch(engine, jobs, with_tasks=True), partial(_blade_rows, running)
        elif table is PARAMS:
            parameters = config.parameters(engine.farm).items()
            yield Batch(engine, [], with_tasks=False), lambda batch: _item_rows(parameters)
        elif table is NOTES:
            yield Batch(engine, [], with_tasks=False), _note_rows
        else:
            async for jobs in self._jobs():
                batch = Batch(engine, jobs, with_tasks=False)
                if table is JOBS:
                    yield batch, _job_rows
                else:
                    for some in _by_size(await engine.read(self._promising, batch)):
                        yield Batch(engine, some, with_tasks=True), self._task_rows

    async def _jobs(self) -> AsyncIterator[list[Job]]:
        farm, search = self.engine.farm, self.search
        wanted = farm.jobs.keys() if self._jids is None else self._jids & farm.jobs.keys()
        in_memory = {jid: farm.jobs[jid] for jid in wanted}
        seen = set(in_memory)
        # Jobs that are read in the order asked for need be read only until the limit is reached.
        first = search.order[0] if search.table is JOBS and len(search.order) == 1 and search.limit else None
        by = first.field if first and not self._in_order and archived.can_order_by(first.field) else None
        descending = first.descending if first and by else self._backwards
        stored: list[int] = []
        if any(farm.archived.values()):
            stored = await self.engine.read(archived.jids, search.clause, self._now, by, descending)
        if by:
            yield list(in_memory.values())
            jids: Iterator[int]
            jids, enough = (jid for jid in stored if jid not in in_memory), self._matches + search.limit
        else:
            jids, enough = _merged(sorted(in_memory, reverse=descending), stored, descending), None
        size = min(search.limit or PAGE_ROWS, PAGE_ROWS)
        while (some := list(islice(jids, size))) and (enough is None or self._matches < enough):
            absent = [jid for jid in some if jid not in in_memory]
            read = await self.engine.read(reading.read_jobs, col(JobRow.jid).in_(absent)) if absent else []
            known = {job.jid: job for job in read if job.deleted is None}
            yield [job for jid in some if (job := in_memory.get(jid) or known.get(jid))]
            size = min(2 * size, PAGE_ROWS)
        last = 0
        while search.with_deleted and (deleted := await self.engine.read(self._deleted, last)):
            last = deleted[-1].jid
            yield [job for job in deleted if job.jid not in seen]

    # On a thread

    def _deleted(self, connection: Connection, after: int) -> list[Job]:
        jid = col(JobRow.jid)
        query = select(jid).where(col(JobRow.deleted) > PURGING)
        if self._jids is not None:
            query = query.where(jid.in_(list(self._jids)))
        if self._deleted_jids is None:  # unordered, so that the index of deleted jobs is used
            self._deleted_jids = sorted(connection.scalars(query))
        start = bisect_right(self._deleted_jids, after)
        return reading.read_jobs(connection, jid.in_(self._deleted_jids[start : start + PAGE_ROWS]))

    def _promising(self, connection: Connection, batch: Batch) -> list[Job]:
        batch.connection = connection
        return [row.job for row in self._job_sieve.keep(_job_rows(batch))]

    def _task_rows(self, batch: Batch) -> Iterator[Row]:
        table = self.search.table
        for job in batch.jobs:
            for tids in _pages(self._tids_of(batch.tasks(job).states, table is not TASKS)):
                page = Page(batch, job, tids)
                tasks = (rows.task_row(page, job, tid) for tid in tids)
                if table is TASKS:
                    yield from tasks
                else:
                    rows_of = rows.command_rows if table is COMMANDS else rows.invocation_rows
                    yield from chain.from_iterable(map(rows_of, tasks))

    def _tids_of(self, states: bytes, with_zero: bool) -> Iterator[int]:
        if with_zero:
            yield 0
        if self._tids is None:
            for stretch in self._stretches.finditer(states, 1):
                yield from range(*stretch.span())
        else:
            tids = sorted({int(tid) for tid in self._tids if 1 <= tid < len(states)})
            yield from (tid for tid in tids if self._stretches.match(states, tid, tid + 1))

    def take(self, connection: Connection, batch: Batch, pages: Iterator[list[Row]]) -> bool:
        """One turn. Returns whether the batch needs another."""
        turn_ends = time.monotonic() + TURN_SECONDS
        batch.connection, order, limit = connection, self.search.order, self.search.limit
        for page in pages:
            kept = [(tuple(sort.field.get(row) for sort in order), row) for row in self._sieve.keep(page)]
            self._matches += len(kept)
            if limit:
                kept = _sorted(kept, order)[:limit]
            self.found += [(key, self.search.show(row)) for key, row in kept]
            if limit and len(self.found) > min(2 * limit, MAX_ROWS):
                self._arrange()
            if len(self.found) > MAX_ROWS:
                raise Invalid(f"more than {MAX_ROWS:,} rows match; narrow the search, or give it a limit")
            if time.monotonic() > self._deadline:
                raise Invalid(f"the search took more than {MAX_SECONDS} s; narrow it, best by the jobs' own fields")
            if self.complete or time.monotonic() > turn_ends:
                return not self.complete
        return False

    def result(self) -> list[T]:
        self._arrange()
        return [shown for _, shown in self.found]

    def _arrange(self) -> None:
        self.found = _sorted(self.found, self.search.order)[: self.search.limit or None]


def _sorted(keyed: list[tuple[Key, T]], order: Sequence[Sort]) -> list[tuple[Key, T]]:
    """As in PostgreSQL, null is above everything."""
    for index, sort in reversed(list(enumerate(order))):
        unset = [it for it in keyed if it[0][index] is None]
        get = partial(_sort_key, index, sort.field.is_list)
        keyed = sorted((it for it in keyed if it[0][index] is not None), key=get, reverse=sort.descending)
        keyed = unset + keyed if sort.descending else keyed + unset
    return keyed


def _merged(one: list[int], other: list[int], descending: bool) -> Iterator[int]:
    return (jid for jid, _ in groupby(heapq.merge(one, other, reverse=descending)))


def _sort_key(index: int, is_list: bool, keyed: tuple[Key, Any]) -> Any:
    return list(keyed[0][index]) if is_list else keyed[0][index]


def _pages(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, PAGE_ROWS)), [])


def _pages_of(source: Source, batch: Batch) -> Iterator[list[Row]]:
    yield from _pages(source(batch))  # a generator, so that nothing runs until a thread asks


def _by_size(jobs: list[Job]) -> Iterator[list[Job]]:
    some, tasks = [], 0
    for job in jobs:
        some.append(job)
        tasks += sum(job.counts) + 50  # copying a job holds up the event loop, however small it is
        if tasks >= BATCH_TASKS or job is jobs[-1]:
            yield some
            some, tasks = [], 0


def _job_rows(batch: Batch) -> list[Row]:
    return [rows.job_row(batch, job) for job in batch.jobs]


def _item_rows(items: Iterable[Any]) -> Iterator[Row]:
    return (rows.widened(Row(), item=item) for item in items)


def _note_rows(batch: Batch) -> Iterator[Row]:
    query = select(EventRow).where(col(EventRow.jid) > 0).order_by(col(EventRow.number)).limit(PAGE_ROWS)
    last = 0
    while events := batch.connection.execute(query.where(col(EventRow.number) > last)).all():
        last = events[-1].number
        yield from _item_rows(events)


def _blade_rows(running: dict[Blade, list[Any]], batch: Batch) -> Iterator[Row]:
    for blade, attempts in running.items():
        tasks = [rows.task_row(Page(batch, it.job, [it.tid]), it.job, it.tid) for it in attempts]
        for row in tasks or [Row()]:
            yield rows.widened(row, batch=batch, blade=blade, blade_name=blade.name)
