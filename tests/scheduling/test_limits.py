"""Counted things, and waiting for a time or for other jobs."""

from collections import Counter

import pytest

from harrow_engine import status
from tests.support.virtual import step


@pytest.mark.parametrize(
    ("limit", "running"),
    [
        ({}, [12, 0, 0]),
        ({"max": 0}, [0, 0, 0]),
        ({"max": 5}, [5, 0, 0]),
        ({"maxPerOwner": 3}, [3, 0, 3]),
        ({"maxPerJob": 3, "max": 8}, [3, 3, 2]),
        ({"maxPerHost": 2}, [6, 0, 0]),
        ({"maxPerJob": 1, "counting": "perHost"}, [4, 4, 4]),
        ({"maxPerOwner": 1, "counting": "perHost"}, [4, 0, 4]),
    ],
)
def test_each_cap_holds(farm, limit, running):
    farm.apply("Limit", "nuke", **limit)
    jobs = [farm.submit(owner=owner, limits=["nuke"]) for owner in ("ann", "ann", "bob")]
    for _ in range(3):
        farm.blade(slots=4)
    farm.dispatch()
    assert [len(job.attempts) for job in jobs] == running


def test_a_limit_per_host_counts_nodes_and_not_pods(farm):
    farm.apply("Limit", "nuke", max=2, counting="perHost")
    for pod in range(6):
        farm.blade(slots=2, host=f"node{pod % 3}")
    farm.submit(limits=["nuke"])
    assert list(Counter(attempt.blade.host.name for attempt in farm.dispatch()).values()) == [4, 4]


def test_a_task_takes_all_its_limits_or_none_and_is_passed_over(farm):
    farm.apply("Limit", "free", max=1)
    farm.apply("Limit", "full", max=0)
    farm.submit(limits=["free"], priority=9, steps=[step(limits=["full"])])
    other = farm.submit(limits=["free"])
    farm.blade(slots=2)
    assert [attempt.job for attempt in farm.dispatch()] == [other]


def test_a_lowered_limit_stops_nothing_and_a_raised_one_takes_effect_at_once(farm):
    farm.apply("Limit", "nuke", maxPerJob=3)
    farm.submit(limits=["nuke"])
    farm.blade(slots=9)
    running = farm.dispatch()
    farm.apply("Limit", "nuke", maxPerJob=1)
    farm.finish(running[0])
    assert (farm.dispatch(), len(farm.running())) == ([], 2)
    farm.apply("Limit", "nuke", maxPerJob=5)
    assert len(farm.dispatch()) == 3


def test_a_returned_licence_goes_to_the_best_job_whichever_blade_it_needs(farm):
    farm.apply("Limit", "nuke", max=1)
    farm.blade("a")
    farm.blade("b")
    farm.submit(limits=["nuke"], service="a")
    [holder] = farm.dispatch()
    better = farm.submit(limits=["nuke"], service="b", priority=1)
    farm.dispatch()
    farm.finish(holder)
    assert [attempt.job for attempt in farm.dispatch()] == [better]


def test_branches_that_need_different_blades_share_scarce_licences(farm):
    farm.apply("Limit", "nuke", max=6)
    for name in "ab":
        farm.blade(name, slots=9)
    jobs = [farm.submit(limits=["nuke"], service=name, branch=name) for name in "ab"]
    farm.dispatch()
    assert [len(job.attempts) for job in jobs] == [3, 3]


def test_use_outside_the_farm_counts_until_it_lapses_unless_renewed(farm):
    def report():
        farm.apply("Limit", "nuke", max=5, outside={"count": 3, "until": status.timestamp(farm.time + 60)})

    report()
    farm.submit(limits=["nuke"])
    farm.blade(slots=9)
    assert len(farm.advance(50)) == 2
    assert status.policy_statuses(farm.farm, "Limit", {}) == {"nuke": {"inUse": 2, "inUseOutside": 3}}
    report()
    assert [len(farm.advance(seconds)) for seconds in (59, 1)] == [0, 3]


def test_a_job_runs_no_more_than_its_max_active(farm):
    job = farm.submit(maxActive=2)
    farm.blade(slots=9)
    assert len(farm.dispatch()) == 2
    farm.edit(job, maxActive=3)
    assert len(farm.dispatch()) == 1


def test_a_job_starts_at_its_time(farm):
    farm.submit(after=status.timestamp(farm.time + 100))
    farm.blade()
    assert [len(farm.advance(seconds)) for seconds in (99, 1)] == [0, 1]


def test_a_job_waits_for_all_that_it_names_even_one_that_is_yet_to_come(farm):
    farm.submit(1, "first")
    farm.submit(1, "last", afterJobs=["1", "second"], priority=9)
    farm.blade()
    assert [attempt.job.name for attempt in farm.run()] == ["first"]
    farm.submit(1, "second")
    assert [attempt.job.name for attempt in farm.run()] == ["second", "last"]
