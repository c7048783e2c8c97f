"""What meets a job while it is rolled back is neither lost nor done twice."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.test_store import refuse
from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import HARROW, constant, job

pytestmark = pytest.mark.faulty

SLOW_RELOAD = """
    import time, harrow_engine.recovery as recovery
    def slowly(*arguments, usual=recovery._read):
        print("reloading", flush=True)
        time.sleep(1)
        return usual(*arguments)
    recovery._read = slowly
"""
SLOW_AFTER_A_REFUSAL = """
    import time, harrow_engine.store.database as database
    def commit(self, batch, usual=database.Database.commit, refused=[]):
        time.sleep(len(refused))
        refused += (found := usual(self, batch))
        return found
    database.Database.commit = commit
"""
FIRST_LOAD_FAILS = """
    import harrow_engine.store.reading as reading
    def lay_out(*arguments, usual=reading.lay_out, faults=[RuntimeError("planted")]):
        if faults:
            raise faults.pop()
        return usual(*arguments)
    reading.lay_out = lay_out
"""


def test_a_pause_takes_effect(start_farm):
    farm = start_farm(prelude=SLOW_RELOAD)
    farm.submit(job("true", frames="1-3"))
    allow = refuse(farm, "attempt", "NEW.jid = 1")
    with ScriptedBlade(farm, "node1"):
        farm.until(lambda: "reloading" in farm.output("server"))
        allow()
        farm.api.post("/jobs/1/pause").raise_for_status()
        assert farm.api.get("/jobs/1").json()["spec"]["paused"]


def test_the_tasks_that_a_command_adds_are_kept(start_farm):
    farm = start_farm(prelude=SLOW_RELOAD)
    script = "Job -title t -subtasks {Task a -cmds {RemoteCmd {generate} -expand 1}}"
    with ScriptedBlade(farm, "node1") as blade, ThreadPoolExecutor() as threads:
        farm.api.post("/scripts", params={"cwd": "/"}, content=script).raise_for_status()
        key = blade.hear("run")["key"]
        refuse(farm, "event", "NEW.action = 'edit'")
        threads.submit(farm.api.patch, "/jobs/1", json={"spec": {"priority": 3}})
        farm.until(lambda: "reloading" in farm.output("server"))
        added = b"Task frame -cmds {RemoteCmd {render frame}}"
        blade.say({"type": "expansion", "key": key, "number": 0, "siblings": False, "script": added}, result(key))
        assert list(blade.hear("run")["argv"]) == ["render", "frame"]


def test_a_refused_result_is_acknowledged_only_once_it_is_parked(start_farm):
    farm = start_farm(prelude=SLOW_AFTER_A_REFUSAL)
    refuse(farm, "attempt", "NEW.ended IS NOT NULL")
    with ScriptedBlade(farm, "node1") as blade:
        farm.submit(job("render"))
        blade.say(result(blade.hear("run")["key"]))
        blade.hear("acknowledge")
        farm.kill_server()
    assert farm.sql("SELECT name FROM document WHERE kind = 'parked result'") == [("1/1",)]


def test_a_large_retry_that_was_refused_is_not_left_for_the_next_server(start_farm, database_url):
    farm = start_farm("--database", database_url, prelude=constant("harrow_engine.engine.SLICE_SECONDS", 0))
    farm.blade()
    farm.wait(farm.submit(job("true", frames="1-6")))
    refuse(farm, "event", "NEW.action = 'retry'")
    assert not farm.api.post("/jobs/1/retry", json={"tids": [1, 2, 3, 4, 5, 6]}).is_success
    farm.kill_server()
    assert farm.start().wait(1)["phase"] == "Succeeded"
    assert [task["attempts"] for task in farm.tasks(1)] == [1] * 6


def test_a_job_from_a_backup_does_not_run_by_itself_when_it_loads_at_the_second_try(start_farm, tmp_path):
    farm = start_farm()
    farm.submit(job("true"))
    subprocess.run([HARROW, "backup", tmp_path / "copy", "--data", farm.data], check=True)
    farm.kill_server()
    farm.data = tmp_path / "restored"
    subprocess.run([HARROW, "restore", tmp_path / "copy", "--data", farm.data], check=True)
    farm.start(FIRST_LOAD_FAILS).blade()
    assert (farm.wait(1)["phase"], farm.tasks(1)[0]["attempts"]) == ("Failed", 0)
    farm.api.post("/jobs/1/retry").raise_for_status()
    farm.kill_server()
    assert farm.start().wait(1)["phase"] == "Succeeded"
