"""Every release must open what each earlier one wrote, and go on from there."""

import io
import sqlite3
from contextlib import closing
from importlib.metadata import version

import pytest

from harrow_engine.logs import Logs
from harrow_engine.store.backup import restore_backup, write_backup
from harrow_engine.store.database import connect
from harrow_engine.store.loading import RESTORED
from tests.production.keep_store import POLICY, STORES, farm_in
from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import job


def test_this_release_has_kept_a_store():
    assert (STORES / f"{version('harrow-farm')}.sql").exists()


@pytest.fixture(params=sorted(STORES.glob("*.sql")), ids=lambda path: path.stem)
def farm(request, tmp_path, database_url):
    with closing(farm_in(tmp_path, "--database", database_url)) as farm:
        with closing(sqlite3.connect(farm.data / "harrow.db")) as store:
            store.executescript(request.param.read_text())
        if database_url:
            copy_to_postgres(farm.data, database_url)
        yield farm.start()


def copy_to_postgres(data, url):
    """Through a backup, less the mark that would halt its unfinished jobs."""
    source, target, backup = connect(data, ""), connect(data, url), io.BytesIO()
    write_backup(source, None, backup)
    backup.seek(0)
    restore_backup(target, Logs(data, "J%j/T%t"), backup)
    with target.begin() as connection:
        connection.exec_driver_sql("DELETE FROM document WHERE kind = %s AND name = %s", RESTORED)
    source.dispose()
    target.dispose()


def test_a_kept_store_opens_whole_and_its_unfinished_jobs_finish(farm):
    def items(path, *fields):
        return [tuple(item[field] for field in fields) for item in farm.api.get(path).json()["items"]]

    phases = [(status["jid"], status["phase"]) for (status,) in items("/jobs", "status")]
    assert phases == [(1, "Succeeded"), (2, "Failed"), (4, "Running"), (5, "Running"), (6, "Pending")]
    assert farm.api.get("/jobs/1").json()["spec"]["owner"] == "alice"
    assert [attempt["exitCode"] for attempt in farm.api.get("/jobs/2/tasks/1").json()["history"]] == [3, 4]
    assert farm.api.get("/jobs/4").json()["spec"]["title"] == "Zoë's shot"
    assert items("/jobs/4/tasks", "title", "state") == [("movie", "blocked"), ("maker", "blocked"), ("frame", "active")]
    assert items("/jobs/5/events", "who", "action") == [("admin", "submit")]
    for path, spec in POLICY.items():
        assert spec.items() <= farm.api.get(f"/{path}").json()["spec"].items()
    assert farm.api.get("/limits/nuke").json()["status"]["inUse"] == 1
    assert items("/tokens", "name", "role") == [("admin", "admin"), ("alice", "user"), ("blade", "blade")]
    assert items("/filters", "name", "query") == [("mine", {"owner": "alice"})]
    assert items("/hosts", "name", "closed") == [("node1", False), ("node2", True)]
    assert items("/blades", "name", "freeSlots", "excludedPools") == [("node1", 0, ["comp"])]
    assert farm.api.post(f"{farm.url}/Tractor/queue?q=jrestore&jid=3").is_success
    assert farm.status(3)["tasks"]["done"] == 1

    ran = []
    with ScriptedBlade(farm, "node1", slots=2) as blade:
        for _ in range(6):
            ran.append(" ".join((run := blade.hear("run"))["argv"]))
            blade.say(result(run["key"]))
        assert [farm.wait(jid)["phase"] for jid in (4, 5, 6)] == ["Succeeded"] * 3
    assert sorted(ran) == ["comp 1", "comp 2", "comp 3", "encode movie", "publish", "render frame"]
    assert farm.submit(job("true")) == 7


def test_half_a_surrogate_pair_that_the_first_release_stored_can_be_shown(tmp_path):
    with closing(farm_in(tmp_path)) as farm:
        with closing(sqlite3.connect(farm.data / "harrow.db")) as store:
            store.executescript((STORES / "0.1.0.sql").read_text())
        farm.sql("UPDATE document SET body = replace(body, 'alice', ?) WHERE kind = 'saved filters'", "a\\ud800b")
        assert farm.start().api.get("/filters").json()["items"][0]["query"] == {"owner": "a\ufffdb"}
