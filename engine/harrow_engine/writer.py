"""The one writer of the store and the logs.

It has a thread, so that a slow disk or database holds up only commits. A small batch for a local disk that has been
quick is written on the event loop, which therefore waits out the first stall of such a disk.
"""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy.exc import DBAPIError

from harrow_engine.logs import Logs, Writing
from harrow_engine.state.job import Attempt
from harrow_engine.store.batch import Batch, Owner
from harrow_engine.store.database import Database

log = logging.getLogger(__name__)

QUICK_SECONDS = 0.003
FEW_ROWS = 64

T = TypeVar("T")


class Writer:
    def __init__(self, database: Database, logs: Logs) -> None:
        self._database, self._logs = database, logs
        logs.confirm_lead = database.confirm_lead
        self._thread = ThreadPoolExecutor(1, "writer", _interrupt_nobody)
        self._latest: Future[Any] | None = None
        self.trouble = ""
        self.last_seconds = 0.0  # how long the last batch took

    async def run(self, action: Callable[[], T]) -> T:
        """Between two batches."""
        self._latest = running = self._thread.submit(action)
        return await asyncio.wrap_future(running)

    async def commit(self, batch: Batch, writings: dict[Attempt, Writing]) -> dict[Owner, str]:
        """Try until the batch is in, but for the rows that the database will never take. Returns whose those are.

        Meanwhile blades keep their results.
        """

        def write() -> dict[Owner, str]:
            began = time.perf_counter()
            try:
                self._logs.write(writings)
                return self._database.commit(batch)
            finally:
                self.last_seconds = time.perf_counter() - began

        while True:
            try:
                refused = await self.run(write) if writings or not self._is_quick(batch) else write()
            except Exception as error:  # the batch exists nowhere else, so nothing may drop it
                trouble = str(error.orig if isinstance(error, DBAPIError) else error)
                if self.trouble != trouble:
                    log.error("the store cannot be written; dispatch waits until it can: %s", trouble)
                self.trouble = trouble
                await asyncio.sleep(1)
            else:
                self.trouble = ""
                return refused

    def _is_quick(self, batch: Batch) -> bool:
        """Handing a few rows to the thread takes longer than writing them to a fast local disk."""
        if self.trouble or not self._database.is_local or (self._latest and not self._latest.done()):
            return False
        small = len(batch) <= FEW_ROWS and "expansion" not in batch.rows  # which holds a whole script
        return small and self.last_seconds < QUICK_SECONDS

    def close(self) -> None:
        self._thread.shutdown()


def _interrupt_nobody() -> None:
    """Or the kernel runs the thread as soon as it is woken, only for it to wait for the interpreter's lock."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
