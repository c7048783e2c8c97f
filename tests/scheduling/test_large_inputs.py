"""Large jobs cost a bounded amount of work in one turn, and end up as they would have in one go."""

import gc
import pickle
import random

import msgpack
import pytest

from harrow.errors import Invalid
from harrow.placeholders import frame_variables, substitute
from harrow.resources import Job
from harrow_engine.farm import actions, attempts, jobs, turn
from harrow_engine.graph import nodes as packing
from harrow_engine.graph.nodes import Fragment, NodeOptions
from harrow_engine.graph.tasks import BLOCKED, DETACHED, DONE, ERROR, READY, TASKS_AT_ONCE
from harrow_engine.scheduler.index import LANES_AT_ONCE
from tests.support.virtual import VirtualFarm, step

MANY = 3 * TASKS_AT_ONCE


@pytest.fixture
def farm():
    return VirtualFarm()


def task(tid, *needs, parent=0, options=0):
    return f"task {tid}", parent, needs, ((tid, ("true",), options),), None


def group(*needs):
    return "group", 0, needs, (), None


def script(nodes):
    return Fragment(nodes, [NodeOptions()])


def shorten_slices(farm):
    farm.farm.begin_slice = lambda: lambda: True


def catch_up(farm):
    """Return what starts until the farm has nothing left to do."""
    started = farm.dispatch()
    while turn.is_behind(farm.farm):
        started += farm.dispatch()
    return started


def test_a_fragment_is_stored_as_plain_msgpack_and_indexed_alike_however_it_was_made():
    dice, count = random.Random(1), 2 * packing.MANY_NEEDS
    nodes = [task(tid, *dice.sample(range(tid + 1, count + 1), 3), options=tid % 3) for tid in range(1, count - 5)]
    nodes += [group(*range(1, packing.MANY_NEEDS + 2)), *[group()] * 5]
    options, closing = [{"slots": 2}, {"marks": ["m"]}, {"slots": 2, "marks": ["n"]}], ((count, ("rm",), 1),)
    stored = msgpack.packb((nodes, options, closing))
    made = Fragment(nodes, list(map(NodeOptions.parse, options)), closing)
    assert made.pack() == stored
    for fragment in made, Fragment.unpack(stored), pickle.loads(pickle.dumps(made)):
        assert [(*node[:2], tuple(node[2]), *node[3:]) for node in fragment.nodes] == nodes
        assert [each.as_written() for each in fragment.options] == options
        assert (fragment.closing, fragment.last_cid) == (closing, count)
        assert [each.slots for each in fragment.kinds] == [2, 1]
        assert [*fragment.first_kinds[:3], fragment.first_kinds[-1]] == [1, 0, 0, packing.NO_COMMAND]
        for tid in 0, 1, count // 2, count, count + 1:
            assert list(fragment.dependants[tid]) == [place for place, node in enumerate(nodes) if tid in node[2]]


def test_a_script_leaves_the_collector_nothing_to_walk_for_each_task(farm):
    options = [NodeOptions(marks=[str(tid)]) for tid in range(MANY)]
    packed = Fragment([task(tid, options=tid - 1) for tid in range(1, MANY + 1)], options).pack()
    gc.collect()
    before = len(gc.get_objects())
    job = farm.submit(script=Fragment.unpack(packed))
    gc.collect()
    assert job.counts[READY] == MANY
    assert len(gc.get_objects()) - before < MANY // 10


@pytest.mark.parametrize(
    "work",
    [
        {"steps": [step("a"), step("b", f"1-{MANY}", needs=[{"step": "a"}])]},
        {"script": script([task(1), *(task(tid, 1) for tid in range(2, MANY + 2))])},
        {"script": script([task(1), *map(group, range(1, 50)), *(task(tid, 50) for tid in range(51, MANY + 51))])},
    ],
)
def test_a_retry_blocks_its_dependants_in_slices_and_none_starts_meanwhile(farm, work):
    job = farm.submit(**work)
    farm.blade()
    farm.finish(*farm.dispatch())
    assert job.counts[READY] == MANY
    shorten_slices(farm)
    attempts.put(farm.farm, job, 1, BLOCKED, "retried")
    assert job.counts[READY] > MANY - TASKS_AT_ONCE
    assert [attempt.tid for attempt in catch_up(farm)] == [1]
    assert job.counts[BLOCKED] == len(job.tasks.tids) - 1


@pytest.mark.parametrize("many_dependants", [10, 10**6])
def test_scattered_dependants_are_released_and_what_lies_between_them_is_not(farm, monkeypatch, many_dependants):
    monkeypatch.setattr("harrow_engine.graph.tasks.MANY_DEPENDANTS", many_dependants)
    job = farm.submit(script=script([task(1), task(2), *(task(tid, 2 - tid % 2) for tid in range(3, 2 * MANY + 3))]))
    farm.act(job, "skip", [1])
    assert farm.states(job)[2:] == ["ready", "blocked"] * MANY
    farm.act(job, "skip", [2])
    farm.act(job, "retry", [1, 3])
    assert farm.states(job)[2:] == ["blocked", "ready"] * MANY
    assert [job.tasks.needs_met(tid) for tid in (3, 4)] == [False, True]


def expanded(farm):
    """Return a job whose first task has added many, of which the first has added one more."""
    job = farm.submit(script=script([task(1)]))
    farm.blade()
    for tid, added in (1, range(2, 102)), (2, [102]):
        [attempt] = farm.dispatch()
        attempts.expand(farm.farm, attempt, 0, tid, script([task(it, parent=tid) for it in added]))
        farm.finish(attempt)
    return job


@pytest.mark.parametrize("interrupted", [False, True])
def test_added_tasks_are_detached_in_slices(farm, interrupted):
    job = expanded(farm)
    shorten_slices(farm)
    attempts.put(farm.farm, job, 1, BLOCKED, "retried")
    assert job.counts[DETACHED] < 10
    if interrupted:  # only the memo outlives a restart
        job.chores.clear()
        attempts.go_on_detaching(farm.farm, job)
    assert [attempt.tid for attempt in catch_up(farm)] == [1]
    assert (job.counts[DETACHED], job.memo.detaching) == (101, [])


@pytest.mark.parametrize(
    "change", [lambda farm, job: farm.edit(job, priority=5), lambda farm, _: farm.apply("Tier", "new")]
)
def test_a_job_with_many_requirements_is_filed_again_in_slices(farm, change):
    count = 2 * LANES_AT_ONCE
    job = farm.submit(steps=[step(str(number), service=f"k{number}") for number in range(count)])
    shorten_slices(farm)
    change(farm, job)
    farm.dispatch()
    assert len(job.lanes) < 10
    farm.blade(provides=[f"k{count - 1}"])
    assert [attempt.tid for attempt in catch_up(farm)] == [count]
    assert (len(job.lanes), job.ended) == (count - 1, None)


def test_neighbouring_nodes_with_different_requirements_are_filed_in_slices(farm):
    shorten_slices(farm)
    options = [NodeOptions(service=f"k{number}") for number in range(50)]
    job = farm.submit(script=Fragment([task(tid, options=tid - 1) for tid in range(1, 51)], options))
    assert len(job.lanes) < 10
    catch_up(farm)
    assert len(job.lanes) == 50


@pytest.mark.parametrize(("phase", "state"), [("Succeeded", DONE), ("Failed", ERROR)])
def test_a_job_of_which_only_the_phase_is_known_can_be_retried(farm, phase, state):
    resource = Job.parse(
        {"metadata": {"name": "a", "uid": "a"}, "spec": {"spooled": {"graph": "g"}}, "status": {"phase": phase}}
    )
    job = jobs.admit(farm.farm, resource, jobs.lay_out(resource.spec, script([task(1), task(2, 1)])), store_lost=True)
    assert (job.phase, job.counts[state], sum(job.counts)) == (phase, 2, 2)
    actions.act(farm.farm, job, "retry", "wendy", [2])
    assert farm.states(job)[1] == ("ready" if state == DONE else "blocked")


def test_outputs_are_filled_in_as_a_command_is(farm):
    outputs = ["{a}/$(FRAME:4).$(FRAME)}", "$(FRAME_START:3)-$(FRAMES:2){0}", "{$(FRAME:0)}", "plain"]
    job = farm.submit(steps=[step(frames="-3-3x3", chunk=3, outputs=outputs)])
    each = [frame_variables(range(-3, 4, 3), True) | {"FRAME": str(frame)} for frame in (-3, 0, 3)]
    expected = list(dict.fromkeys(substitute(path, values) for values in each for path in outputs))
    assert job.outputs(1, job.next_command(1)) == expected


@pytest.mark.parametrize("output", ["$(FRAME).$(FRAMES)", "$(FRAME:99)" * 5])
def test_outputs_count_towards_a_launch_as_they_will_be_filled_in(farm, output):
    with pytest.raises(Invalid, match="over 4 MiB"):
        farm.submit(steps=[step(frames="1-10000", chunk=10_000, outputs=[output])])


def test_a_log_quotes_only_the_start_of_a_very_long_command(farm):
    job = farm.submit(steps=[step(frames="1-10002", chunk=10_000, command=["render", "$(FRAMES:6)"])])
    quoted = [job.quoted_argv(tid, job.next_command(tid)) for tid in (1, 2)]
    assert quoted == [["render $(FRAMES:6) ..."], ["render", "010001,010002"]]


def test_a_job_may_have_only_so_many_wildcard_patterns(farm):
    farm.submit(steps=[step(str(number), service=f"'rack{number % 256}*'") for number in range(300)])
    for patterns in [f"rack{number}*" for number in range(257)], [f"{letter * 6000}*" for letter in "abc"]:
        with pytest.raises(Invalid, match="256 different wildcard patterns, of 16,384 characters"):
            farm.submit(steps=[step(str(number), service=f"'{it}'") for number, it in enumerate(patterns)])
