"""A large farm: 5,000 simulated blades on real sockets, 10,000 jobs and 1,000,000 tasks, with every policy in use."""

import asyncio
import gc
import random
import statistics
import time
from contextlib import suppress

import psutil
import uvloop

from hack.benchmarks import Row, duration, peers, running_farm, seconds
from hack.benchmarks.simulated_blades import Fleet, until
from tests.support import wait_until
from tests.support.processes import job

BLADES, JOBS, FRAMES = 5000, 10_000, 100
POOLS = ["default", "lighting", "comp", "fx"]
SETTINGS = {
    "tiers": {"rush": {"schedulingMode": "P+ATCL"}, "default": {"schedulingMode": "Weighted"}},
    "pools": {pool: {} for pool in POOLS},
    "limits": {"nuke": {"max": 400, "maxPerOwner": 100}, "arnold": {"max": 10_000, "counting": "perHost"}},
    "branches": {
        f"/show{number}": {"createChildren": True, "priority": 90 + number, "maxRunningTasks": 2000}
        for number in range(20)
    }
    | {"/show0": {"createChildren": True, "hostsMaskExclude": "r0.*", "solveNeed": "capacity"}}
    | {"/show1": {"createChildren": True, "maxTasksPerSecond": 100}},
}


def submit_jobs(farm):
    rng = random.Random(1)
    for number in range(JOBS):
        needs = rng.choice([{}, {}, {"service": "linux && !gpu"}, {"limits": ["nuke"]}, {"limits": ["arnold"]}])
        spec = {
            "owner": f"artist{rng.randrange(200)}",
            "tier": rng.choices(["rush", "default", "batch"], [1, 79, 20])[0],
            "pool": rng.choice(POOLS),
            "priority": rng.randrange(10),
            "branch": f"/show{rng.randrange(20)}/shot{rng.randrange(50)}",
        }
        if number % 5 == 0:
            render = {"name": "render", "command": ["render", "$(FRAME)"], "frames": f"1-{FRAMES // 2}"}
            spec["steps"] = [render, render | {"name": "denoise", "needs": [{"step": "render", "frames": {}}]}]
        farm.submit(job("render", "$(FRAME)", name=f"job{number}", frames=f"1-{FRAMES}", **spec, **needs))


async def steadily(fleet):
    fleet.refills.clear()
    began = time.perf_counter()
    for tick in range(2000):
        await fleet.finish_some(5)
        await asyncio.sleep(began + (tick + 1) / 100 - time.perf_counter())
    await until(lambda: len(fleet.holding) == BLADES)  # so that no refill is too late to be counted
    slowest, rate = statistics.quantiles(fleet.refills, n=100)[-1], len(fleet.refills) / (time.perf_counter() - began)
    figures = f"99% within **{duration(slowest)}**; median {duration(statistics.median(fleet.refills))}"
    work = f"The large farm at {rate:.0f} dispatches a second: a freed slot refilled"
    return Row(work, figures, "50 ms, at 500", slowest <= 0.05 and rate >= 490)


async def flat_out(fleet, server):
    before, spent, fleet.at_once = fleet.dispatches, sum(server.cpu_times()[:2]), True
    await fleet.finish_some(BLADES)
    await until(lambda: fleet.dispatches > before + 100_000, 300)
    fleet.at_once = False
    await until(lambda: len(fleet.holding) == BLADES)
    rate = (fleet.dispatches - before) / (sum(server.cpu_times()[:2]) - spent)
    work = "The large farm flat out: dispatches for each second of server CPU"
    return Row(work, f"**{rate:,.0f}**", "5,000", rate >= 5000)


async def at_its_largest(farm, server):
    """A forecast has a process of its own, which the server's pod must hold too."""
    forecast, alone, together = asyncio.create_task(asyncio.to_thread(farm.api.get, "/forecast", timeout=300)), 0, 0
    while not forecast.done():
        with suppress(psutil.NoSuchProcess):
            sizes = [process.memory_info().rss / 1e6 for process in (server, *server.children())]
            alone, together = max(alone, sizes[0]), max(together, sum(sizes))
        await asyncio.sleep(0.1)
    forecast.result().raise_for_status()
    figures = f"**{alone:.0f} MB**; **{together:.0f} MB** together with a forecast of all of it"
    return Row("Its server's memory", figures, "1 GB", together < 1000)


async def restarted(farm, fleet):
    farm.kill_server()
    before, began = fleet.dispatches, time.perf_counter()
    await fleet.finish_some(BLADES)
    starting = asyncio.create_task(asyncio.to_thread(farm.start))
    await until(lambda: fleet.dispatches > before)
    first = time.perf_counter() - began
    await until(lambda: len(fleet.holding) == BLADES)
    figures = f"first after **{duration(first)}**; all blades at work after {duration(time.perf_counter() - began)}"
    await starting
    return Row("Its server killed and restarted: dispatching again", figures, "10 s", first <= 10)


async def large_farm(farm):
    fleet, server = Fleet(farm), psutil.Process(farm.server.pid)
    for number in range(BLADES):
        pools = [POOLS[number % 4], POOLS[(number + 1) % 4]]
        fleet.add(name=f"r{number:04}", pools=pools, provides=["linux", "gpu"] if number % 10 == 0 else ["linux"])
    await until(lambda: len(fleet.holding) == BLADES)
    gc.disable()  # a pause in the simulator would count against the server
    rows = [await steadily(fleet), await flat_out(fleet, server), await at_its_largest(farm, server)]
    rows.append(await restarted(farm, fleet))
    await fleet.close()
    gc.enable()
    return rows


def small_farm(farm):
    blade = psutil.Process(farm.blade().pid)
    both = [blade, *blade.children()]

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in both)

    before = cpu_seconds()
    time.sleep(30)
    load, memory = (cpu_seconds() - before) / 30, sum(process.memory_full_info().pss for process in both) / 1e6
    yield Row(
        "An idle blade and its supervisor",
        f"**{memory:.0f} MB** (PSS), **{load:.2%}** of a core",
        "35 MB, 0.1%",
        memory < 35 and load < 0.001,
    )

    began = time.perf_counter()
    jid = farm.submit(job("sh", "-c", "echo started; sleep 60", frames="1-1000000"))
    wait_until(lambda: "\nstarted\n" in farm.log(jid, 1))
    took = time.perf_counter() - began
    yield Row("A 1,000,000-frame job accepted and its first task started", f"**{duration(took)}**", "1 s", took <= 1)


def measure():
    yield Row(
        "The bare spawn loop, as a measure of the machine",
        f"{2000 / seconds(lambda: peers.spawn_loop(['/bin/true'], 2000)):,.0f} a second",
    )
    with running_farm() as farm:
        yield from small_farm(farm)
    with running_farm(settings=SETTINGS) as farm:
        submit_jobs(farm)
        yield from uvloop.run(large_farm(farm))
