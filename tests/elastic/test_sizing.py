"""How many blades are started, of which size, and what is said when none is."""

import pytest

from harrow_engine import why
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.farm import blades
from tests.elastic.simulation import SIZES, Simulation, asking


@pytest.fixture
def sim():
    return Simulation()


@pytest.mark.parametrize(("max_pending", "launched"), [(20, 7), (5, 3)])
def test_demand_is_what_may_start_less_free_and_starting_slots(sim, max_pending, launched):
    sim.pool(slots=4, max=100, maxPending=max_pending)
    sim.apply("Branch", "prj", path="/prj", maxRunningTasks=40)
    free, *_ = (sim.request(Bucket("default")) for _ in range(3))
    sim.connect(free)
    sim.submit(100, branch="/prj")
    assert sim.planner.plan(sim.taskers.values())[Bucket("default")].launch == launched


def test_a_limit_of_two_starts_two_blades_for_all_jobs_together(sim):
    sim.pool(max=100)
    sim.apply("Limit", "nuke", max=2)
    for _ in range(3):
        sim.submit(**asking(100, limits=["nuke"]))
    sim.wait(600)
    assert (len(sim.launched), len(sim.running())) == (2, 2)
    assert sim.plan().reason == "limit nuke is full"


@pytest.mark.parametrize(
    ("resource", "job", "reason"),
    [
        (None, {"paused": True}, "the job is paused"),
        (None, {"afterJobs": ["other"]}, "it waits for job other"),
        (None, {"tier": "nowhere"}, "there is no tier nowhere"),
        (("Tier", "default", {"paused": True}), {}, "tier default is paused"),
        (("Branch", "prj", {"path": "/prj", "paused": True}), {"branch": "/prj"}, "branch /prj is paused"),
        (("Limit", "nuke", {"max": 0}), asking(5, limits=["nuke"]), "limit nuke is full"),
    ],
)
def test_work_that_may_not_start_launches_nothing_and_says_why(sim, resource, job, reason):
    sim.pool()
    if resource:
        sim.apply(*resource[:2], **resource[2])
    sim.submit(**job)
    sim.settle()
    assert not sim.launched
    assert sim.plan().reason == reason


@pytest.mark.parametrize(
    ("pool", "most", "launched", "reason"),
    [
        ({"max": 3}, None, 3, "it is at its max of 3 blades"),
        ({"max": 0}, None, 0, "it is at its max of 0 blades"),
        ({"maxPending": 4}, None, 4, "it already has its maxPending of 4 blades starting"),
        ({}, 5, 5, "the farm is at its maxBlades of 5"),
        ({"slots": 50}, None, 2, "enough blades are already starting"),
    ],
)
def test_each_cap_holds_and_why_repeats_the_reason(pool, most, launched, reason):
    sim = Simulation(elastic={"maxBlades": most})
    sim.pool(**pool)
    job = sim.submit(100)
    assert sim.settle().count() == launched
    assert sim.pool_status()["buckets"][0]["reason"] == reason
    assert reason in sim.why(job)[0]


def test_a_task_gets_the_smallest_size_that_fits_and_no_gpu_that_it_does_not_need(sim):
    sim.pool(sizes=SIZES)
    sim.submit(2, owner="alice")
    sim.submit(1, owner="bob")
    sim.submit(**asking(1, resources={"memory": "8Gi"}))
    sim.submit(**asking(4, resources={"gpus": 1}))
    sim.settle()
    counts = [(it["size"], it["readyTasks"], it["owners"], it["starting"]) for it in sim.pool_status()["buckets"]]
    assert counts == [("small", 3, 2, 3), ("gpu", 4, 1, 2), ("large", 1, 1, 1)]


def test_work_without_gpus_gets_a_gpu_blade_if_nothing_else_fits(sim):
    sim.pool(sizes=SIZES[:2])
    sim.submit(**asking(3, resources={"memory": "8Gi"}))
    assert sim.settle().count("gpu") == 2


def test_a_request_that_no_size_meets_is_reported_and_left_as_it_is(sim):
    sim.pool(sizes=SIZES)
    job = sim.submit(**asking(1, resources={"memory": "64Gi"}))
    assert not sim.wait(60).launched
    assert sim.why(job) == ["no blade or size has 64Gi of memory"]


def test_blades_that_turn_out_too_small_are_not_started_again_and_again(sim):
    sim.pool()
    job = sim.submit(**asking(1, resources={"memory": "1Ti"}))
    assert len(sim.wait(3600).launched) == 1
    assert "no blade or size has 1024Gi of memory" in sim.why(job)[0]


def test_a_job_is_told_the_reason_of_its_own_size(sim):
    sim.pool(sizes=SIZES, maxPending=1)
    sim.submit(5)
    job = sim.submit(**asking(1, resources={"gpus": 1}))
    assert "enough blades are already starting" in sim.settle().why(job)[0]


def test_a_pool_grows_for_its_assigned_pools_and_not_for_work_that_it_only_borrows(sim):
    for name in "comp", "other":
        sim.apply("Pool", name)
    sim.pool("maya", assignedPools=["comp"], borrow="any")
    sim.submit(2, pool="comp")
    sim.submit(50, pool="other")
    assert sim.settle().count() == 2


def test_work_for_a_full_pool_does_not_use_up_a_limit_that_another_pool_could_run_under(sim):
    sim.apply("Limit", "nuke", max=4)
    sim.pool("a", max=1, borrow="none")
    sim.pool("b", borrow="none")
    for pool in "ab":
        sim.submit(pool=pool, **asking(100, limits=["nuke"]))
    assert (sim.settle().count(pool="a"), sim.count(pool="b")) == (1, 3)


def test_a_higher_tier_gets_the_blades_that_the_farm_has_left():
    sim = Simulation(elastic={"maxBlades": 3})
    sim.pool("a")
    sim.pool("b")
    sim.submit(pool="a")
    sim.submit(pool="b", tier="rush")
    assert sim.settle().count(pool="b") == 3


def test_a_cap_for_each_host_adds_blades_although_the_others_have_free_slots(sim):
    sim.pool(slots=4, max=3)
    sim.apply("Branch", "prj", path="/prj", maxRunningTasksPerHost=1)
    sim.submit(branch="/prj")
    assert len(sim.wait(60).running()) == 3


def test_a_mask_that_rules_out_the_hosts_costs_one_blade(sim):
    sim.pool()
    sim.apply("Branch", "prj", path="/prj", hostsMask="gpu.*")
    sim.submit(branch="/prj")
    assert (len(sim.wait(600).launched), sim.count()) == (1, 0)
    assert "host masks of branch /prj" in sim.plan().reason


def test_a_blade_that_is_reserved_or_silent_does_not_stand_in_for_one_that_is_needed(sim):
    sim.pool(min=2)
    reserved, silent = sim.wait(10).farm.blades.values()
    blades.configure(sim.farm, reserved, {"reserved_for": "wendy"})
    blades.disconnect(sim.farm, silent)
    sim.submit(2, owner="alice")
    assert len(sim.wait(45).running()) == 2


def test_failed_launches_back_off_are_recognised_and_are_tried_again_with_one_blade(sim):
    sim.pool()
    sim.broken[Bucket("default")] = "no such image"
    job, began = sim.submit(5), sim.time
    sim.wait(200)
    assert [tasker.requested - began for tasker in sim.launched] == [0] * 5 + [20, 50, 100, 190]
    assert [trouble.repeats for _, trouble in sim.planner.unreported] == [0, 1, 2, 3, 4]
    assert "its blades fail to start: no such image" in sim.why(job)[0]
    assert next(why.obstacles(sim.farm, job))[0] == ("LaunchesFail", "default")
    assert sim.pool_status()["conditions"][0]["reason"] == "ErrImagePull"
    sim.broken.clear()
    assert len(sim.wait(200).running()) == 5
    assert sim.pool_status()["conditions"][0]["status"] == "True"


def test_a_mended_pool_does_not_wait_out_its_pause(sim):
    sim.pool()
    sim.submit(5)
    sim.planner.launch_failed(Bucket("default"), "ErrImagePull", "no such image")
    assert sim.settle().count() == 0
    sim.pool(template={"spec": {"containers": [{"image": "right"}]}})
    assert sim.settle().count() == 5


def test_a_size_that_cannot_start_leaves_the_pool_to_the_others(sim):
    sim.pool(sizes=SIZES, max=4)
    sim.broken[Bucket("default", "gpu")] = "no such node"
    sim.submit(**asking(100, resources={"gpus": 1}), tier="rush")
    sim.submit(100)
    assert len(sim.wait(60).running()) >= 3


def test_a_launch_is_slow_after_thirty_seconds():
    sim = Simulation(start_seconds=100)
    sim.pool()
    sim.submit(1)
    assert not sim.wait(29).plan().slow
    assert sim.planner.next_change == sim.time + 1
    assert sim.wait(1).plan().slow == list(sim.taskers)
    assert sim.wait(70).planner.launch_seconds == {Bucket("default"): 100}


def test_a_task_killed_for_memory_runs_on_the_next_size_up_and_fails_on_the_last(sim):
    sim.pool(sizes=SIZES)
    job, sizes = sim.submit(1), []
    while sim.wait(10).running():
        [attempt] = sim.running()
        sizes.append(attempt.blade.facts.size)
        sim.finish(attempt, -9, "memory")
        assert "too much memory" in attempt.reason
    assert (sizes, sim.states(job)) == (["small", "large"], ["error"])


def test_a_task_killed_for_memory_on_a_borrowed_blade_does_not_wait_for_a_size_that_nobody_starts(sim):
    sim.pool("maya", sizes=SIZES, min=1)
    job = sim.submit(1)
    sim.finish(sim.wait(10).running()[0], -9, "memory")
    assert sim.states(job) == ["error"]


@pytest.mark.parametrize(
    ("service", "launched"), [("maya && @.mem > 1", 0), ("nuke && @.mem > 1", 5), ("maya || @.mem < 4", 5)]
)
def test_a_metric_does_not_hide_that_a_pool_lacks_a_key(sim, service, launched):
    sim.pool(provides=["nuke"], max=5)
    waiting = sim.submit(service=service)
    assert sim.planner.plan([])[Bucket("default")].launch == launched
    assert (sim.why(waiting) == [f"no blade or pool provides {service}"]) == (not launched)
