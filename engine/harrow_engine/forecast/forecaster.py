"""Forecasts, never on the event loop, and one at a time, since each holds a copy of the farm."""

import asyncio
import logging
import time
from typing import Any

from harrow.errors import HarrowError, Unavailable
from harrow_engine.elastic.planner import Planner
from harrow_engine.engine import Engine
from harrow_engine.forecast.live import observe
from harrow_engine.forecast.outlook import Outlook, compute
from harrow_engine.own_process import in_own_process
from harrow_engine.state.job import Expectation

log = logging.getLogger(__name__)

MOST_WAITING = 8
REST_PER_SECOND_SPENT = 10  # background forecasts take at most a tenth of a core
# A job's status follows the forecast only when that has moved by both of these, so that it is seldom written.
LEAST_SHIFT_SECONDS = 60
LEAST_SHIFT_PART = 0.1


class Forecaster:
    def __init__(self, engine: Engine, planner: Planner) -> None:
        self.engine, self.farm, self.planner = engine, engine.farm, planner
        self.latest: list[Outlook] = []
        self.made = 0.0  # when the latest was begun
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._background: asyncio.Task[object] | None = None

    async def forecast(self, changes: list[dict[str, Any]], max_age: float = 0) -> list[Outlook]:
        """`changes` are manifests to try out. Without any, a forecast begun at most `max_age` seconds ago will do."""
        oldest = self.farm.steady() - max_age
        if not changes and self.made >= oldest:
            return self.latest
        if self._waiting >= MOST_WAITING:
            raise Unavailable(f"{MOST_WAITING} forecasts are waiting their turn; ask again shortly")
        self._waiting += 1
        if self._background:  # it gives way to one that somebody waits for
            self._background.cancel()
        try:
            async with self._turn:
                return self.latest if not changes and self.made >= oldest else await self._compute(changes)
        finally:
            self._waiting -= 1

    async def _compute(self, changes: list[dict[str, Any]]) -> list[Outlook]:
        began, outlooks = self.farm.steady(), []
        self.engine.check_store()
        await self.engine.flush()
        if changes or self.farm.unfinished:
            outlooks = await in_own_process(compute, self.farm.settings, observe(self.planner), changes)
        if not changes and began >= self.made:
            self.latest, self.made = outlooks, began
            self._publish()
        return outlooks

    def _publish(self) -> None:
        for outlook in self.latest:
            if job := self.farm.jobs.get(outlook.jid or 0):
                old, new = job.expectation, Expectation(outlook.finish, outlook.binding)
                if _differs(old, new, self.farm.now()):
                    job.expectation = new
                    self.farm.changes.touched[job] = None
        self.engine.wake()

    async def run(self) -> None:
        """Keeps the finish times in jobs' statuses current."""
        spent = 0.0
        while True:
            every = self.farm.settings.scheduling.forecast_seconds
            await asyncio.sleep(max(every or 60, spent * REST_PER_SECOND_SPENT))
            began = time.monotonic()
            ages = (abs(self.farm.now() - job.submitted) for job in self.farm.unfinished)  # the clock may have stepped
            outdated = every and self.made < self.farm.steady() - every and any(age >= every for age in ages)
            if outdated and not self._waiting:
                async with asyncio.TaskGroup() as group:
                    self._background = group.create_task(self._refresh())
            spent = time.monotonic() - began

    async def _refresh(self) -> None:
        try:
            await self._compute([])
        except HarrowError as error:
            log.warning("the forecast failed: %s", error)


def _differs(old: Expectation, new: Expectation, now: float) -> bool:
    if old.finish is None or new.finish is None or bool(old.late_because) != bool(new.late_because):
        return old != new
    return abs(new.finish - old.finish) > max(LEAST_SHIFT_SECONDS, LEAST_SHIFT_PART * (new.finish - now))
