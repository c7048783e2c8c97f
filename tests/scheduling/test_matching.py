"""Service expressions, slots, packing and holds."""

import pytest

from harrow_engine.farm import blades
from tests.support.virtual import step


@pytest.mark.parametrize(
    ("service", "matching"),
    [
        ("", "abc"),
        ('"*"', "abc"),
        ("pixarRender", "c"),
        ("RENDER", "ab"),
        ("Render && !Denoise", "a"),
        ("Denoise || PixarRender, b", "b"),
        ("!(a || b)", "c"),
        ('"rack-1?"', "a"),
        ("'10.0.*'", "b"),
        ('Render,"High*",@.nCPUs>20,!"*loc*"', "a"),
        ("Render && (1024 * @.mem) > 65536", "b"),
        ("@.cpu < .75 && @.disk >= 1", "a"),
        ("@.sa > 1", "c"),
    ],
)
def test_a_service_expression_selects_blades(farm, service, matching):
    a = farm.blade("a", host="rack-12", provides=["Render", "HighMem"])
    b = farm.blade("b", host="local", provides=["Render", "HighMem", "Denoise"], address="10.0.0.7")
    farm.blade("c", slots=2)
    blades.measure(farm.farm, a, {"ncpus": 32, "mem": 64, "cpu": 0.5, "disk": 1})
    blades.measure(farm.farm, b, {"ncpus": 32, "mem": 65, "cpu": 0.75, "disk": 1})
    farm.submit(service=service)
    assert {attempt.blade.name for attempt in farm.dispatch()} == set(matching)


def test_a_task_needs_the_jobs_service_and_its_own(farm):
    for provides in "a", "b", "c", "ac":
        farm.blade(provides * 2, provides=list(provides))
    farm.submit(service="a || b", steps=[step(frames="1-9", service="c")])
    assert [attempt.blade.name for attempt in farm.dispatch()] == ["acac"]


def test_work_is_packed_so_that_other_blades_stay_idle(farm):
    three = [farm.blade(slots=4) for _ in range(3)]
    for _ in range(5):
        farm.submit(1)
        farm.dispatch()
    assert sorted(len(blade.attempts) for blade in three) == [0, 1, 4]


@pytest.mark.parametrize("asks", [{"slots": 3}, {"resources": {"memory": "6Gi"}}, {"resources": {"cpu": "3"}}])
def test_a_blade_takes_only_what_it_has_room_for(farm, asks):
    farm.blade(slots=8)
    farm.submit(steps=[step(frames="1-9", **asks)])
    assert len(farm.dispatch()) == 2


@pytest.fixture
def urgent(farm):
    """A two-slot task, behind two blades that are full of one-slot work."""
    farm.blade("a", slots=2)
    farm.blade("b", slots=2)
    farm.submit(name="small")
    farm.dispatch()
    return farm.submit(priority=9, steps=[step(slots=2)])


def end_one(farm, blade):
    farm.finish(next(iter(farm.farm.blade(blade).attempts.values())))
    return [attempt.job.name for attempt in farm.dispatch()]


def test_one_blade_is_held_for_a_large_task_so_that_small_ones_cannot_starve_it(farm, urgent):
    assert [end_one(farm, blade) for blade in "ab"] == [[], ["small"]]
    assert farm.why(urgent) == ["blade a will run it once 2 slots can be had there"]
    assert "room is being kept for larger tasks of job 2" in farm.why(farm.farm.find_job("small"))[0]
    assert end_one(farm, "a") == [urgent.name]


@pytest.mark.parametrize(
    "change",
    [
        lambda farm, job: farm.edit(job, paused=True),
        lambda farm, job: farm.edit(job, priority=-1),
        lambda farm, job: farm.act(job, "skip", [1]),
        lambda farm, job: farm.blade(slots=2),
    ],
    ids=["paused", "outranked", "skipped", "started elsewhere"],
)
def test_a_hold_ends_with_its_reason(farm, urgent, change):
    end_one(farm, "a")
    change(farm, urgent)
    assert [attempt.job.name for attempt in farm.dispatch() if attempt.blade.name == "a"] == ["small"]


def test_a_held_blade_that_takes_more_urgent_work_is_held_again(farm):
    blade = farm.blade(slots=4)
    farm.submit(1)
    farm.dispatch()
    large = farm.submit(priority=5, steps=[step(slots=4)])
    farm.dispatch()
    farm.submit(1, priority=9)
    assert len(farm.dispatch()) == 1
    assert farm.farm.dispatcher.holds[blade].job is large


def test_a_request_that_nothing_can_meet_is_reported_and_neither_altered_nor_held_for(farm):
    farm.blade(slots=24)
    huge = farm.submit(priority=9, steps=[step(slots=25)])
    farm.submit()
    assert (len(farm.dispatch()), farm.states(huge), huge.spec.steps[0].slots) == (24, ["ready"], 25)
    assert farm.why(huge) == ["no blade or size has 25 slots"]


def test_scaling_a_pool_files_no_job_anew_but_changing_what_it_provides_does(farm):
    farm.apply("Pool", "maya", blades={"max": 1})
    farm.blade("pod", pool="maya")
    job = farm.submit(pool="maya", service="arnold")
    assert not farm.dispatch()
    farm.apply("Pool", "maya", blades={"min": 2, "max": 50, "maxIdleSeconds": 5})
    assert not farm.farm.index.stale
    farm.apply("Pool", "maya", blades={"provides": ["arnold"]})
    assert [attempt.job for attempt in farm.dispatch()] == [job]
