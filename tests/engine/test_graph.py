import random

import pytest

from harrow.errors import Invalid
from harrow_engine.farm import blades, jobs
from tests.support.virtual import VirtualFarm, step


@pytest.fixture
def farm():
    return VirtualFarm()


def test_tasks_are_numbered_in_step_order_then_frame_order(farm):
    job = farm.submit(steps=[step("render", "1-4,99", chunk=3), step("movie", needs=[{"step": "render"}])])
    assert [job.tasks.title(tid) for tid in job.tasks.tids] == ["render 1-3", "render 4", "render 99", "movie"]
    assert farm.states(job) == ["ready", "ready", "ready", "blocked"]


def test_frames_reach_the_command_and_its_environment(farm):
    render = step("render", "7", command=["r", "f$(FRAME:4).exr"], env={"OUT": "$(FRAME:2)", "A": "step"})
    job = farm.submit(steps=[render], env={"A": "job", "B": "job"})
    argv, env = job.launch(1, job.next_command(1))
    assert argv == ["r", "f0007.exr"]
    assert env.items() >= {"A": "step", "B": "job", "OUT": "07", "FRAME": "7", "FRAME_END": "7"}.items()


@pytest.mark.parametrize("seed", range(60))
def test_a_task_is_ready_exactly_when_the_frames_that_it_needs_are_done(farm, seed):
    rng, steps = random.Random(seed), []
    for number in range(4):
        frames = ",".join(
            f"{rng.randint(1, 14)}-{rng.randint(1, 14)}x{rng.randint(1, 3)}" for _ in range(rng.randint(1, 2))
        )
        windows = [None, {}, {"before": rng.randint(0, 2), "after": rng.randint(0, 2)}]
        needs = [{"step": f"s{other}", "frames": rng.choice(windows)} for other in range(number) if rng.random() < 0.6]
        steps.append(step(f"s{number}", frames, chunk=rng.randint(1, 3), needs=needs))
    job = farm.submit(steps=steps)
    tasks = {tid: (job.tasks.step(tid).number, job.tasks.step(tid).frames(tid)) for tid in job.tasks.tids}

    def needs(tid, other):
        (number, frames), (upstream, held) = tasks[tid], tasks[other]
        return any(
            (window := need["frames"]) is None
            or any(
                -window.get("before", 0) <= theirs - ours <= window.get("after", 0)
                for ours in frames
                for theirs in held
            )
            for need in steps[number]["needs"]
            if need["step"] == f"s{upstream}"
        )

    farm.blade(slots=3)
    for _ in range(60):
        states = dict(enumerate(farm.states(job), 1))
        for tid in (tid for tid in tasks if states[tid] in ("blocked", "ready")):
            assert (states[tid] == "ready") == all(states[other] == "done" for other in tasks if needs(tid, other))
        farm.dispatch()
        if farm.running() and rng.random() < 0.8:
            farm.finish(rng.choice(farm.running()))
        else:
            farm.act(job, "retry", [tid for tid in tasks if states[tid] == "done" and rng.random() < 0.2])
    farm.run()
    assert job.phase == "Succeeded"


def test_higher_priority_runs_first_and_then_the_older_job(farm):
    old, urgent, new = farm.submit(1), farm.submit(1, priority=0.5), farm.submit(1)
    farm.blade()
    assert [attempt.job for attempt in farm.run()] == [urgent, old, new]


def test_a_job_fails_only_when_nothing_more_can_run_and_a_retry_or_a_skip_revives_it(farm):
    job = farm.submit(steps=[step("a", "1-3"), step("b", needs=[{"step": "a"}])])
    farm.blade()
    farm.finish(farm.dispatch()[0], code=1)
    assert job.phase == "Running"
    farm.run(lambda attempt: attempt.tid == 2)
    assert (job.phase, farm.states(job)) == ("Failed", ["error", "error", "done", "blocked"])
    assert farm.act(job, "retry", [1]) == 1
    assert job.phase == "Running"
    farm.run()
    assert farm.act(job, "skip") == 1
    farm.run()
    assert (job.phase, farm.states(job)) == ("Succeeded", ["done", "skipped", "done", "done"])


@pytest.mark.parametrize(
    ("action", "state"), [("kill", "error"), ("requeue", "ready"), ("skip", "skipped"), ("retry", "ready")]
)
def test_a_stopped_task_keeps_its_slot_until_its_blade_has_ended_it(farm, action, state):
    job = farm.submit(2)
    farm.blade()
    [attempt] = farm.dispatch()
    farm.act(job, action, [1])
    assert (farm.dispatch(), farm.states(job)[0]) == ([], "active")
    farm.finish(attempt, code=-15, cause="stopped")
    assert (attempt.outcome, farm.states(job)[0]) == ("stopped", state)


def test_a_kill_that_comes_too_late_keeps_the_finished_render(farm):
    job = farm.submit(1)
    farm.blade()
    [attempt] = farm.dispatch()
    farm.act(job, "kill")
    farm.finish(attempt)
    assert job.phase == "Succeeded"


def test_a_paused_job_starts_nothing_and_lets_its_tasks_finish(farm):
    job = farm.submit(2)
    farm.blade()
    farm.dispatch()
    farm.edit(job, paused=True)
    farm.run()
    assert (job.phase, farm.states(job)) == ("Paused", ["done", "ready"])


def test_the_graph_is_fixed_but_a_new_command_applies_to_later_attempts(farm):
    job = farm.submit(2)
    farm.blade()
    [first] = farm.dispatch()
    with pytest.raises(Invalid, match=r"spec.steps\[0\].frames: it is fixed"):
        farm.edit(job, steps=[step(frames="1-3")])
    farm.edit(job, steps=[step(frames="1,2", command=["mended"])])
    farm.finish(first)
    assert [first.command.argv, farm.dispatch()[0].command.argv] == [["true"], ["mended"]]


def test_a_recreated_job_inherits_nothing_from_its_namesake(farm):
    old = farm.submit(2, name="shot010")
    farm.blade()
    [attempt] = farm.dispatch()
    jobs.delete(farm.farm, old)
    new = farm.submit(2, name="shot010")
    assert farm.farm.changes.orders[attempt.blade][-1][:2] == ("stop", attempt.key)
    farm.finish(attempt, code=-15, cause="stopped")
    assert [(it.job, it.tid) for it in farm.run()] == [(new, 1), (new, 2)]
    assert (new.jid, list(farm.farm.jobs_by_uid)) == (2, [new.uid])


def test_the_largest_job_needs_no_row_and_no_object_for_each_task(farm):
    needs = [{"step": "a", "frames": {"before": 1}}]
    job = farm.submit(steps=[step("a", "1-2500000"), step("b", "1-2500000", needs=needs)])
    assert (job.counts[:2], farm.farm.changes.tasks, job.histories) == ([2_500_000, 2_500_000], {}, {})


def test_a_jobs_and_a_steps_service_may_each_be_as_long_as_a_field_allows(farm):
    hosts = " || ".join(f"render{number:03}" for number in range(400))
    job = farm.submit(service=hosts, steps=[step(service=hosts)])
    farm.blade("render399")
    farm.run()
    assert job.phase == "Succeeded"


def test_ejecting_a_blade_does_not_undo_a_kill(farm):
    job, blade = farm.submit(1), farm.blade()
    [attempt] = farm.dispatch()
    farm.act(job, "kill")
    blades.eject(farm.farm, blade, "wendy")
    farm.finish(attempt, code=-15, cause="stopped")
    assert farm.states(job) == ["error"]
