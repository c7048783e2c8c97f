"""The file server goes down: on 5,000 blades of four slots, every task fails at once and is retried."""

import asyncio
import gc

import psutil
import uvloop

from hack.benchmarks import Row, duration, running_farm
from hack.benchmarks.probe import watched
from hack.benchmarks.simulated_blades import Fleet, until
from tests.support.processes import job

BLADES, SLOTS = 5000, 4
TASKS = BLADES * SLOTS


class Night:
    def __init__(self, farm, fleet):
        self.farm, self.fleet, self.server = farm, fleet, psutil.Process(farm.server.pid)

    def spent(self):
        return sum(self.server.cpu_times()[:2])

    async def call(self, method, path, **options):
        reply = await asyncio.to_thread(self.farm.api.request, method, path, **options)
        return reply.raise_for_status().json()

    async def fill(self, name, retries=0):
        """A job that stopped itself would spare the server most of the work, so this one does not."""
        steps = [{"name": "render", "command": ["render", "$(FRAME)"], "frames": f"1-{TASKS}", "retries": retries}]
        await self.call("POST", "/jobs", json=job(name=name, steps=steps, haltAfter=0))
        await until(lambda: len(self.fleet.holding) == TASKS)

    async def end(self, name, phase):
        assert (await self.call("GET", f"/jobs/{name}", params={"wait": 60}))["status"]["phase"] == phase

    async def refilled(self):
        """The last few tasks may find only their own host free, and wait for another."""
        await until(lambda: len(self.fleet.holding) >= TASKS - SLOTS)

    async def succeed(self, name):
        self.fleet.at_once = True
        await self.fleet.finish_some(TASKS)
        await self.end(name, "Succeeded")
        self.fleet.at_once = False

    async def first_run(self):
        began = self.spent()
        await self.fill("first")
        await self.succeed("first")
        return self.spent() - began

    async def retried_by_hand(self):
        await self.fill("by-hand")
        began = self.spent()
        await self.fleet.finish_some(TASKS, code=1)
        await self.end("by-hand", "Failed")
        await self.call("POST", "/jobs/by-hand/retry")
        await self.refilled()
        cost = self.spent() - began
        await self.succeed("by-hand")
        return cost

    async def retried_automatically(self):
        await self.fill("automatic", retries=3)
        began = self.spent()
        await self.fleet.finish_some(TASKS, code=1)
        await self.refilled()
        cost = self.spent() - began
        await self.succeed("automatic")
        return cost


async def bad_night(farm, waits):
    night = Night(farm, fleet := Fleet(farm))
    for number in range(BLADES):
        fleet.add(name=f"r{number:04}", pools=["default"], provides=[], slots=SLOTS)
        if number % 100 == 99:
            await until(lambda: all(blade.socket for blade in fleet.blades[-100:]))
    gc.disable()  # a pause in the simulator would spread the failures out
    waits.clear()
    first = await night.first_run()
    rows = [Row(f"The first run: {TASKS:,} tasks dispatched and ended", f"{duration(first)} of server CPU")]
    for how, retried in ("by hand", night.retried_by_hand), ("automatically", night.retried_automatically):
        cost = await retried()
        figures = f"{duration(cost)}: **{cost / first:.2f}** times that"
        rows.append(Row(f"All of them failed and dispatched again, {how}", figures, "2 times", cost <= 2 * first))
    rows.append(Row("The longest wait for `/healthz`", f"**{duration(waits.longest)}**", "0.5 s", waits.longest <= 0.5))
    await fleet.close()
    gc.enable()
    return rows


def measure():
    with running_farm() as farm, watched(farm.url) as waits:
        yield from uvloop.run(bad_night(farm, waits))
