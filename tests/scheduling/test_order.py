"""Tiers, modes and pools."""

from typing import get_args

import pytest

from harrow.resources.tier import SchedulingMode
from harrow_engine import status
from harrow_engine.farm import blades, hosts, resources
from harrow_engine.farm.failures import Result
from tests.support.virtual import VirtualFarm, step


def names(attempts):
    return [attempt.job.name for attempt in attempts]


def test_tiers_rank_above_pools_and_priorities_and_a_site_can_add_its_own(farm):
    farm.apply("Tier", "site", priority=75)
    farm.apply("Pool", "maya")
    farm.submit(1, "batch", tier="batch", pool="maya", priority=999)
    for tier in "default", "site", "rush", "admin":
        farm.submit(1, tier, tier=tier)
    farm.blade(pools=["maya"])
    assert names(farm.run()) == ["admin", "rush", "site", "default", "batch"]


def test_a_paused_tier_starts_nothing_and_the_others_go_on(farm):
    farm.apply("Tier", "rush", paused=True)
    farm.submit(1, "rush", tier="rush")
    farm.submit(1, "batch", tier="batch")
    farm.blade()
    assert (names(farm.run()), farm.farm.policy.tiers["rush"].priority) == (["batch"], 99)
    resources.remove(farm.farm, "Tier", "rush")
    assert names(farm.run()) == ["rush"]


def test_jobs_that_move_to_another_tier_keep_their_priorities(farm):
    farm.submit(1, "stays", priority=9)
    for job in farm.submit(1, "low", priority=1), farm.submit(1, "high", priority=2):
        farm.edit(job, tier="rush")
    farm.blade()
    assert names(farm.run()) == ["high", "low", "stays"]


ORDERS = {
    "P+FIFO": "aaaaaaaa",
    "P+RR": "abcabcab",
    "P+ATCL": "abcabbca",
    "P+ATCL+RR": "abcabcba",
    "Weighted": "abcdabcb",
}


@pytest.mark.parametrize("per_tier", [False, True])
@pytest.mark.parametrize("mode", get_args(SchedulingMode))
def test_each_mode_gives_an_order_that_no_other_does(mode, per_tier):
    farm = VirtualFarm(scheduling={"mode": "P+RR" if per_tier else mode})
    if per_tier:
        farm.apply("Tier", "default", schedulingMode=mode)
    for name in "abc":
        farm.submit(name=name)
    farm.submit(name="d", priority=-1)
    farm.blade(slots=5)
    started = farm.dispatch()
    farm.finish(started[1])  # where the jobs take turns, b now runs as few as c, but was served later
    farm.blade(slots=2)
    started += farm.dispatch()
    assert "".join(names(started)) == ORDERS[mode]
    assert len(set(ORDERS.values())) == len(ORDERS)


def test_the_farm_runs_no_more_commands_than_its_cap():
    farm = VirtualFarm(scheduling={"maxConcurrentDispatch": 3})
    farm.submit()
    farm.blade(slots=8)
    running = farm.dispatch()
    assert len(running) == 3
    farm.finish(running[0])
    assert len(farm.dispatch()) == 1


def test_a_blade_serves_its_pools_in_order_then_others_but_none_that_is_excluded_or_exclusive(farm):
    for priority, pool in enumerate(["maya", "3dsmax", "dfusion", "other", "quicktime", "earthsim"]):
        farm.apply("Pool", pool)
        farm.submit(1, pool, pool=pool, priority=priority, poolExclusive=pool == "earthsim")
    farm.blade(pools=["maya", "3dsmax", "dfusion"], excluded_pools=["quicktime"])
    assert names(farm.run()) == ["maya", "3dsmax", "dfusion", "other"]


def test_exclusive_jobs_run_only_where_their_software_is(farm):
    for pool in "3dsmax", "dfusion":
        farm.apply("Pool", pool)
        farm.blade(pool, pools=[pool])
    farm.submit(3, pool="3dsmax", poolExclusive=True)
    farm.submit(1, pool="dfusion", poolExclusive=True)
    assert sorted((it.job.spec.pool, it.blade.name) for it in farm.run()) == [("3dsmax",) * 2] * 3 + [("dfusion",) * 2]


def test_unassigned_pools_are_one_rank(farm):
    for priority, pool in enumerate("ab"):
        farm.apply("Pool", pool)
        farm.submit(1, pool, pool=pool, priority=priority)
    farm.blade(pools=["default"])
    assert names(farm.run()) == ["b", "a"]


def test_a_pools_own_blade_is_asked_before_one_that_would_borrow(farm):
    farm.apply("Pool", "maya")
    farm.blade("other")
    farm.blade("own", pools=["maya"])
    farm.dispatch()
    farm.submit(1, pool="maya")
    assert farm.dispatch()[0].blade.name == "own"


@pytest.mark.parametrize(
    ("borrow", "served"), [("sameImage", ["queue", "twin"]), ("any", ["queue", "twin", "nuke"]), ("none", [])]
)
def test_a_pod_borrows_only_work_that_its_image_can_run(farm, borrow, served):
    for pool, image in ("maya", "maya"), ("twin", "maya"), ("nuke", "nuke"):
        farm.apply("Pool", pool, blades={"borrow": borrow, "template": {"spec": {"containers": [{"image": image}]}}})
    farm.apply("Pool", "queue")
    for pool in "queue", "twin", "nuke":
        farm.submit(1, pool, pool=pool)
    farm.blade(pool="maya")
    assert names(farm.run()) == served


@pytest.mark.parametrize(("ours", "theirs"), [(False, True), (True, False)])
def test_pools_that_differ_in_running_as_the_owner_do_not_borrow_from_each_other(farm, ours, theirs):
    farm.apply("Pool", "ours", blades={"runAsOwner": ours})
    farm.apply("Pool", "theirs", blades={"runAsOwner": theirs})
    farm.submit(1, pool="theirs")
    farm.blade(pool="ours")
    assert not farm.run()


def test_a_blade_whose_pool_is_gone_borrows_nothing(farm):
    farm.submit(1)
    farm.blade(pool="deleted")
    assert not farm.run()


def test_a_wrangler_can_change_and_clear_a_blades_pools(farm):
    farm.apply("Pool", "maya")
    blade = farm.blade(excluded_pools=["default"])
    farm.submit(1, "maya", pool="maya", poolExclusive=True)
    farm.submit(1, "default")
    assert not farm.run()
    blades.configure(farm.farm, blade, {"pools": ["maya"]})
    assert names(farm.run()) == ["maya"]
    blades.configure(farm.farm, blade, {"pools": [], "excluded_pools": []})
    assert names(farm.run()) == ["default"]


def test_a_closed_blade_finishes_its_task_and_stays_closed_when_it_comes_back(farm):
    blade, job = farm.blade("desk"), farm.submit(2)
    farm.dispatch()
    blades.configure(farm.farm, blade, {"closed": True})
    farm.run()
    blades.remove(farm.farm, blade, Result(None))
    blade = farm.blade("desk")
    assert (farm.dispatch(), farm.states(job)) == ([], ["done", "ready"])
    blades.configure(farm.farm, blade, {"closed": None})
    assert farm.dispatch()


def test_a_closed_host_stays_closed_when_its_pod_is_replaced(farm):
    pod = farm.blade("pod1", host="node", pool="default")
    hosts.set_closed(farm.farm, "node", True)
    blades.remove(farm.farm, pod, Result(None, "evicted"))
    farm.blade("pod2", host="node", pool="default")
    farm.submit()
    assert not farm.dispatch()
    hosts.set_closed(farm.farm, "node", False)
    assert farm.dispatch()


@pytest.mark.parametrize("kind", ["Tier", "Pool"])
def test_removing_a_tier_or_a_pool_loses_no_job(farm, kind):
    farm.apply(kind, "site")
    job = farm.submit(2, **{kind.lower(): "site"})
    farm.blade()
    farm.dispatch()
    resources.remove(farm.farm, kind, "site")
    farm.run()
    assert farm.states(job) == ["done", "ready"]
    assert status.job_status(farm.farm, job)["conditions"][0]["reason"] == f"Unknown{kind}"
    farm.edit(job, **{kind.lower(): "default"})
    farm.run()
    assert job.phase == "Succeeded"


def test_a_job_starts_its_first_task_that_suits_the_blade(farm):
    farm.submit(steps=[step("a", service="gpu"), step("b", "1-2"), step("c", service="linux")])
    farm.blade(provides=["linux"])
    assert [attempt.tid for attempt in farm.run()] == [2, 3, 4]
