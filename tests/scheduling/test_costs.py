"""Work grows no faster than the farm, and what is large goes in slices. These count calls, and take no times."""

import sys
from contextlib import closing, contextmanager

import pytest

from harrow_engine.farm import turn
from harrow_engine.graph.nodes import Fragment, NodeOptions
from tests.scheduling import invariants
from tests.scheduling.events import Events
from tests.scheduling.test_against_reference import SEEDS
from tests.scheduling.test_crashes import StoredFarm
from tests.support.store import open_store
from tests.support.virtual import VirtualFarm, step


@contextmanager
def calls():
    counted = [0]

    def count(frame, event, _):
        counted[0] += event == "call"

    sys.setprofile(count)
    try:
        yield counted
    finally:
        sys.setprofile(None)


def after_steps(steps):
    """Slices that end after so many looks at the clock."""

    def begin():
        left = iter(range(steps))
        return lambda: next(left, None) is None

    return begin


def catch_up(virtual):
    started = virtual.dispatch()
    while turn.is_behind(virtual.farm):
        started += virtual.dispatch()
    return started


@pytest.mark.parametrize("retries", [0, 3], ids=["by hand", "automatically"])
def test_retrying_what_failed_on_every_host_costs_about_what_the_first_run_did(farm, retries):
    for _ in range(300):
        farm.blade(slots=4)
    with calls() as first:
        shot = farm.submit(steps=[step(frames="1-1200", retries=retries)], haltAfter=0)
        failing = farm.dispatch()
        for attempt in failing:
            farm.finish(attempt, 1)
    with calls() as second:
        farm.act(shot, "retry")
        again = farm.dispatch()
        for attempt in again:
            farm.finish(attempt)
    hosts = {attempt.tid: attempt.blade.host for attempt in failing}
    assert len(again) >= 1196 and not any(hosts[attempt.tid] is attempt.blade.host for attempt in again)
    assert second[0] < 2 * first[0]


def test_a_host_that_failed_many_tasks_passes_over_them_all_at_once(farm):
    farm.blade("bad", slots=2000)
    shot = farm.submit(2000, haltAfter=0)
    farm.run(lambda attempt: 1)
    farm.blade("good")
    farm.act(shot, "retry")
    with calls() as counted:
        assert [attempt.blade.name for attempt in farm.dispatch()] == ["good"]
    assert counted[0] < 500


def test_many_kinds_of_work_that_open_together_do_not_each_pay_for_the_others(farm):
    for number in range(200):
        farm.blade(f"blade{number}", provides=[f"key{number}"])
    farm.submit(steps=[step(f"step{number}", service=f"key{number}") for number in range(200)])
    with calls() as counted:
        assert len(farm.dispatch()) == 200
    assert counted[0] < 200 * 200


def test_repeated_needs_are_one_need_that_waits_for_all_that_they_name(farm):
    needs = [{"step": "a", "frames": {"before": 1}}] * 3000 + [{"step": "a", "frames": {"after": 1}}]
    shot = farm.submit(steps=[step("a", "1-5"), step("b", "1-5", needs=needs)])
    with calls() as counted:
        farm.act(shot, "skip", [1, 2, 3])
    assert (farm.states(shot)[5:], counted[0] < 1000) == (["ready"] * 2 + ["blocked"] * 3, True)


@pytest.mark.parametrize("frames", ["1-20000", "20000-1"])
def test_a_wide_window_costs_a_task_that_ends_little_more_than_a_narrow_one(frames):
    def cost(reach):
        farm, window = VirtualFarm(), {"before": reach, "after": reach}
        shot = farm.submit(steps=[step("a", frames), step("b", "1-20000", needs=[{"step": "a", "frames": window}])])
        farm.act(shot, "skip", range(1, 7000))
        with calls() as counted:
            for tid in range(7000, 7100):
                farm.act(shot, "skip", [tid])
        assert farm.states(shot)[20000:].count("ready") == 7099 - reach
        return counted[0]

    assert cost(5000) < 3 * cost(1)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_farm_that_works_in_the_smallest_slices_keeps_its_rules_and_ends_everything(seed):
    virtual = VirtualFarm()
    events, act = Events(virtual, seed, scripts=True), virtual.act
    virtual.farm.begin_slice = after_steps(seed % 3)
    virtual.act = lambda job, *arguments: job.acting or act(job, *arguments)  # one at a time, as the desk has it
    for number in range(300):
        events.happen()
        virtual.dispatch()
        assert all(blade.free.slots >= 0 for blade in virtual.farm.blades.values())
        if number % 20 == 0:
            catch_up(virtual)
            invariants.check_what_the_index_remembers(virtual.farm)
            invariants.check_every_wait_has_a_reason(virtual.farm)
    catch_up(virtual)
    virtual.farm.begin_slice = after_steps(10**9)
    events.wind_down()
    invariants.check_all_is_done_and_given_back(virtual.farm)


def test_a_large_action_takes_many_turns_in_which_other_jobs_run_and_its_own_starts_nothing(farm):
    farm.farm.begin_slice = after_steps(100)
    large = farm.submit(steps=[step("a"), step("b", "1-5000", needs=[{"step": "a"}])])
    farm.blade(slots=2)
    farm.act(large, "skip", [1], dependants=True)
    other, turns = farm.submit(1), 0
    while large.acting:
        with calls() as counted:
            for attempt in farm.dispatch():
                farm.finish(attempt)
        assert counted[0] < 5000 and (large.acting is None or large.ended is None)
        turns += 1
    assert (turns > 50, other.phase, large.phase, large.started) == (True, "Succeeded", "Succeeded", None)
    assert set(farm.states(large)) == {"skipped"}


@pytest.mark.parametrize("turns", range(0, 40, 3))
def test_a_crash_leaves_a_large_action_undone_or_finishes_it(tmp_path, turns):
    with closing(open_store(tmp_path)) as database:
        virtual = StoredFarm(database)
        shot = virtual.submit(steps=[step("sim"), step("render", "1-100", needs=[{"step": "sim"}])])
        virtual.blade(slots=9)
        virtual.run()
        virtual.farm.begin_slice = after_steps(10)
        virtual.act(shot, "retry", [1], dependants=True)
        for _ in range(turns):
            virtual.dispatch()
        virtual.commit()
        begun, virtual.farm = shot.tasks.attempts[1] > 1 or virtual.states(shot)[0] != "done", virtual.load()
        virtual.run()
        [shot] = virtual.farm.jobs.values()
        assert (shot.phase, set(shot.tasks.attempts[1:])) == ("Succeeded", {1 + begun})


def test_a_large_script_is_made_ready_in_slices(farm):
    farm.farm.begin_slice = after_steps(2)
    nodes = [("frame", 0, (), ((tid, ("render",), tid % 2),), None) for tid in range(1, 20_001)]
    shot = farm.submit(script=Fragment(nodes, [NodeOptions(), NodeOptions(slots=2)]))
    assert (shot.phase, 0 < farm.states(shot).count("ready") < 10_000) == ("Pending", True)
    catch_up(farm)
    assert set(farm.states(shot)) == {"ready"}
