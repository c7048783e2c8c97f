"""A job that has left memory is found, listed, searched and changed as if it had not."""

import asyncio
import itertools
import random

import pytest

from harrow import resources
from harrow_engine import listing, retention, status
from harrow_engine.farm import blades
from harrow_engine.farm.failures import Result
from harrow_engine.state.summary import Condition
from harrow_engine.store import reading
from tests.engine.test_store import finish_all, join
from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import ARCHIVING_AT_ONCE, job
from tests.support.store import ADMIN, running_desk
from tests.tractor.control.script_client import Script

SORTS = "jid name title owner phase priority tier pool branch progress errors"
FILTERS = [
    {},
    {"owner": "Zoë"},
    {"tier": "rush", "errors": True},
    {"branch": "/a"},
    {"branch": "/a_"},
    {"search": "ÉP 1%"},
    {"search": "shot 2"},
    {"phase": ["Failed", "Paused"]},
    {"phase": "Paused"},
]
SEARCHES = [
    *(("job", it) for it in ("", "owner=alice", "error", "done", "active", "ready", "blocked", "not error")),
    *(("job", it) for it in ("priority > 1 or tier=rush", "stoptime > -1h", "stoptime < -1h", "jid in [2 5 99]")),
    *(
        ("job", it)
        for it in ("title like Shot", "title like '^É'", "title like shot", "spooltime > -1h and numerror=1")
    ),
    *(("task", it) for it in ("error", "blocked", "ready", "done and owner=alice", "activetime > -1h", "jid=3")),
    *(("invocation", it) for it in ("stoptime > -1h", "starttime < -1h", "rcode=1", "stoptime")),
]


def make_history(farm):
    rng = random.Random(1)
    with ScriptedBlade(farm, "node1") as blade:
        for number in range(1, 25):
            spec = {
                "owner": rng.choice(["alice", "Zoë", "bob"]),
                "tier": rng.choice(["default", "rush"]),
                "branch": rng.choice(["/", "/a", "/a/x", "/a_", "/a-b", "/ab"]),
                "title": rng.choice(["", "Shot", "Épisode 1%", "épisode 10", "zebra"]),
                "priority": rng.randrange(3),
                "paused": number % 6 == 0,
            }
            steps = [{"name": "a", "command": ["a"]}, {"name": "b", "command": ["b"], "needs": [{"step": "a"}]}]
            jid = farm.submit(job(name=f"shot{number}", steps=steps, afterJobs=["shot1"] * (number == 5), **spec))
            for code in [] if spec["paused"] else rng.choice([[0, 0], [0, 1], [1]]) if number > 1 else [0, 0]:
                blade.say(result(blade.hear("run")["key"], code))
            if not spec["paused"]:
                farm.wait(jid)


def everything_shown(farm):
    shown, script = {}, Script(farm)
    for filters, sort, descending in itertools.product(FILTERS, SORTS.split(), (False, True)):
        query, pages = filters | {"sort": sort, "descending": descending, "limit": 5}, [{"next": 0}]
        while pages[-1]["next"] is not None:
            pages.append(farm.api.get("/board", params=query | {"after": pages[-1]["next"]}).raise_for_status().json())
        shown[str(query)] = pages
    for table, search in SEARCHES:
        shown[table, search] = script.select(table, search, "jid afterjids" if table == "job" else "jid tid")
    for sort in "-jid", "-spooltime", "stoptime", "-starttime":
        shown[sort] = script.select("job", "stoptime and not error", "jid", sort, 3)
    shown["users"], shown["status"] = script.ok("monitor", "users"), script.ok("ctrl", "status")["jobs"]
    metrics = farm.api.get(f"{farm.url}/metrics").text.splitlines()
    shown["metrics"] = [line for line in metrics if line.startswith("harrow_jobs{")]
    for path in "/jobs", "/branches", "/jobs/shot2", "/jobs/3/tasks", "/jobs/shot4/why", "/jobs/7/events", "/board":
        shown[path] = farm.api.get(path).raise_for_status().json()
    return shown


def test_every_list_and_search_gives_the_same_from_the_archive_as_from_memory(start_farm, database_url):
    farm = start_farm("--database", database_url, "--trust", "127.0.0.1/32")
    make_history(farm)
    before = everything_shown(farm)
    assert not farm.sql("SELECT jid FROM archive") and sum(map(bool, before.values())) > len(before) - 8
    farm.kill_server()
    farm.start(ARCHIVING_AT_ONCE).wait_until_archived()
    farm.kill_server()
    after = everything_shown(farm.start())
    assert len(farm.sql("SELECT jid FROM archive")) == 20
    for query in before:
        assert after[query] == before[query], query


def test_an_archived_job_keeps_its_name_and_can_be_waited_for_edited_retried_and_deleted(start_farm, database_url):
    farm = start_farm("--database", database_url, prelude=ARCHIVING_AT_ONCE)
    farm.blade()
    failed = farm.wait(farm.submit(job("test", "-e", "mended", name="sim")))["jid"]
    farm.wait(farm.submit(job("true", name="layout")))
    farm.wait_until_archived()
    assert farm.api.post("/jobs", json=job("true", name="layout")).json()["metadata"]["name"].startswith("layout-")
    follower = farm.submit(job("true", name="comp", afterJobs=["sim", "layout"]))
    farm.kill_server()
    [obstacle] = farm.start(ARCHIVING_AT_ONCE).api.get(f"/jobs/{follower}/why").json()["obstacles"]
    assert obstacle["message"] == "it waits for job sim, which is Failed"
    farm.api.patch("/jobs/layout", json={"spec": {"title": "Renamed"}}).raise_for_status()
    (farm.folder / "mended").touch()
    assert farm.api.post(f"/jobs/{failed}/retry").json()["tasks"] == 1
    assert farm.wait(follower)["phase"] == "Succeeded"
    farm.wait_until_archived()
    assert [it["jid"] for it in farm.api.get("/board?search=renamed").json()["items"]] == [2]
    farm.api.delete("/jobs/layout").raise_for_status()
    assert farm.api.get("/jobs/layout").status_code == 404
    assert farm.api.get("/board").json()["phases"] == {"Succeeded": 3}


async def archived(desk, count, **spec):
    blade = join(desk, slots=count)
    await asyncio.gather(
        *(desk.submit(resources.Job.parse(job("true", name=None, **spec)), ADMIN) for _ in range(count))
    )
    await finish_all(desk, blade, Result(0))
    blades.remove(desk.farm, blade, Result(None))
    await desk.engine.commit()
    while await desk.jobs.archive_idle(desk.farm.steady()):
        pass


@pytest.fixture
def rows_read(monkeypatch):
    read, job_from = [], reading.job_from
    monkeypatch.setattr(reading, "job_from", lambda row: read.append(row.jid) or job_from(row))
    return read


def test_a_start_a_policy_edit_and_a_page_read_no_more_of_the_archive_than_they_show(tmp_path, database_url, rows_read):
    async def scenario():
        async with running_desk(tmp_path, database_url) as desk:
            await archived(desk, 300)
        async with running_desk(tmp_path, database_url) as desk:
            await desk.apply(resources.parse_resource({"kind": "Limit", "metadata": {"name": "nuke"}}), ADMIN)
            assert (rows_read, desk.farm.index.jobs, listing.count_all(desk.farm)) == ([], {}, {"Succeeded": 300})
            page = await listing.page(desk.engine, [Condition("owner", "is", ["admin"])], "jid", True, 100, 3)
            assert ([it.jid for it in page.jobs], sorted(rows_read)) == ([200, 199, 198], [198, 199, 200])

    asyncio.run(scenario())


def test_what_ended_in_the_last_hour_is_found_without_reading_older_jobs(start_farm, database_url):
    counting = """
        from harrow_engine.store import reading
        def counted(row, usual=reading.job_from):
            print("read job", row.jid, flush=True)
            return usual(row)
        reading.job_from = counted
    """
    farm = start_farm("--database", database_url, "--trust", "127.0.0.1/32", prelude=ARCHIVING_AT_ONCE)
    farm.blade()
    for _ in range(3):
        farm.wait(farm.submit(job("true")))
    farm.wait_until_archived()
    farm.kill_server()
    for table in "job", "archive", "attempt":
        farm.sql(f"UPDATE {table} SET started = started - 7200, ended = ended - 7200 WHERE jid != 2")
    assert Script(farm.start(counting)).values("invocation", "stoptime > -1h", "jid") == [2]
    assert [line for line in farm.output("server").splitlines() if line.startswith("read job")] == ["read job 2"]


def test_retention_deletes_and_purges_many_jobs_with_each_commit(tmp_path, database_url):
    async def scenario():
        async with running_desk(tmp_path, database_url, storage={"keepDeletedDays": 0}) as desk:
            await archived(desk, 600, ttlSecondsAfterFinished=0)
            await archived(desk, 5, ttlSecondsAfterFinished=3600)
            transactions, leading = [], desk.engine.database._lease._leading
            desk.engine.database._lease._leading = lambda: transactions.append(1) or leading()
            await retention.clean(desk)
            assert len(transactions) < 60
            with desk.engine.database.reader() as connection:
                left = [connection.exec_driver_sql(f"SELECT count(*) FROM {it}").scalar() for it in ("job", "attempt")]
            assert (left, listing.count_all(desk.farm)) == ([5, 5], {"Succeeded": 5})

    asyncio.run(scenario())


def test_several_callers_can_delete_one_archived_job_at_once_and_it_stays_deleted(tmp_path):
    async def scenario():
        async with running_desk(tmp_path, "") as desk:
            await archived(desk, 40)

            async def delete(jid):
                if found := await desk.jobs.find(jid):
                    await desk.intake.remove("Job", found.name, found.uid)

            await asyncio.gather(*(delete(jid) for jid in range(1, 41) for _ in range(3)))
            assert [await desk.jobs.find(jid) for jid in range(1, 41)] == [None] * 40
            assert not listing.count_all(desk.farm)

    asyncio.run(scenario())


def test_restoring_a_job_that_succeeded_releases_those_that_wait_for_it(tmp_path):
    async def scenario():
        async with running_desk(tmp_path, "") as desk:
            first = await desk.submit(resources.Job.parse(job("true", name="a")), ADMIN)
            await desk.act(first, "skip", ADMIN, [1])
            await desk.delete(first.resource, ADMIN)
            applied = job("true", afterJobs=["a"]) | {"metadata": {"name": "b", "uid": "b"}}
            follower = await desk.intake.accept(resources.Job.parse(applied))
            assert status.job_status(desk.farm, follower)["conditions"][0]["reason"] == "WaitingForJob"
            await desk.restore(first.jid, ADMIN)
            assert status.job_status(desk.farm, follower)["conditions"][0]["reason"] == "WaitingForBlade"

    asyncio.run(scenario())


def test_a_list_shows_an_archived_job_in_the_nearest_branch_that_is_left(start_farm):
    farm = start_farm(prelude=ARCHIVING_AT_ONCE)
    farm.blade()
    farm.wait(farm.submit(job("true", branch="/show")))
    farm.wait_until_archived()
    [branch] = (it for it in farm.api.get("/branches").json()["items"] if it["spec"]["path"] == "/show")
    farm.kill_server()
    farm.start().api.delete(f"/branches/{branch['metadata']['name']}").raise_for_status()
    assert [it["branch"] for it in farm.api.get("/board").json()["items"]] == ["/"]
