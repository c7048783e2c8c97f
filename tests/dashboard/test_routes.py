"""The routes behind the dashboard."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import pytest

from harrow_api.native.farm import Pace
from tests.support import wait_until
from tests.support.processes import job


def test_the_board_filters_sorts_counts_and_pages(farm):
    for name, priority, branch in ("b-one", 2, "/show/a"), ("b-two", 9, "/show"), ("b-three", 5, "/showreel"):
        farm.submit(job("true", name=name, owner="boarder", priority=priority, branch=branch, paused=True))
    farm.wait(farm.submit(job("false", name="b-four", owner="boarder")))

    def board(**query):
        return farm.api.get("/board", params={"owner": "boarder", **query}).raise_for_status().json()

    def names(**query):
        return [row["name"] for row in board(**query)["items"]]

    page = board(phase="Paused", sort="priority", descending=True, limit=2)
    assert [row["name"] for row in page["items"]] == ["b-two", "b-three"]
    assert (page["next"], page["total"], page["phases"]) == (2, 3, {"Paused": 3, "Failed": 1})
    assert page["items"][0]["waiting"] == "the job is paused"
    assert names(branch="show/") == ["b-one", "b-two"]
    assert names(errors=True) == ["b-four"]
    assert names(search=" BOARDER  thr") == ["b-three"]


def test_a_bulk_action_goes_on_past_a_refusal_and_says_which(farm):
    mine, theirs = (farm.submit(job("true", owner=owner, paused=True)) for owner in ("bulky", "other"))
    user = farm.client(farm.new_token("bulky"))
    outcomes = user.post("/bulk", json={"jobs": [theirs, "absent", mine], "action": "resume"}).json()["items"]
    assert [it["error"].partition(";")[0] for it in outcomes] == [
        f"job {theirs} is other's",
        "there is no job absent",
        "",
    ]
    assert (farm.wait(mine)["phase"], farm.status(theirs)["phase"]) == ("Succeeded", "Paused")
    assert "spec" in user.post("/bulk", json={"jobs": [mine], "action": "edit"}).json()["detail"]


def test_a_bulk_action_spares_a_job_that_has_left_the_filter(farm):
    stays, leaves = (farm.submit(job("true", owner="leaver", paused=True)) for _ in range(2))
    farm.api.post(f"/jobs/{leaves}/resume")
    bulk = {"jobs": [stays, leaves], "action": "delete", "matching": {"phase": ["Paused"]}}
    assert "no longer matches" in farm.api.post("/bulk", json=bulk).json()["items"][1]["error"]
    assert [row["jid"] for row in farm.api.get("/board?owner=leaver").json()["items"]] == [leaves]


def test_a_job_that_several_people_bring_back_at_once_comes_back_once(farm):
    farm.api.delete(f"/jobs/{(jid := farm.submit(job('true', owner='twice', paused=True)))}")
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(farm.api.post, [f"/deleted-jobs/{jid}/undelete"] * 6))
    assert [row["jid"] for row in farm.api.get("/board?owner=twice").json()["items"]] == [jid]
    assert sorted(reply.status_code for reply in replies) == [200] + [404] * 5


def test_a_job_that_is_brought_back_is_listed_where_its_jid_puts_it(farm):
    jids = [farm.submit(job("true", owner="returner", paused=True)) for _ in range(2)]
    farm.api.delete(f"/jobs/{jids[0]}")
    farm.api.post(f"/deleted-jobs/{jids[0]}/undelete").raise_for_status()
    assert [row["jid"] for row in farm.api.get("/board?owner=returner").json()["items"]] == jids


def test_detached_tasks_count_for_nothing_in_the_order_by_progress(farm):
    expanding = "Job -subtasks {Task a -cmds {RemoteCmd {echo {Task b; Task c; Task d}} -expand 1}}"
    replaced = farm.api.post("/scripts", params={"spec": '{"owner": "sorter"}'}, content=expanding).json()["status"]
    farm.wait(replaced["jid"])
    farm.api.post(f"/jobs/{replaced['jid']}/pause")
    farm.api.post(f"/jobs/{replaced['jid']}/retry", json={"tids": [1]})
    begun = farm.submit(job("true", frames="1-2", owner="sorter", paused=True))
    farm.api.post(f"/jobs/{begun}/skip", json={"tids": [1]})
    rows = farm.api.get("/board?owner=sorter&sort=progress").json()["items"]
    assert [(row["tasks"]["done"], row["tasks"]["total"]) for row in rows] == [(0, 1), (1, 2)]


def test_the_queue_leaves_out_paused_jobs(farm):
    before = farm.api.get("/summary").json()["readyTasks"]
    farm.submit(job("true", frames="1-5000", paused=True))
    assert farm.api.get("/summary").json()["readyTasks"] <= before


@pytest.mark.parametrize(
    "spec", ["[]", "{", '{"priority": NaN}', "9" * 5000, '{"env":' * 900 + "1" + "}" * 900], ids=len
)
def test_unreadable_changes_to_a_script_are_refused(farm, spec):
    reply = farm.api.post("/scripts", params={"spec": spec}, content="Job -subtasks {Task a}")
    assert (reply.status_code, reply.json()["detail"][:4]) == (422, "spec")


def test_saved_filters_are_private_and_checked(farm):
    one, other = (farm.client(farm.new_token(name)) for name in ("one", "other"))
    one.put("/filters/夜勤", json={"tier": "rush"}).raise_for_status()
    assert one.get("/filters").json()["items"] == [{"name": "夜勤", "query": {"tier": "rush"}}]
    assert other.get("/filters").json()["items"] == []
    assert other.delete("/filters/夜勤").status_code == 404
    assert one.put("/filters/bad", json={"sort": "colour"}).status_code == 422
    assert one.put("/filters/big", json={"search": "x" * 10_000}).status_code == 413


def test_a_cell_shows_the_state_that_matters_most(farm):
    jid = farm.submit(job("true", frames="1001-1010", paused=True))
    farm.api.post(f"/jobs/{jid}/skip", json={"tids": [1, 2, 3]})
    farm.api.post(f"/jobs/{jid}/kill", json={"tids": [10]})

    def grid(**query):
        return farm.api.get(f"/jobs/{jid}/overview", params=query).json()["grid"]

    assert grid()[0]["cells"] == "5551111113"
    [section] = grid(cells=5, labels=True)
    assert (section["cells"], section["labels"]) == ("51113", ["1001", "1003", "1005", "1007", "1009"])
    assert grid(first=9, last=99)[0]["cells"] == "13"
    assert grid(first=11) == []


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_errors_and_costs_on_both_databases(kind, request):
    farm = request.getfixturevalue("farm")
    if kind == "postgresql":
        database = request.getfixturevalue("postgres").new_database()
        farm = request.getfixturevalue("start_farm")("--database", database)
        farm.blade(slots=4)
    script = """case $FRAME in
        1|2|3) echo "Error: no smoke.$FRAME.vdb"; echo bye; exit 1;;
        4) echo "out of licences"; exit 1;;
        77) sleep 0.5;;
    esac"""
    jid = farm.submit(job("sh", "-c", script, frames="1-300"))
    farm.wait(jid)
    causes = farm.api.get(f"/jobs/{jid}/errors").json()["causes"]
    assert [(it["reason"], it["line"], it["tids"], it["hosts"]) for it in causes] == [
        ("exit code 1", "Error: no smoke.1.vdb", [1, 2, 3], {"blade1": 3}),
        ("exit code 1", "out of licences", [4], {"blade1": 1}),
    ]
    points = {it["first"]: it for it in farm.api.get(f"/jobs/{jid}/costs").json()["items"]}
    assert list(points) == list(range(5, 300, 2))
    assert points[77]["mostSeconds"] >= 0.5 and points[77]["mostSeconds"] > points[77]["seconds"]
    assert farm.api.get(f"/jobs/{jid}/costs?step=absent").status_code == 404


def test_watchers_share_a_fixed_rate_of_refreshes():
    pace = Pace()
    waits = [pace.next_turn() for _ in range(200)]
    assert (waits[0], waits[-1]) == (Pace.LEAST_SECONDS, Pace.MOST_SECONDS)
    assert all(later - sooner > Pace.SECONDS_APART / 2 for sooner, later in pairwise(waits[:20]))


def test_a_busy_server_spreads_refreshes_wider(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0, process_time=lambda: 0)
    monkeypatch.setattr("harrow_api.native.farm.time", clock)
    pace = Pace()
    clock.monotonic, clock.process_time = (lambda: 2), (lambda: 1)
    assert [pace.next_turn() for _ in range(3)] == [1.5, 2.25, 3]


def test_use_launch_trouble_and_json_logs_tell_of_a_pool_that_cannot_start(start_farm):
    queue = {"submit": ["sh", "-c", "echo no such partition >&2; exit 1"], "status": ["true"], "cancel": ["true"]}
    settings = {"elastic": {"baseQueue": queue}, "pools": {"gpu": {"blades": {}}}, "server": {"logFormat": "json"}}
    farm = start_farm(settings=settings)
    farm.submit(job("true", frames="1-7", pool="gpu"))
    [trouble] = wait_until(lambda: farm.api.get("/launch-troubles").json()["items"])
    assert trouble["pool"] == "gpu" and "no such partition" in trouble["message"]
    assert "pool gpu" in farm.api.get("/summary").json()["troubles"][0]
    metrics = farm.api.get(f"{farm.url}/metrics").text
    assert 'harrow_launch_failures_total{pool="gpu"} 1.0' in metrics
    assert 'harrow_pool_launch_failing{pool="gpu"} 1.0' in metrics

    def past():
        return [it["readyTasks"] for it in farm.api.get("/usage?seconds=60&points=2000").json()["items"][:-1]]

    wait_until(lambda: 7 in past(), "a sample")
    farm.api.delete("/jobs/1")
    farm.kill_server()
    farm.start()
    assert set(past()) == {0, 7}
    lines = [json.loads(line) for line in farm.output("server").splitlines()]
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert any("no such partition" in line["message"] for line in lines)


def test_only_the_dashboards_own_files_are_served(farm):
    anyone = farm.client(None, root="")
    page = anyone.get("/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert anyone.get("/", headers={"If-None-Match": page.headers["etag"]}).status_code == 304
    assert anyone.get("/dashboard/..%2Ffiles.py").status_code == 404
