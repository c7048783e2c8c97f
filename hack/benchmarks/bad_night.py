"""The file server goes down: on 5,000 blades of four slots, every task fails at once and is retried."""

import asyncio
import gc
import statistics

import psutil
import uvloop

from hack.benchmarks import Row, duration, running_farm
from hack.benchmarks.probe import watched
from hack.benchmarks.simulated_blades import Fleet, until
from tests.support.processes import job

BLADES, SLOTS, ROUNDS = 5000, 4, 3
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

    async def first_run(self, name):
        began = self.spent()
        await self.fill(name)
        await self.succeed(name)
        return self.spent() - began

    async def retried(self, name, by_hand):
        await self.fill(name, retries=0 if by_hand else 3)
        began = self.spent()
        await self.fleet.finish_some(TASKS, code=1)
        if by_hand:
            await self.end(name, "Failed")
            await self.call("POST", f"/jobs/{name}/retry")
        await self.refilled()
        cost = self.spent() - began
        await self.succeed(name)
        return cost

    async def costs(self, number):
        return (
            await self.first_run(f"sound{number}"),
            await self.retried(f"by-hand{number}", by_hand=True),
            await self.retried(f"automatic{number}", by_hand=False),
        )


async def bad_night(farm, waits):
    night = Night(farm, fleet := Fleet(farm))
    for number in range(BLADES):
        fleet.add(name=f"r{number:04}", pools=["default"], provides=[], slots=SLOTS)
    await until(lambda: all(blade.socket for blade in fleet.blades))
    await night.first_run("warm-up")
    rows = [Row("The longest wait for `/healthz` while all blades connect in one instant", duration(waits.longest))]
    gc.disable()  # a pause in the simulator would spread the failures out
    waits.clear()
    first, *retries = map(statistics.median, zip(*[await night.costs(it) for it in range(ROUNDS)], strict=True))
    rows.append(Row(f"The first run: {TASKS:,} tasks dispatched and ended", f"{duration(first)} of server CPU"))
    for how, cost in zip(("by hand", "automatically"), retries, strict=True):
        figures = f"{duration(cost)}: **{cost / first:.2f}** times that"
        rows.append(Row(f"All of them failed and dispatched again, {how}", figures, "2 times", cost <= 2 * first))
    longest = waits.longest
    rows.append(Row("The longest wait for `/healthz` meanwhile", f"**{duration(longest)}**", "0.5 s", longest <= 0.5))
    await fleet.close()
    gc.enable()
    return rows


def measure():
    with running_farm() as farm, watched(farm.url) as waits:
        yield from uvloop.run(bad_night(farm, waits))
