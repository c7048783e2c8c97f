"""Which blades go, and when."""

from harrow_engine.elastic.sizes import Bucket
from harrow_engine.farm import blades, resources
from harrow_engine.settings import Settings
from tests.elastic.simulation import SIZES, Simulation, asking


def test_of_ten_blades_the_eight_idle_ones_go_and_both_tasks_finish_at_the_first_attempt():
    sim = Simulation()
    sim.pool()
    job = sim.submit(10)
    *done, third, last = sim.wait(10).running()
    for attempt in done:
        sim.finish(attempt)
    assert sim.wait(59).count() == 10
    assert set(sim.wait(1).taskers) == {third.blade.name, last.blade.name}
    assert [attempt.number for attempt in sim.run()] == [1, 1]
    assert job.phase == "Succeeded"


def test_a_blade_that_is_being_retired_either_gets_the_task_and_stays_or_gets_nothing():
    for task_comes_first in True, False:
        sim = Simulation()
        sim.pool()
        sim.connect(tasker := sim.request(Bucket("default")))
        sim.advance(60)
        if task_comes_first:
            sim.submit(1)
            sim.dispatch()
        plan = sim.planner.plan([tasker])[tasker.bucket]
        sim.submit(1)
        sim.dispatch()
        assert (len(sim.running()), plan.retire) == ((1, []) if task_comes_first else (0, [tasker.name]))


def test_slow_blades_count_as_on_their_way_stay_while_demand_lasts_and_go_first_when_it_falls():
    sim = Simulation(start_seconds=480)
    sim.pool(min=1)
    [connected] = sim.wait(480).taskers
    job = sim.submit(6)
    assert (len(sim.wait(470).launched), sim.ended) == (6, [])
    sim.edit(job, paused=True)
    sim.finish(sim.running()[0])
    assert list(sim.wait(5).taskers) == [connected]


def test_demand_that_flickers_does_not_cancel_blades_that_are_starting():
    sim = Simulation(start_seconds=30)
    sim.pool()
    sim.apply("Branch", "prj", path="/prj", maxTasksPerSecond=1)
    job = sim.submit(5, branch="/prj")
    for paused in [True, False] * 50:
        sim.wait(2).edit(job, paused=paused)
    assert (len(sim.launched), sim.ended) == (5, [])


def test_an_empty_queue_brings_the_pool_to_its_min_in_the_smallest_size():
    sim = Simulation(task_seconds=100)
    sim.pool(min=2, sizes=SIZES)
    sim.submit(**asking(4, resources={"gpus": 2}))
    assert sim.wait(10).count("gpu") == 4
    assert (sim.wait(160).count(), sim.count("small")) == (2, 2)


def test_after_a_new_image_old_tasks_finish_new_ones_run_on_it_and_draining_blades_still_count():
    sim = Simulation()
    sim.pool(max=3, slots=2)
    sim.submit(3)
    old = sim.wait(10).running()
    for tasker in sim.taskers.values():
        tasker.outdated = True
    job = sim.settle().submit(10)
    sim.wait(600)
    assert (sim.count(), sim.pool_status()["buckets"][0]["draining"]) == (3, 2)
    assert {attempt.blade.name for attempt in job.attempts.values()} == {sim.launched[2].name}
    assert all(attempt.ended is None for attempt in old)
    for attempt in old:
        sim.finish(attempt)
    assert (sim.wait(10).count(), len(job.attempts)) == (3, 6)


def test_an_old_blade_finishes_its_task_and_is_replaced():
    sim = Simulation(task_seconds=70)
    sim.pool(max=1, maxLifeSeconds=100)
    sim.submit(4)
    assert [attempt.blade.name for attempt in sim.wait(300).finished] == ["default-1"] * 2 + ["default-2"] * 2


def test_a_blade_that_was_queued_for_longer_than_its_life_still_gets_all_of_it():
    sim = Simulation(start_seconds=1000, task_seconds=10)
    sim.pool(max=1, maxLifeSeconds=100)
    job = sim.submit(5)
    sim.wait(1050)
    assert job.phase == "Succeeded"


def test_borrowed_work_keeps_no_blade_alive_and_is_not_cut_short():
    sim = Simulation(task_seconds=25)
    sim.pool("maya")
    sim.submit(1, pool="maya")
    borrower = sim.submit(100)
    assert sim.wait(200).count() == 0
    assert sim.states(borrower).count("done") == 3
    assert {attempt.number for attempt in sim.finished} == {1}


def test_lowering_a_cap_or_removing_the_pool_ends_no_task():
    sim = Simulation(task_seconds=100)
    sim.pool(max=6)
    sim.submit(100)
    sim.wait(10).pool(max=4)
    assert (sim.wait(99).count(), sim.wait(1).count()) == (6, 4)
    resources.configure(sim.farm, Settings.parse({"elastic": {"maxBlades": 2}}))
    assert (sim.wait(99).count(), sim.wait(1).count()) == (4, 2)
    sim.apply("Pool", "default")
    assert (sim.wait(99).count(), sim.wait(1).count()) == (2, 0)
    assert len(sim.finished) == 12


def test_idle_blades_of_a_full_pool_make_way_for_another_size_even_below_its_min():
    sim = Simulation(task_seconds=100)
    sim.pool(min=3, max=3, sizes=SIZES)
    sim.wait(10).submit(**asking(1, resources={"memory": "8Gi"}))
    assert (len(sim.wait(10).running()), sim.count("small")) == (1, 2)
    assert sim.wait(200).count("small") == 3


def test_steady_small_work_does_not_starve_a_large_task_unless_its_tier_is_higher():
    for tier, phase in ("default", "Succeeded"), ("rush", "Pending"):
        sim = Simulation(task_seconds=30)
        sim.pool(max=3, sizes=SIZES)
        sim.submit(1000, tier=tier)
        large = sim.wait(10).submit(**asking(1, resources={"memory": "8Gi"}))
        sim.wait(80)
        assert (large.phase, len(sim.ended)) == (phase, tier == "default")


def test_an_idle_pool_makes_way_for_another_under_the_farms_cap_but_keeps_its_min():
    sim = Simulation(task_seconds=5, elastic={"maxBlades": 4})
    sim.pool("a", min=1, borrow="none", maxIdleSeconds=3600)
    sim.pool("b")
    sim.submit(4, pool="a")
    sim.wait(20).submit(100, pool="b")
    assert (sim.settle().count(pool="a"), sim.count(pool="b")) == (1, 3)


def test_a_silent_blade_is_removed_after_sick_seconds_and_its_task_spends_no_retry():
    sim = Simulation()
    sim.pool()
    job = sim.submit(1)
    [attempt] = sim.wait(10).running()
    blades.disconnect(sim.farm, attempt.blade)
    assert not sim.wait(299).ended
    assert sim.pool_status()["buckets"][0]["sick"] == 1
    assert [it.number for it in sim.wait(11).running()] == [2]
    assert job.histories[1].retries == 0


def test_small_work_neither_takes_a_large_blade_from_its_task_nor_keeps_it_alive():
    sim = Simulation(task_seconds=25)
    sim.pool(max=50, maxPending=1, sizes=SIZES)
    sim.submit(10_000)
    large = sim.submit(**asking(1, resources={"memory": "8Gi"}))
    sim.wait(150)
    assert (large.phase, sim.count("large")) == ("Succeeded", 0)
    assert [tasker.bucket.size for tasker in sim.launched].count("large") == 1
