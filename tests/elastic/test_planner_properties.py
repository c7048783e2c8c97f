"""What holds for any pools and any work."""

import random
from collections import Counter

import pytest

from harrow_engine.elastic.sizes import elastic_pools
from tests.elastic.simulation import SIZES, Simulation, asking

REQUESTS = [{}, {}, {"memory": "3Gi"}, {"memory": "8Gi"}, {"gpus": 1}, {"cpu": 8}]


def random_farm(dice):
    most = dice.choice([None, 4, 7])
    sim = Simulation(dice.choice([1, 20, 200]), dice.choice([2, 30, 150]), elastic={"maxBlades": most})
    for pool in "abc":
        least = dice.choice([0, 0, 1])
        sim.pool(
            pool,
            min=least,
            max=dice.choice([1, 2, 6]),
            maxPending=dice.choice([1, 3, 20]),
            slots=dice.choice([1, 1, 4]),
            sizes=SIZES,
            borrow=dice.choice(["any", "none"]),
            assignedPools=["a"] if pool == "c" and dice.random() < 0.5 else [],
            maxIdleSeconds=dice.choice([0, 10, 60]),
            maxLifeSeconds=dice.choice([0, 0, 400]),
        )
    sim.apply("Limit", "nuke", max=dice.choice([1, 3]), counting=dice.choice(["perTask", "perHost"]))
    caps = [{"maxRunningTasks": 2}, {"maxRunningTasksPerHost": 1}, {"maxTasksPerSecond": 1}, {"hostsMask": ".*"}]
    sim.apply("Branch", "prj", path="/prj", **dice.choice(caps))
    return sim


def random_job(sim, dice):
    work = asking(dice.choice([1, 3, 12]), resources=dice.choice(REQUESTS), limits=dice.choice([[], [], ["nuke"]]))
    place = {"pool": dice.choice("abc"), "tier": dice.choice(["default", "rush"]), "branch": dice.choice(["/", "/prj"])}
    return sim.submit(**work, **place)


def check_caps(sim):
    pools = elastic_pools(sim.farm.policy)
    assert sim.count() <= (sim.farm.settings.elastic.max_blades or sim.count())
    assert all(sim.count(pool=name) <= spec.max for name, spec in pools.items())
    starting = Counter(tasker.bucket for name, tasker in sim.taskers.items() if name not in sim.farm.blades)
    assert all(count <= pools[bucket.pool].max_pending for bucket, count in starting.items())
    for plan in sim.planner.plans.values():
        assert plan.launch or plan.reason or not plan.ready_tasks


def check_progress(sim):
    """Work waits only while something runs or is on its way."""
    rate_limited = sim.farm.index.tree.branches["/prj"].recent_starts
    on_its_way = any(name not in sim.farm.blades for name in sim.taskers)
    assert not sim.farm.unfinished or sim.running() or on_its_way or rate_limited


@pytest.mark.parametrize("seed", [*range(40), 47, 361, 418])  # the last three once made buckets trade blades
def test_caps_hold_all_work_runs_once_and_the_pools_come_to_rest_at_their_min(seed):
    dice = random.Random(seed)
    sim, jobs = random_farm(dice), []
    sim.check = lambda: check_caps(sim)
    for _ in range(8):
        jobs.append(random_job(sim, dice))
        check_progress(sim.wait(dice.choice([0, 3, 40, 300])))
    while sim.farm.unfinished:
        check_progress(sim.wait(50))
        assert sim.time < 1_800_040_000
    assert {attempt.number for attempt in sim.finished} == {1}
    assert len(sim.finished) == sum(len(sim.states(job)) for job in jobs)

    pools = elastic_pools(sim.farm.policy)
    if not any(spec.max_life_seconds and spec.min for spec in pools.values()):
        assert len(sim.launched) <= len(sim.finished) + 2 * len(jobs), "blades were started for nothing"
    for name, spec in pools.items():
        sim.pool(name, **spec.as_written() | {"maxLifeSeconds": 0})
    launched = len(sim.wait(500).launched)
    assert Counter(it.bucket for it in sim.taskers.values()) == Counter({(n, "small"): s.min for n, s in pools.items()})
    assert len(sim.wait(1000).launched) == launched
