"""The loop between the planner, the site's hooks and a driver. It runs when something has happened, not on a timer."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from harrow_engine.elastic.hooks.site import Hooks
from harrow_engine.elastic.planner import Plan, Planner, Tasker
from harrow_engine.elastic.sizes import Bucket, elastic_buckets, stated
from harrow_engine.engine import Engine
from harrow_engine.farm.farm import HARROW
from harrow_engine.state.capacity import Capacity
from harrow_engine.supervision import supervised

log = logging.getLogger(__name__)

LEAST_PAUSE_SECONDS = 0.05
PAUSE_PER_SECOND_PLANNED = 30  # planning takes about 3% of the event loop at most, however large the farm
ASK_AGAIN_SECONDS = 5  # a hook that holds launches back may be waiting for something of which we hear nothing


class Driver(Protocol):
    def taskers(self) -> Iterable[Tasker]:
        """Every blade that was asked for and is not gone, from memory. What `carry_out` launched is here at once."""
        ...

    async def carry_out(self, plans: dict[Bucket, Plan]) -> None:
        """A plan repeats `retire` and `lost` until those taskers are gone. Failures go to `Planner.launch_failed`."""
        ...


class Scaler:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.farm = engine, engine.farm
        self.planner = Planner(engine.farm)
        self.hooks = Hooks(engine, self.wake)
        self._awake = asyncio.Event()
        self._buckets: dict[Bucket, Capacity] = {}
        self._generation = 0  # of the hooks that processed those
        self._slow: set[str] = set()
        engine.observers.append(lambda _: self.wake())

    def wake(self) -> None:
        """For a driver to call when its taskers change."""
        self._awake.set()

    async def run(self, driver: Driver) -> None:
        await self.hooks.reload()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(supervised(self.farm, self.hooks.follow))
                await supervised(self.farm, partial(self._keep_planning, driver))
        finally:
            self.hooks.close()

    async def _keep_planning(self, driver: Driver) -> None:
        while True:
            self._awake.clear()
            await self._process_buckets()
            began = time.thread_time()
            plans = self.planner.plan(driver.taskers())
            pause = max(LEAST_PAUSE_SECONDS, (time.thread_time() - began) * PAUSE_PER_SECOND_PLANNED)
            if self.farm.index.freed:  # a retired blade may have been the one that a task was waiting for
                self.engine.wake()
            await self._adjust(plans)
            await driver.carry_out(plans)
            await self._report(plans)
            await asyncio.sleep(pause)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(3600, self.planner.next_change - self.farm.steady())):
                    await self._awake.wait()

    async def _process_buckets(self) -> None:
        known = self._buckets if self._generation == self.hooks.generation else {}
        self._generation, self._buckets = self.hooks.generation, elastic_buckets(self.farm.policy)
        for bucket, capacity in self._buckets.items():
            if known.get(bucket) != capacity:
                self.planner.options[bucket] = await self.hooks.process_bucket(self._describe(bucket, Plan()))

    async def _adjust(self, plans: dict[Bucket, Plan]) -> None:
        for bucket, plan in plans.items():
            if plan.launch and bucket not in self._buckets:  # it came while a hook ran, and is processed next time
                plan.launch = 0
            elif plan.launch:
                answer = await self.hooks.adjust_launch_count(self._describe(bucket, plan), plan.launch)
                if answer.count < plan.launch:
                    reason = answer.reason or "the site's adjust_launch_count holds them back"
                    self.planner.hold_back(bucket, answer.count, reason, ASK_AGAIN_SECONDS)
            self.planner.launches[bucket.pool] += plan.launch

    async def _report(self, plans: dict[Bucket, Plan]) -> None:
        slow = {name for plan in plans.values() for name in plan.slow}
        for name in sorted(slow - self._slow):
            seconds = self.farm.settings.elastic.slow_launch_seconds
            self._warn("slow launch", f"blade {name} has not connected after {seconds:g} s")
        self._slow = slow
        while self.planner.unreported:
            bucket, trouble = self.planner.unreported.popleft()
            self._warn("failed launch", f"{bucket}: {trouble.reason}{trouble.in_a_row}: {trouble.message}")
            error = {"reason": trouble.reason, "message": trouble.message, "repeats": trouble.repeats}
            await self.hooks.on_launch_error(self._describe(bucket, plans.get(bucket, Plan())), error)

    def _warn(self, action: str, detail: str) -> None:
        log.warning("%s: %s", action, detail)
        self.farm.record(None, HARROW, action, detail)
        self.engine.wake()

    def _describe(self, bucket: Bucket, plan: Plan) -> dict[str, Any]:
        """A bucket as hooks see it."""
        return {
            **bucket._asdict(),
            **stated(self._buckets.get(bucket, Capacity(0)))._asdict(),
            **plan.counts(),
            "ready_tasks": plan.ready_tasks,
            "owners": plan.owners,
        }
