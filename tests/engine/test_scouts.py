"""Scout frames, and jobs that stop themselves."""

import pytest

from harrow_engine import status
from tests.support.virtual import VirtualFarm, step


@pytest.fixture
def farm():
    farm = VirtualFarm()
    farm.blade(slots=5)
    return farm


def tids(attempts):
    return [attempt.tid for attempt in attempts]


def test_the_first_middle_and_last_frames_run_before_the_rest(farm):
    job = farm.submit(steps=[step(frames="1-9", scouts="untilDone")])
    assert tids(farm.dispatch()) == [1, 5, 9]
    assert tids(farm.run()) == [1, 5, 9, 2, 3, 4, 6, 7, 8]
    assert job.phase == "Succeeded"


def test_a_failed_scout_holds_the_rest_until_it_is_mended(farm):
    job = farm.submit(steps=[step(frames="1-9", scouts="untilDone")])
    assert tids(farm.run(lambda attempt: attempt.tid == 5)) == [1, 5, 9]
    assert job.phase == "Failed"
    farm.act(job, "retry")
    assert tids(farm.run()) == [5, 2, 3, 4, 6, 7, 8]


def test_each_scouted_step_waits_for_its_own_approval(farm):
    render = step("render", "1-5", scouts="untilApproved")
    job = farm.submit(steps=[render, step("comp", "1-5", scouts="untilApproved", needs=[{"step": "render"}])])
    assert tids(farm.run()) == [1, 3, 5]
    assert (job.phase, farm.why(job)) == ("Running", ["step render waits for its scout frames to be approved"])
    assert farm.act(job, "approve") == 2
    assert tids(farm.run()) == [2, 4, 6, 8, 10]
    farm.act(job, "approve")
    assert (tids(farm.run()), job.phase) == ([7, 9], "Succeeded")


def test_outputs_name_every_frame_of_a_chunk(farm):
    job = farm.submit(steps=[step(frames="1-3", chunk=2, outputs=["f$(FRAME:2).exr", "from$(FRAME_START).log"])])
    assert sorted(job.outputs(1, job.next_command(1))) == ["f01.exr", "f02.exr", "from1.log"]


def test_a_job_that_keeps_failing_alike_stops_itself_and_a_retry_revives_it(farm):
    job = farm.submit(1000)
    assert len(farm.run(lambda attempt: 3)) == 25
    [condition] = status.job_status(farm.farm, job)["conditions"]
    assert (job.phase, condition["reason"]) == ("Failed", "KeptFailing")
    assert "25 tasks in a row failed the same way: exit code 3" in condition["message"]
    farm.act(job, "retry")
    assert (len(farm.run()), job.phase) == (1000, "Succeeded")


@pytest.mark.parametrize(
    ("spec", "code"),
    [({}, lambda it: it.tid % 20), ({}, lambda it: it.tid % 10 != 0), ({"haltAfter": 0}, lambda it: 1)],
    ids=["different ways", "some succeed", "turned off"],
)
def test_other_failures_stop_no_job(farm, spec, code):
    farm.submit(100, **spec)
    assert len(farm.run(code)) == 100
