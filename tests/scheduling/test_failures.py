"""Retries, benching, and what a failure or a redo means for other tasks."""

import pytest

from harrow_engine.farm import attempts, blades
from harrow_engine.farm.failures import Result
from harrow_engine.graph.nodes import Fragment, NodeOptions
from tests.support.virtual import VirtualFarm, step


@pytest.mark.parametrize(
    ("settings", "fields", "code", "cause", "runs"),
    [
        ({}, {}, 1, "", 1),
        ({}, {"retryCodes": [5, 17]}, 17, "", 2),
        ({}, {"retryCodes": [5, 17]}, 1, "", 1),
        ({"retries": 2}, {}, 1, "", 3),
        ({"retries": 2}, {"retries": 0}, 1, "", 1),
        ({"retries": 2, "retryCodeRetries": 0}, {"retryCodes": [5]}, 5, "", 1),
        ({}, {"retryCodes": [5], "retryCodeRetries": 3}, 5, "", 4),
        *(({"retries": 2}, {}, signal, "", 1) for signal in (-2, -9, -15)),
        ({"retries": 2}, {}, -11, "", 3),
        ({}, {"retryCodes": [-9]}, -9, "", 2),
        ({}, {"retries": 2, "fatalCodes": [3]}, 3, "", 1),
        ({"fatalCodes": [3]}, {"retries": 2}, 3, "", 1),
        ({}, {"retries": 2, "maxRunSeconds": 600}, -15, "timeout", 3),
        ({}, {"retries": 2, "maxSilenceSeconds": 600}, -9, "silence", 3),
        ({}, {"maxSilenceSeconds": 600}, 0, "silence", 1),
        ({}, {"retries": 1, "minRunSeconds": 2}, 0, "", 2),
    ],
)
def test_a_task_that_always_fails_runs_so_often_and_stays_in_error(settings, fields, code, cause, runs):
    farm = VirtualFarm(failures=settings)
    job = farm.submit(steps=[step(**fields)])
    farm.blade()
    for _ in range(runs):
        [attempt] = farm.dispatch()
        farm.finish(attempt, code, cause)
    assert (farm.advance(3600), farm.states(job), job.phase) == ([], ["error"], "Failed")


def test_a_task_that_finds_no_licence_waits_and_spends_no_retry(farm):
    job = farm.submit(steps=[step(noLicenceCodes=[75])])
    farm.blade()
    [attempt] = farm.dispatch()
    for _ in range(5):
        farm.finish(attempt, 75)
        assert (farm.advance(59), job.phase) == ([], "Running")
        [attempt] = farm.advance(1)


def test_a_job_fails_when_the_redone_need_of_a_task_that_waits_for_a_licence_does(farm):
    job = farm.submit(steps=[step("a"), step("b", needs=[{"step": "a"}], noLicenceCodes=[75])])
    farm.blade()
    farm.run(lambda attempt: 75 * (attempt.tid == 2))
    farm.act(job, "retry", [1])
    farm.run(lambda attempt: 1)
    farm.advance(61)
    assert job.phase == "Failed"


def test_a_failed_task_that_had_added_others_can_be_retried(farm):
    def fragment(cid):
        return Fragment([("task", 0, (), ((cid, ("true",), 0),), None)], [NodeOptions()])

    job = farm.submit(script=fragment(1))
    farm.blade()
    [attempt] = farm.dispatch()
    attempts.expand(farm.farm, attempt, 0, 1, fragment(2))
    farm.finish(attempt, 1)
    farm.act(job, "retry")
    assert ([attempt.tid for attempt in farm.run()], job.phase) == ([1], "Succeeded")


@pytest.mark.parametrize(("cause", "state"), [("evicted", "ready"), ("lost", "error")])
def test_losing_a_blade_spends_no_retry_but_a_task_that_keeps_taking_blades_down_fails(farm, cause, state):
    job = farm.submit(1)
    for _ in range(3):
        pod = farm.blade(pool="default")
        assert farm.dispatch()
        blades.remove(farm.farm, pod, Result(None, cause))
    assert farm.states(job) == [state]


def test_a_retry_waits_a_while_for_another_host_and_then_takes_any(farm):
    for pod, host in ("pod1", "bad"), ("pod2", "bad"), ("pod3", "good"):
        farm.blade(pod, host=host)
    farm.submit(1, service="good")
    farm.dispatch()
    job = farm.submit(steps=[step(retries=1)])
    farm.finish(*farm.dispatch(), code=1)
    assert not farm.advance(599)
    assert farm.why(job) == [
        "no blade is free for it, of 1 that could run it; 2 other blades are on a host where it has failed"
    ]
    assert [attempt.blade.host.name for attempt in farm.advance(1)] == ["bad"]


def five_nodes(farm):
    return [farm.blade(f"pod{number}", host=f"node{number}", pool="default") for number in range(5)]


def test_a_host_whose_failures_succeed_elsewhere_is_benched_for_a_while_even_if_its_pod_is_replaced(farm):
    bad, job = five_nodes(farm)[0], farm.submit(steps=[step(frames="1-60", retries=1)])
    ran = farm.run(lambda attempt: int(attempt.blade is bad))
    assert (job.phase, sum(attempt.blade is bad for attempt in ran)) in [("Succeeded", 3), ("Succeeded", 4)]
    blades.remove(farm.farm, bad, Result(None, "evicted"))
    farm.blade("replacement", host="node0", pool="default")
    farm.submit()
    assert len(farm.advance(599)) == 4
    assert [attempt.blade.name for attempt in farm.advance(1)] == ["replacement"]


def test_a_job_that_fails_everywhere_benches_nobody(farm):
    five_nodes(farm)
    job = farm.submit(steps=[step(frames="1-20", retries=3)])
    assert (len(farm.run(lambda attempt: 1)), job.phase) == (80, "Failed")
    farm.submit()
    assert len(farm.dispatch()) == 5


def test_an_outage_that_fails_every_task_once_benches_nobody(farm):
    for _ in range(20):
        farm.blade(slots=8)
    for _ in range(4):
        farm.submit(steps=[step(frames="1-40", retries=1)])
    for attempt in farm.dispatch():
        farm.finish(attempt, 1)
        farm.advance(0.1)
    farm.advance(3600)  # long frames
    assert len(farm.run()) == 160
    farm.submit(160)
    assert len(farm.dispatch()) == 160


def test_a_bad_host_is_benched_although_every_host_failed_an_hour_ago(farm):
    bad = five_nodes(farm)[0]
    farm.submit(5)
    farm.run(lambda attempt: 1)
    farm.advance(3600)
    farm.submit(steps=[step(frames="1-60", retries=1)])
    farm.run(lambda attempt: int(attempt.blade is bad))
    assert [name for name, host in farm.farm.hosts.items() if host.benched_until] == [bad.host.name]


def test_chunks_come_from_the_frame_list_and_wait_for_exactly_their_frames(farm):
    needs = [{"step": "render", "frames": {}}]
    job = farm.submit(steps=[step("render", "1-4,99", chunk=3), step("denoise", "1-4,99", chunk=2, needs=needs)])
    assert [list(job.tasks.step(tid).frames(tid)) for tid in (1, 2, 3)] == [[1, 2, 3], [4], [99]]
    farm.blade(slots=3)
    first, second, _ = farm.dispatch()
    farm.finish(first)
    assert farm.states(job)[3:] == ["ready", "blocked", "blocked"]
    farm.finish(second)
    assert farm.states(job)[3:] == ["ready", "ready", "blocked"]


def test_a_failure_blocks_tasks_and_jobs_alike_is_named_and_a_skip_releases_them(farm):
    first = farm.submit(name="sim", steps=[step("cache"), step("mesh", needs=[{"step": "cache"}])])
    second = farm.submit(1, afterJobs=["sim"])
    farm.blade()
    assert len(farm.run(lambda attempt: 1)) == 1
    assert farm.why(first) == ["task 1 failed (first: cache); 1 task cannot start"]
    assert farm.why(second) == ["it waits for job sim, which is Failed"]
    farm.act(first, "skip")
    assert [(attempt.job, attempt.tid) for attempt in farm.run()] == [(first, 2), (second, 1)]


def test_a_redo_takes_with_it_exactly_what_depends_on_it(farm):
    comp = step("comp", "11-13", needs=[{"step": "render", "frames": {}}])
    job = farm.submit(steps=[step("render", "11-13"), comp, step("movie", needs=[{"step": "comp"}])])
    farm.blade(slots=9)
    farm.run()
    farm.act(job, "retry", [2], dependants=True)
    assert [job.tasks.title(attempt.tid) for attempt in farm.run()] == ["render 12", "comp 12", "movie"]


def test_a_chain_of_tasks_without_commands_resolves_without_a_blade(farm):
    nodes = [("group", tid - 1, (tid + 1,) * (tid < 50), (), None) for tid in range(1, 51)]
    assert farm.submit(script=Fragment(nodes, [])).phase == "Succeeded"


def test_shared_upstream_work_runs_once_and_both_wait_for_it(farm):
    nodes = [("task", 0, needs, ((tid, ("true",), 0),), None) for tid, needs in enumerate([(3,), (3,), ()], 1)]
    farm.submit(script=Fragment(nodes, [NodeOptions()]))
    farm.blade(slots=3)
    [cache] = farm.dispatch()
    farm.finish(cache)
    assert [attempt.tid for attempt in (cache, *farm.run())] == [3, 1, 2]


def test_mending_a_scene_and_retrying_benches_nobody(farm):
    both = [farm.blade(slots=4), farm.blade(slots=8)]
    job = farm.submit(4)
    farm.run(lambda attempt: 1)
    farm.act(job, "retry")
    assert {attempt.blade for attempt in farm.run()} == {both[1]}
    assert not any(blade.host.benched_until for blade in both)


def test_why_names_a_blade_that_went_silent_under_a_task(farm):
    blade, job = farm.blade("r1"), farm.submit(1)
    farm.dispatch()
    blades.disconnect(farm.farm, blade)
    assert farm.why(job) == ["there is no connection to blade r1, with task 1"]
