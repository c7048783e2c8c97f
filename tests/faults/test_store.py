"""What is in the store, or cannot be put there, holds up only its own job or resource."""

import json
import secrets

import pytest

from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import ARCHIVING_AT_ONCE, WAIT_FOR_GO, job

pytestmark = pytest.mark.faulty


@pytest.fixture
def farm(start_farm, database_url):
    return start_farm("--database", database_url)


def amend(farm, table, column, which, change):
    """Changes a record of JSON in the store."""
    [(text,)] = farm.sql(f"SELECT {column} FROM {table} WHERE {which}")
    change(record := json.loads(text))
    farm.sql(f"UPDATE {table} SET {column} = ? WHERE {which}", json.dumps(record))


def set_aside(shown):
    return next((it["message"] for it in shown["status"].get("conditions", []) if it["type"] == "SetAside"), "")


def put_pool(farm, name, **blades):
    farm.api.put(f"/pools/{name}", json={"metadata": {"name": name}, "spec": {"blades": blades}}).raise_for_status()


def test_a_stored_pool_with_a_missing_dash_is_set_aside_and_can_be_mended(farm):
    for name in "sound", "slip":
        put_pool(farm, name, max=0, template={"spec": {"containers": [{"image": "maya:1"}]}})
    with ScriptedBlade(farm, "node0", bucket=["sound", ""], slots=1):
        farm.api.patch("/blades/node0", json={"closed": True}).raise_for_status()
    stranded = farm.submit(job("stranded", pool="slip"))
    farm.kill_server()
    slip = "kind = 'Pool' AND name = 'slip'"
    amend(
        farm, "document", "body", slip, lambda it: it["spec"]["blades"]["template"]["spec"].update(containers={"a": 1})
    )
    for _ in range(2):
        farm.start()
        farm.until(lambda: "pool slip is set aside" in str(farm.status(stranded)["conditions"]), "the job to say why")
        assert "template.spec.containers" in set_aside(farm.api.get("/pools/slip").json())
        assert any(it.startswith("Pool slip is set aside") for it in farm.api.get("/summary").json()["troubles"])
        with ScriptedBlade(farm, "node1") as blade:
            other = farm.submit(job("other"))
            blade.say(result(blade.hear("run")["key"]))
            assert farm.wait(other)["phase"] == "Succeeded"
        farm.kill_server()
    with ScriptedBlade(farm.start(), "node1") as blade:
        put_pool(farm, "slip", max=0)
        assert list(blade.hear("run")["argv"]) == ["stranded"]
        assert not set_aside(farm.api.get("/pools/slip").json())


def test_a_stored_resource_that_clashes_with_the_settings_stops_only_its_own_jobs(farm):
    put_pool(farm, "comp", max=2)
    farm.kill_server()
    farm.settings_file.write_text("pools: {comp: {blades: {min: 5}}}")
    assert "5 is above max, 2" in set_aside(farm.start().api.get("/pools/comp").json())
    farm.settings_file.write_text("{}")
    farm.until(lambda: not set_aside(farm.api.get("/pools/comp").json()), "the settings to be read again")


DAMAGE = {
    "a manifest that is not JSON": ("UPDATE job SET manifest = '{' WHERE jid = 1", "JSONDecodeError"),
    "a wrong type": ("""UPDATE job SET memo = '{"awaited": 7}' WHERE jid = 1""", "awaited"),
    "a newer version": ("UPDATE job SET version = 2 WHERE jid = 1", "newer Harrow"),
    "a task that the job does not have": ("UPDATE task SET tid = 99 WHERE jid = 1", "IndexError"),
}


@pytest.mark.parametrize("ended", [False, True], ids=["unfinished", "archived"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_job_that_cannot_be_loaded_says_why_and_can_be_deleted(farm, damage, ended):
    statement, cause = DAMAGE[damage]
    farm.kill_server()
    farm.start(ARCHIVING_AT_ONCE).submit(job("true", frames="1" if ended else "1-2"))
    farm.api.post("/jobs/1/skip", json={"tids": [1]}).raise_for_status()
    farm.wait_until_archived()
    farm.kill_server()
    farm.sql(statement)
    farm.start().blade()
    assert farm.wait(farm.submit(job("true", name="other")))["phase"] == "Succeeded"
    [obstacle] = farm.api.get("/jobs/1/why").json()["obstacles"]
    assert (obstacle["reason"], cause in obstacle["message"]) == ("SetAside", True)
    assert [cause in set_aside(it) for it in farm.api.get("/jobs").json()["items"]] == [True, False]
    assert cause in farm.api.get("/jobs/1/overview").json()["job"]["waiting"]
    assert cause in farm.api.post("/jobs/1/retry").json()["detail"]
    farm.api.delete("/jobs/1").raise_for_status()
    farm.kill_server()
    assert [it["name"] for it in farm.start().api.get("/board").json()["items"]] == ["other"]
    assert [it["jid"] for it in farm.api.get("/deleted-jobs").json()["items"]] == [1]


def test_the_renders_of_a_job_that_cannot_be_loaded_go_on_and_count_once_it_is_mended(farm):
    farm.blade()
    manifest = job("sh", "-c", f"echo start; {WAIT_FOR_GO}; echo $FRAME | tee -a ran", frames="1-3", name="shot")
    farm.api.put("/jobs/shot", json=manifest).raise_for_status()
    farm.until(lambda: all("start" in farm.log(1, tid) for tid in (1, 2)))
    farm.kill_server()
    amend(farm, "job", "manifest", "jid = 1", lambda it: it["spec"].update(priority="high"))
    assert "priority" in set_aside(farm.start().api.get("/jobs/shot").json())
    assert farm.api.get("/blades/blade1").json()["freeSlots"] == 0
    (farm.folder / "go").touch()
    assert farm.wait(farm.submit(job("true", name="other")))["phase"] == "Succeeded"
    farm.until(lambda: farm.api.get("/blades/blade1").json()["freeSlots"] == 2)
    farm.kill_server()
    farm.start().api.put("/jobs/shot", json=manifest).raise_for_status()
    assert farm.wait(1)["phase"] == "Succeeded"
    assert sorted((farm.folder / "ran").read_text().split()) == ["1", "2", "3"]
    assert farm.log(1, 1).count("\nstart\n1\n\n====[") == 1


def test_what_a_laxer_release_stored_opens_runs_and_can_be_edited(farm):
    farm.submit(job("echo", "$(FRAME)", frames="1-2", paused=True))
    farm.api.put("/tiers/night", json={"metadata": {"name": "night"}, "spec": {"priority": 1}}).raise_for_status()
    farm.kill_server()
    unwelcome = {"title": "t" * 5000, "tier": "night", "workingDir": str(farm.folder), "env": {"A": "$(FRAME)"}}
    amend(farm, "job", "manifest", "jid = 1", lambda it: it["spec"].update(unwelcome))
    amend(farm, "job", "manifest", "jid = 1", lambda it: it["spec"]["steps"][0].update(name="s" * 300))
    amend(farm, "document", "body", "kind = 'Tier'", lambda it: it["spec"].update(priority=10.0**12))
    farm.start().blade()
    assert farm.api.get("/tiers/night").json()["spec"]["priority"] == 10**12
    assert farm.api.post("/jobs/1/resume").raise_for_status().json()["spec"]["title"] == "t" * 5000
    assert farm.wait(1)["phase"] == "Succeeded"
    assert farm.api.patch("/jobs/1", json={"spec": {"title": "t" * 5001}}).status_code == 422


def test_fields_that_a_later_release_added_to_its_records_are_passed_over(farm):
    with ScriptedBlade(farm, "node1") as blade:
        farm.submit(job(steps=[{"name": "a", "command": ["render"], "retries": 1}]))
        blade.say(result(blade.hear("run")["key"], 1))
        key = blade.hear("run")["key"]
        farm.api.patch("/hosts/node2", json={"closed": True}).raise_for_status()
        farm.kill_server()
    records = ("job", "memo", "jid = 1"), ("task", "history", "jid = 1")
    for place in *records, *(("document", "body", f"kind = '{kind}'") for kind in ("blade", "host")):
        amend(farm, *place, lambda it: it.update(later=1))
    with ScriptedBlade(farm.start(), "node1", attempts=[(key, 1)]) as blade:
        blade.say(result(key))
        assert farm.wait(1)["phase"] == "Succeeded"
    assert farm.api.get("/hosts").json()["items"][1]["closed"]
    assert "a fault" not in farm.output("server")


def test_a_damaged_record_of_any_other_kind_costs_only_itself(farm):
    alice, bob = farm.new_token("alice"), farm.new_token("bob")
    farm.api.put("/limits/nuke", json={"metadata": {"name": "nuke"}, "spec": {"max": 5}}).raise_for_status()
    waiting = farm.submit(job("true", limits=["nuke"]))
    farm.kill_server()
    farm.sql("UPDATE document SET body = '[' WHERE name IN ('alice', 'nuke', 'jid')")
    farm.start().blade()
    assert [farm.client(it).get("/whoami").status_code for it in (alice, bob)] == [401, 200]
    assert (farm.wait(farm.submit(job("true", name="other")))["jid"], farm.status(waiting)["phase"]) == (2, "Pending")
    assert "not JSON" in set_aside(farm.api.get("/limits/nuke").json())
    farm.api.patch("/limits/nuke", json={"spec": {"max": 5}}).raise_for_status()
    assert farm.wait(waiting)["phase"] == "Succeeded"


def test_a_branch_too_long_for_an_index_is_a_branch_like_any_other(farm):
    path = "/" + secrets.token_hex(1500)
    farm.kill_server()
    farm.start(ARCHIVING_AT_ONCE).blade()
    jids = [farm.submit(job("true", branch=branch, title=branch)) for branch in (path, path + "x")]
    assert [farm.wait(jid)["branch"] for jid in jids] == [path, path + "x"]
    farm.wait_until_archived()
    assert [it["jid"] for it in farm.api.get("/board", params={"branch": path}).json()["items"]] == [1]
    assert "a fault" not in farm.output("server")


def refuse(farm, table, condition):
    """Makes the database refuse such rows for good."""
    if "postgresql" in " ".join(farm.arguments):
        farm.sql(f"ALTER TABLE {table} ADD CONSTRAINT never CHECK (NOT ({condition.replace('NEW.', '')})) NOT VALID")
        return lambda: farm.sql(f"ALTER TABLE {table} DROP CONSTRAINT never")
    farm.sql(f"CREATE TRIGGER never BEFORE INSERT ON {table} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'never'); END")
    return lambda: farm.sql("DROP TRIGGER never")


def test_a_request_whose_row_is_refused_fails_and_leaves_nothing(farm):
    farm.blade()
    kept = farm.submit(job("true", name="kept", paused=True))
    allow = refuse(farm, "job", "replace(NEW.manifest, 'poison', '') != NEW.manifest")
    replies = [
        farm.api.post("/jobs", json=job("touch", "ran", name="poison", branch="/new")),
        farm.api.patch(f"/jobs/{kept}", json={"spec": {"title": "poison", "paused": False}}),
    ]
    allow()
    refuse(farm, "document", "replace(NEW.body, 'poison', '') != NEW.body")
    replies += [
        farm.api.put("/filters/mine", json={"search": "poison"}),
        farm.api.put("/pools/comp", json={"metadata": {"name": "comp"}, "spec": {"dirmapZone": "poison"}}),
        farm.api.patch("/pools/default", json={"spec": {"dirmapZone": "poison"}}),
    ]
    assert [(it.status_code, "never" in it.json()["detail"]) for it in replies] == [(500, True)] * 5
    for _ in "now", "after a restart":
        [shown] = farm.api.get("/jobs").json()["items"]
        assert (shown["spec"].get("title"), shown["status"]["phase"], set_aside(shown)) == (None, "Paused", "")
        assert [it["spec"]["path"] for it in farm.api.get("/branches").json()["items"]] == ["/"]
        assert [it["spec"]["dirmapZone"] for it in farm.api.get("/pools").json()["items"]] == ["nfs"]
        assert farm.api.get("/filters").json()["items"] == farm.api.get("/summary").json()["troubles"] == []
        farm.kill_server()
        farm.start()
    assert farm.wait(farm.submit(job("true")))["phase"] == "Succeeded"
    assert not (farm.folder / "ran").exists()


def test_a_result_that_is_refused_is_tried_a_few_times_and_kept(start_farm, database_url):
    prelude = "import harrow_engine.farm.faults as faults; faults.RETRY_SECONDS = 0, 0, 0"
    farm = start_farm("--database", database_url, prelude=prelude)
    allow = refuse(farm, "attempt", "NEW.jid = 1 AND NEW.ended IS NOT NULL")
    farm.blade()
    farm.submit(job("sh", "-c", "echo once >> ran"))

    def tries():
        return [it["action"] for it in farm.api.get("/jobs/1/events").json()["items"]].count("set aside")

    farm.until(lambda: tries() == 4)
    assert farm.wait(farm.submit(job("true", name="other")))["phase"] == "Succeeded"
    assert (tries(), "never" in set_aside(farm.api.get("/jobs/1").json())) == (4, True)
    assert "harrow_set_aside 1.0" in farm.api.get(f"{farm.url}/metrics").text
    allow()
    farm.api.post("/jobs/1/retry").raise_for_status()
    assert (farm.wait(1)["phase"], (farm.folder / "ran").read_text()) == ("Succeeded", "once\n")


def test_a_stored_service_that_this_release_cannot_parse_says_so_and_can_be_mended(farm):
    farm.submit(job("true", frames="1-2"))
    farm.kill_server()
    amend(farm, "job", "manifest", "jid = 1", lambda it: it["spec"].update(service="(" * 40 + "!x" + ")" * 40))
    farm.start().blade()
    assert farm.wait(farm.submit(job("true", name="other")))["phase"] == "Succeeded"
    assert "nesting" in farm.api.post("/jobs/1/retry").json()["detail"]
    assert "nesting" in set_aside(farm.api.get("/jobs/1").json())
    farm.api.patch("/jobs/1", json={"spec": {"service": None}}).raise_for_status()
    assert farm.wait(1)["phase"] == "Succeeded"
