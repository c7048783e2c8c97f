"""Wherever an error strikes one job, every other job ends, each task once, also across a restart."""

import asyncio
import logging
import os
import random
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from harrow import resources
from harrow.errors import HarrowError, Invalid
from harrow_api.native.board import job_row
from harrow_engine import status
from harrow_engine.farm import faults
from harrow_engine.graph.nodes import Fragment, NodeOptions
from tests.faults.blades import LocalBlade
from tests.faults.planting import PHASES, Plant
from tests.scheduling import invariants
from tests.support.processes import job
from tests.support.store import ADMIN, running_desk

pytestmark = pytest.mark.faulty

SEEDS = range(int(os.environ.get("HARROW_TEST_SEEDS", 24)))
SETTINGS = {"limits": {"nuke": {"max": 3, "maxPerOwner": 2}}, "branches": {"/show": {"maxRunningTasks": 4}}}
LINES = {"admission": 220, "dispatch": 900, "saving": 150, "status": 250, "loading": 150}  # fewer than any run has
OTHERS = {"first": {"limits": ["nuke"]}, "second": {"branch": "/show"}, "third": {"afterJobs": ["first"]}}


def manifest(name, **spec):
    steps = [{"name": step, "command": [name, step, "$(FRAME)"], "frames": "1-4"} for step in "ab"]
    steps[1]["needs"] = [{"step": "a", "frames": {}}]
    return resources.Job.parse(job(name=name, steps=steps, **spec))


def commands_of(name):
    return Counter(f"{name} {step} {frame}" for step in "ab" for frame in range(1, 5))


async def submit_victim(desk, rng):
    spec = {"limits": ["nuke"], "branch": rng.choice(["/show", "/new/shot"])}
    if rng.random() < 0.5:
        return await desk.submit(manifest("victim", **spec), ADMIN)
    cids, nodes = count(1), [("all", 0, (2, 3, 4, 5), (), None)]
    for frame in "1234":
        nodes.append((frame, 1, (), tuple((next(cids), ("victim", step, frame), 0) for step in "ab"), None))
    spooled = resources.Job.parse({"metadata": {"name": "victim"}, "spec": spec | {"spooled": {"graph": ""}}})
    return await desk.submit(spooled, ADMIN, Fragment(nodes, [NodeOptions()]))


class Night:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.blades = [LocalBlade(f"blade{number}", 2) for number in range(3)]

    def started(self):
        return sum((blade.started for blade in self.blades), Counter())

    def begin(self, desk):
        if self.rng.random() < 0.5:  # so that everything is cut into the smallest slices
            desk.farm.begin_slice = lambda: lambda: True
        for blade in self.blades:
            blade.connect(desk.engine)

    async def go_on(self, desk):
        """Some tasks end, somebody looks at every job, and the victim's owner changes it."""
        for blade in self.blades:
            for key in [key for key in blade.running if self.rng.random() < 0.5]:
                blade.finish(key)
        for each in list(desk.farm.jobs.values()):
            assert status.shown(desk.farm, each, status.job_status)["jid"] == each.jid
            assert status.shown(desk.farm, each, job_row)["name"] == each.name
        if (victim := desk.farm.find_job("victim")) and self.rng.random() < 0.3:
            with suppress(HarrowError):
                await desk.edit(victim.resource, {"priority": self.rng.randrange(9), "service": "!gpu"}, ADMIN)
        await desk.engine.flush()
        await asyncio.sleep(0.001)
        running = [message["argv"][0] for blade in self.blades for message in blade.running.values()]
        assert running.count("first") + running.count("victim") <= 2

    async def until(self, desk, condition):
        for _ in range(3000):
            if condition():
                return
            await self.go_on(desk)
        pytest.fail(f"the farm is stuck: {[status.job_status(desk.farm, it) for it in desk.farm.jobs.values()]}")


async def play(folder, url, seed, plant):
    night = Night(seed)
    with plant.in_force():
        async with running_desk(folder, url, **SETTINGS) as desk:
            night.begin(desk)
            for name, spec in OTHERS.items():
                await desk.submit(manifest(name, **spec), ADMIN)
                if name == "first":
                    try:
                        accepted = bool(await submit_victim(desk, night.rng))
                    except HarrowError as error:
                        assert "Planted" in str(error)
                        accepted = False
                        assert not desk.farm.find_job("victim") and not desk.farm.policy.resources["Branch"]
            for _ in range(night.rng.randrange(1, 8)):
                await night.go_on(desk)
        async with running_desk(folder, url, **SETTINGS) as desk:
            night.begin(desk)
            await night.until(desk, lambda: all(desk.farm.find_job(name).phase == "Succeeded" for name in OTHERS))
            victim = desk.farm.find_job("victim")
            await night.until(desk, lambda: not victim or victim.ended or victim.fault)
            if victim and victim.fault:
                [*_, condition] = status.shown(desk.farm, victim, status.job_status)["conditions"]
                assert (condition["type"], "Planted" in condition["message"]) == ("SetAside", True)
    async with running_desk(folder, url, **SETTINGS) as desk:
        night.begin(desk)
        await night.until(desk, lambda: not desk.farm.unfinished and not desk.farm.index.running)
        assert bool(desk.farm.find_job("victim")) == accepted
        assert night.started() == sum(map(commands_of, [*OTHERS, *["victim"] * accepted]), Counter())
        invariants.check_all_is_done_and_given_back(desk.farm)
        assert not desk.farm.documents[faults.PARKED]


def blamed(caplog):
    return {it.getMessage() for it in caplog.records if it.levelno >= logging.ERROR}


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_other_job_ends_and_once_the_fault_is_gone_so_does_the_victim(tmp_path, phase, seed, caplog):
    rng = random.Random(f"{phase} {seed}")
    skip, lasting = rng.randrange(LINES[phase]), rng.random() < 0.6
    plant = Plant("victim", phase, skip, lasting, rng.choice([RuntimeError, Invalid]))
    asyncio.run(play(tmp_path, "", seed, plant))
    assert plant.raised and blamed(caplog) == {"a fault in job 2"}


@pytest.mark.parametrize("phase", PHASES)
def test_that_holds_on_postgresql_too(tmp_path, postgres, phase):
    plant = Plant("victim", phase, skip=LINES[phase] // 2, lasting=True)
    asyncio.run(play(tmp_path, postgres.new_database(), 1, plant))
    assert plant.raised
