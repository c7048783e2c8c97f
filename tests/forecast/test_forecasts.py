"""Forecasts of a virtual farm, through the real store."""

import gc
import weakref
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import insert

from harrow_engine.elastic.planner import Planner, Tasker
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.farm.changes import Changes
from harrow_engine.forecast import outlook as outlooks
from harrow_engine.forecast.durations import Curve
from harrow_engine.forecast.live import Live
from harrow_engine.forecast.outlook import look_ahead
from harrow_engine.graph.nodes import Fragment, NodeOptions
from harrow_engine.store.saving import batch_of
from harrow_engine.store.tables import ScriptRow
from tests.support import wait_until
from tests.support.processes import job as manifest
from tests.support.store import open_store
from tests.support.virtual import VirtualFarm, step


class ForecastFarm(VirtualFarm):
    def forecast(self, *changes, **live):
        """By job name, with times counted from now."""
        self.dispatch()
        self.database.commit(batch_of(self.farm, self.farm.changes))
        self.farm.changes = Changes()
        with self.database.reader() as connection:
            found = look_ahead(connection, self.farm.settings, self.time, Live(**live), list(changes))
        for outlook in found:
            for field in "start", "earliest", "finish", "latest", "unchanged":
                if (time := getattr(outlook, field)) is not None:
                    setattr(outlook, field, round(time - self.time, 3))
        return {outlook.name: outlook for outlook in found}

    def timed(self, name, tasks, seconds, limits=(), **spec):
        return self.submit(
            name=name, steps=[step(frames=f"1-{tasks}", expectedSeconds=seconds, limits=list(limits))], **spec
        )

    def pod(self, name, pool="default", **facts):
        """A blade of an elastic pool. Returns its tasker."""
        self.blade(name, pool=pool, **facts)
        return Tasker(name, Bucket(pool), self.time)

    def in_seconds(self, seconds):
        return datetime.fromtimestamp(self.time + seconds, UTC).isoformat()


def pool(**blades):
    return {"kind": "Pool", "metadata": {"name": "default"}, "spec": {"blades": blades}}


@pytest.fixture
def farm(tmp_path):
    farm = ForecastFarm()
    with closing(open_store(tmp_path)) as farm.database:
        yield farm


def test_it_follows_tiers_and_limits_and_gives_a_range(farm):
    farm.apply("Limit", "nuke", max=1)
    farm.blade(slots=3)
    farm.timed("slow", 4, 100, tier="batch")
    farm.timed("licensed", 3, 100, limits=["nuke"])
    farm.timed("rush", 2, 50, tier="rush")
    found = farm.forecast()
    assert {name: (it.start, it.finish) for name, it in found.items()} == {
        "rush": (0, 50),
        "licensed": (0, 300),
        "slow": (50, 250),
    }
    assert (found["licensed"].earliest, found["licensed"].latest) == (200, 450)


def test_finished_frames_replace_the_stated_time(farm):
    farm.blade()
    farm.timed("shot", 5, 1000)
    [attempt] = farm.dispatch()
    farm.advance(10)
    farm.finish(attempt)
    farm.dispatch()
    farm.advance(4)
    assert farm.forecast()["shot"].finish == 36


def test_neighbouring_frames_count_most():
    curve = Curve([(1, 10), (2, 10), (3, 10), (50, 100), (100, 20)])
    assert curve.at(4) < 15 < 45 < curve.at(26) < 65 < 85 < curve.at(51)
    assert curve.at(101) == pytest.approx(20, abs=5)


def test_it_says_when_it_has_no_basis_or_no_end(farm):
    farm.blade()
    farm.submit(3, name="unknown")
    farm.timed("paused", 3, 10, paused=True)
    farm.submit(name="half", steps=[step("a", expectedSeconds=5), step("movie", needs=[{"step": "a"}])])
    found = farm.forecast()
    assert (found["unknown"].finish, found["paused"].finish) == (None, None)
    assert found["unknown"].note == "no basis yet: step render has no finished task and no expectedSeconds"
    assert found["paused"].note == "it does not end as things stand: the job is paused"
    assert found["half"].finish and found["half"].note.startswith("partly a guess: step movie")


def test_a_what_if_shows_who_gains_and_who_loses_and_changes_nothing(farm):
    farm.blade()
    farm.timed("first", 3, 10)
    second = farm.timed("second", 2, 10)
    raised = second.resource.manifest()
    raised["spec"]["priority"] = 1
    found = farm.forecast(raised, manifest(name="new", steps=[step(expectedSeconds=5)], tier="batch"))
    assert [(it.jid, it.unchanged, it.finish) for it in found.values()] == [(1, 30, 50), (2, 50, 30), (None, None, 55)]
    assert farm.forecast()["first"].finish == 30


def test_the_planner_starts_blades_in_it_so_a_larger_pool_ends_sooner(farm):
    farm.apply("Pool", "default", blades={"max": 2})
    farm.timed("shot", 8, 100)
    shot = farm.forecast(pool(max=8), launch_seconds={Bucket("default"): 30})["shot"]
    assert (shot.start, shot.unchanged, shot.finish) == (30, 430, 130)


def test_a_pool_grows_past_its_max_pending_without_waiting_for_a_long_task_to_end(farm):
    farm.apply("Pool", "default", blades={"max": 100, "maxPending": 20})
    farm.timed("shot", 100, 3600)
    assert farm.forecast()["shot"].finish == 3600 + 5 * 5


def test_a_what_if_that_changes_the_blades_replaces_those_that_run(farm):
    farm.apply("Pool", "default", blades={"max": 1})
    taskers = [farm.pod("one")]
    farm.timed("shot", 9, 100)
    shot = farm.forecast(pool(max=1, slots=8), taskers=taskers)["shot"]
    assert (shot.unchanged, shot.finish) == (900, 100 + 5 + 100)
    assert farm.forecast(pool(max=1, maxIdleSeconds=5), taskers=taskers)["shot"].finish == 900


def test_a_what_if_that_restates_the_time_leaves_the_old_one_to_compare_with(farm):
    farm.blade()
    quicker = farm.timed("shot", 3, 100).resource.manifest()
    quicker["spec"]["steps"][0]["expectedSeconds"] = 10
    shot = farm.forecast(quicker)["shot"]
    assert (shot.unchanged, shot.finish) == (300, 100 + 2 * 10)


def test_a_pool_that_cannot_grow_keeps_the_size_that_it_has(farm):
    farm.apply("Pool", "default", blades={"max": 10, "maxLifeSeconds": 150})
    taskers, failing = [farm.pod("one"), farm.pod("two")], {Bucket("default"): "exceeded quota"}
    farm.timed("shot", 20, 100)
    assert farm.forecast(taskers=taskers, failing=failing)["shot"].finish == 1000 + 4 * 5


def test_a_pool_that_cannot_start_is_named_and_a_new_template_is_taken_to_mend_it(farm):
    farm.apply("Pool", "default", blades={})
    farm.timed("shot", 1, 100)
    failing = {Bucket("default"): "no such image"}
    shot = farm.forecast(failing=failing)["shot"]
    assert shot.note == "it does not end as things stand: the blades of pool default fail to start: no such image"
    mended = pool(template={"spec": {"containers": [{"image": "other"}]}})
    assert farm.forecast(mended, failing=failing)["shot"].finish == 105


def test_blades_that_replace_others_land_on_the_hosts_that_a_mask_allows(farm):
    farm.apply("Pool", "default", blades={"max": 1, "maxLifeSeconds": 150})
    farm.apply("Branch", "masked", path="/masked", hostsMask="node1")
    taskers = [farm.pod("one", host="node1")]
    farm.timed("shot", 4, 100, branch="/masked")
    assert farm.forecast(taskers=taskers)["shot"].finish == 405


def test_blades_that_come_and_go_with_nothing_to_do_are_not_followed_for_a_year(farm):
    farm.apply("Pool", "default", blades={"min": 2, "maxLifeSeconds": 1})
    farm.timed("paused", 1, 100, paused=True)
    farm.timed("tomorrow", 1, 100, after=farm.in_seconds(86400))
    found = farm.forecast()
    assert found["paused"].note == "it does not end as things stand: the job is paused"
    assert found["tomorrow"].finish == pytest.approx(86500, abs=5)


def test_the_task_of_a_blade_that_is_cut_off_runs_again_when_that_is_lost(farm):
    farm.blade("silent")
    farm.timed("shot", 1, 100)
    farm.dispatch()
    farm.blade("other")
    assert farm.forecast()["shot"].finish == 100
    assert farm.forecast(cut_off={"silent"})["shot"].finish == 300 + 100


def test_a_missed_deadline_names_the_limit_that_binds(farm):
    farm.apply("Limit", "nuke", max=1)
    farm.blade(slots=8)
    farm.timed("licensed", 4, 100, limits=["nuke"], deadline=farm.in_seconds(200))
    farm.timed("long", 1, 500, deadline=farm.in_seconds(200))
    farm.timed("in-time", 1, 100, deadline=farm.in_seconds(200))
    assert [it.binding for it in farm.forecast().values()] == ["limit nuke is full", "its own tasks take that long", ""]


def test_a_script_is_timed_by_program(farm):
    nodes = [(f"frame {tid}", 0, (), ((tid, ("prman",), 0),), None) for tid in (1, 2, 3)]
    farm.blade()
    script = Fragment(nodes, [NodeOptions()])
    with farm.database.transaction() as connection:
        connection.execute(insert(ScriptRow), {"name": "graph", "created": farm.time, "fragment": script.pack()})
    farm.submit(name="spooled", script=script)
    assert farm.forecast()["spooled"].note == "no basis yet: program prman has no finished task"
    farm.advance(10)
    farm.finish(*farm.running())
    assert farm.forecast()["spooled"].finish == 20


def test_each_run_gets_the_rows_as_they_were_read_and_the_last_farm_is_gone(farm, monkeypatch):
    script = Fragment([(f"frame {tid}", 0, (), ((tid, ("prman",), 0),), {}) for tid in (1, 2, 3)], [NodeOptions()])
    with farm.database.transaction() as connection:
        connection.execute(insert(ScriptRow), {"name": "graph", "created": farm.time, "fragment": script.pack()})
    farm.blade()
    farm.submit(name="spooled", script=script)
    raised = farm.timed("shot", 3, 10).resource.manifest()
    raised["spec"]["priority"] = 1
    farm.finish(*farm.dispatch())
    rows, copies, load = [], [], outlooks.load_farm

    def watched(copy, stored):
        assert not any(earlier() for earlier in copies)
        rows.append(repr(stored))
        copies.append(weakref.ref(copy))
        load(copy, stored)

    monkeypatch.setattr(outlooks, "load_farm", watched)
    gc.disable()  # as in the forecast's own process
    try:
        farm.forecast(raised)
    finally:
        gc.enable()
    assert rows == [rows[0]] * 4


def test_many_short_tasks_are_not_planned_for_one_by_one(farm, monkeypatch):
    plans, plan = [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *arguments: plans.append(1) or plan(*arguments))
    farm.apply("Pool", "default", blades={"max": 1})
    farm.timed("shot", 2000, 0.01)
    assert farm.forecast()["shot"].finish == pytest.approx(5 + 20, abs=0.01)
    assert len(plans) < 300


def test_a_forecast_that_runs_out_of_time_says_so(farm, monkeypatch):
    monkeypatch.setattr(outlooks, "BUDGET_SECONDS", 0)
    farm.blade()
    farm.timed("shot", 3, 10)
    shot = farm.forecast()["shot"]
    assert (shot.finish, shot.note) == (None, "the forecast ran out of time, 0:00:00 ahead, before the job ended")


def test_a_real_server_forecasts_and_keeps_a_steady_time_in_the_status(start_farm, database_url):
    farm = start_farm("--database", database_url, settings={"scheduling": {"forecastSeconds": 0.2}})
    farm.blade(slots=1)
    steps = [step(frames="1-3", command=["sleep", "600"], expectedSeconds=1000)]
    jid = farm.submit(manifest(steps=steps, deadline="2020-01-01T00:00:00Z"))
    [forecast] = farm.api.get("/forecast").json()["jobs"]
    assert (forecast["jid"], forecast["remainingSeconds"]) == (jid, pytest.approx(3000, abs=100))
    status = wait_until(lambda: "expectedEndTime" in (status := farm.status(jid)) and status)
    assert [it["type"] for it in status["conditions"]] == ["Waiting", "Late"]
    farm.api.patch(f"/jobs/{jid}", json={"spec": {"steps": [steps[0] | {"expectedSeconds": 1010}]}}).raise_for_status()
    assert farm.api.get("/forecast").json()["jobs"][0]["finish"] == pytest.approx(forecast["finish"] + 30, abs=1)
    assert farm.status(jid)["expectedEndTime"] == status["expectedEndTime"]
    refused = farm.api.post("/forecast", json={"changes": [manifest("true", frames="1-4")]})
    assert (refused.status_code, "is fixed once" in refused.text) == (422, True)
