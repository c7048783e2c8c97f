"""Backups and retention."""

import subprocess

from tests.support import wait_until
from tests.support.processes import HARROW, Farm, job


def harrow(*arguments):
    return subprocess.run([HARROW, *map(str, arguments)], capture_output=True, text=True)


def test_a_backup_of_a_running_farm_restores_into_the_other_database(
    start_farm, database_url, postgres, tmp_path, request
):
    farm = start_farm("--database", database_url)
    farm.blade()
    alice = farm.new_token("alice")
    done = farm.submit(job("echo", "frame $(FRAME)", frames="1-3", owner="zoë"))
    farm.wait(done)
    running = farm.submit(job("sleep", "600", frames="1-3"))
    wait_until(lambda: farm.status(running)["tasks"]["active"] == 2)
    assert harrow("backup", tmp_path / "copy", "--data", farm.data, "--database", database_url).stderr == ""

    target = "--database", "" if database_url else postgres.new_database()
    request.addfinalizer((restored := Farm(tmp_path, *target)).close)
    (tmp_path / "cut").write_bytes((tmp_path / "copy").read_bytes()[:-20])
    assert "not a whole backup" in harrow("restore", tmp_path / "cut", "--data", restored.data, *target).stderr
    assert harrow("restore", tmp_path / "copy", "--data", restored.data, *target).returncode == 0
    assert "not empty" in harrow("restore", tmp_path / "copy", "--data", restored.data, *target).stderr
    restored.start()
    for path in f"/jobs/{done}", f"/jobs/{done}/tasks", f"/jobs/{done}/events":
        assert restored.client(alice).get(path).json() == farm.api.get(path).json()
    assert restored.log(done, 2) == farm.log(done, 2)
    assert restored.status(running)["phase"] == "Failed"
    assert {"restored from a backup" in task["reason"] for task in restored.tasks(running)} == {True}
    assert restored.submit(job("true")) == 3


def test_old_jobs_and_logs_go_but_an_applied_job_stays_unless_it_asks(start_farm, database_url):
    storage = {"keepFinishedDays": 0, "keepDeletedDays": 0, "cleanEverySeconds": 0.1}
    farm = start_farm("--database", database_url, settings={"storage": storage})
    farm.api.put("/jobs/applied", json=job("echo", name="applied")).raise_for_status()
    farm.api.put("/jobs/brief", json=job("echo", name="brief", ttlSecondsAfterFinished=0)).raise_for_status()
    farm.submit(job("echo", name="submitted"))
    farm.submit(job("echo", name="unfinished", paused=True))
    farm.blade()
    wait_until(
        lambda: [it["metadata"]["name"] for it in farm.api.get("/jobs").json()["items"]] == ["applied", "unfinished"]
    )
    farm.wait("applied")
    wait_until(lambda: not list((farm.data / "cmd-logs/admin").iterdir()))
    assert farm.api.put("/jobs/applied", json=job("echo", name="applied")).json()["status"]["phase"] == "Succeeded"
    assert farm.tasks("applied")[0]["attempts"] == 1


def test_by_default_a_deleted_job_keeps_its_logs(start_farm):
    farm = start_farm(settings={"storage": {"cleanEverySeconds": 0.1}})
    farm.blade()
    farm.wait(farm.submit(job("echo", "kept")))
    farm.api.delete("/jobs/1").raise_for_status()
    for _ in range(2):  # each goes in a round of cleaning, so one whole round lies between them
        jid = farm.submit(job("true", ttlSecondsAfterFinished=0))
        wait_until(lambda jid=jid: farm.api.get(f"/jobs/{jid}").status_code == 404)
    assert "kept" in farm.api.get(f"{farm.url}/tractor/cmd-logs/admin/J1/T1.log").text
