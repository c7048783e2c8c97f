"""The loop between the planner and a driver. It runs when something has happened, not on a timer."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from harrow_engine.elastic.planner import Plan, Planner, Tasker
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.engine import Engine

LEAST_PAUSE_SECONDS = 0.05
PAUSE_PER_SECOND_PLANNED = 30  # planning takes about 3% of the event loop at most, however large the farm


class Driver(Protocol):
    def taskers(self) -> Iterable[Tasker]:
        """Every blade that was asked for and is not gone, from memory. What `carry_out` launched is here at once."""
        ...

    async def carry_out(self, plans: dict[Bucket, Plan]) -> None:
        """A plan repeats `retire` and `lost` until those taskers are gone. Failures go to `Planner.launch_failed`."""
        ...


class Scaler:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.planner = Planner(engine.farm)
        self._awake = asyncio.Event()

    def wake(self) -> None:
        """For a driver to call when its taskers change."""
        self._awake.set()

    async def run(self, driver: Driver) -> None:
        self.engine.observers.append(lambda changes: self.wake())
        while True:
            self._awake.clear()
            began = time.perf_counter()
            plans = self.planner.plan(driver.taskers())
            pause = max(LEAST_PAUSE_SECONDS, (time.perf_counter() - began) * PAUSE_PER_SECOND_PLANNED)
            if self.engine.farm.index.freed:  # a retired blade may have been the one that a task was waiting for
                self.engine.wake()
            await driver.carry_out(plans)
            await asyncio.sleep(pause)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(3600, self.planner.next_change - self.engine.farm.now())):
                    await self._awake.wait()
