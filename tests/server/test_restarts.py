"""The server or a blade dies, on both databases. The tasks themselves keep the ledger."""

import signal
import subprocess
from collections import Counter

import pytest

from tests.support import wait_until
from tests.support.processes import HARROW, WAIT_FOR_GO, job


@pytest.fixture
def farm(start_farm, database_url):
    return start_farm("--database", database_url)


def ledger(farm):
    path = farm.folder / "ledger"
    return Counter(path.read_text().split() if path.exists() else [])


def test_every_task_runs_once_although_the_server_is_killed_in_mid_job(farm):
    for name in "one", "two":
        farm.blade(name=name, slots=3)
    steps = [
        {"name": "a", "frames": "1-300", "command": ["sh", "-c", "echo a$FRAME | tee -a ledger; sleep 0.02"]},
        {
            "name": "b",
            "frames": "1-300",
            "command": ["sh", "-c", "echo b$FRAME >> ledger"],
            "needs": [{"step": "a", "frames": {}}],
        },
    ]
    jid = farm.submit(job(steps=steps, workingDir=str(farm.folder)))
    for reached in 50, 350:
        wait_until(lambda reached=reached: ledger(farm).total() >= reached)
        farm.kill_server()
        assert ledger(farm).total() < 600
        farm.start()
    assert farm.wait(jid)["phase"] == "Succeeded"
    assert ledger(farm) == {f"{step}{frame}": 1 for step in "ab" for frame in range(1, 301)}
    assert {task["attempts"] for task in farm.tasks(jid)} == {1}


def test_renders_go_on_and_end_while_the_server_is_down_and_their_logs_are_whole(farm):
    farm.blade(slots=20)
    script = f"echo before; {WAIT_FOR_GO}; echo after; echo $FRAME >> ledger"
    jid = farm.submit(job("sh", "-c", script, frames="1-20", workingDir=str(farm.folder)))
    wait_until(lambda: all("before\n" in farm.log(jid, tid) for tid in range(1, 21)))
    farm.kill_server()
    (farm.folder / "go").touch()
    wait_until(lambda: ledger(farm).total() == 20)
    assert farm.start().wait(jid)["phase"] == "Succeeded"
    assert ledger(farm).total() == 20
    for tid in range(1, 21):
        _, output, footer = farm.log(jid, tid).split("\n\n")
        assert (output, footer.count("====[")) == ("before\nafter", 1)


def test_policy_and_jids_outlast_a_restart(farm):
    farm.api.patch("/tiers/batch", json={"spec": {"paused": True}}).raise_for_status()
    farm.submit(job("true", name="kept", tier="batch", branch="/prj/x"))
    farm.api.delete(f"/jobs/{farm.submit(job('true'))}").raise_for_status()
    before = [farm.api.get(path).json() for path in ("/jobs", "/tiers", "/branches")]
    farm.kill_server()
    farm.start()
    assert [farm.api.get(path).json() for path in ("/jobs", "/tiers", "/branches")] == before
    assert farm.submit(job("true")) == 3


def test_a_new_store_reuses_no_jid_whose_logs_remain(start_farm):
    farm = start_farm()
    farm.blade()
    farm.wait(farm.submit(job("echo", "kept")))
    farm.kill_server()
    for file in farm.data.glob("harrow.db*"):
        file.unlink()
    assert farm.start().submit(job("true")) == 2
    assert "kept" in farm.api.get(f"{farm.url}/tractor/cmd-logs/admin/J1/T1.log").text


def test_a_restarted_blade_gives_up_its_task_at_once_without_spending_a_retry(start_farm):
    farm = start_farm()
    blade = farm.blade()
    jid = farm.submit(job("sh", "-c", f"echo up; {WAIT_FOR_GO}", workingDir=str(farm.folder)))
    wait_until(lambda: "\nup\n" in farm.log(jid, 1))
    blade.kill()
    wait_until(lambda: farm.api.get("/blades/blade1").json()["state"] == "sick")
    farm.blade()
    (farm.folder / "go").touch()
    assert farm.wait(jid)["phase"] == "Succeeded"
    assert [it["outcome"] for it in farm.api.get(f"/jobs/{jid}/tasks/1").json()["history"]] == ["lost", "succeeded"]


def test_a_server_that_was_frozen_blames_no_blade(start_farm):
    farm = start_farm(settings={"failures": {"sickSeconds": 3}})
    farm.blade()
    jid = farm.submit(job("sh", "-c", "echo up; sleep 7; echo ran >> ledger", workingDir=str(farm.folder)))
    wait_until(lambda: "\nup\n" in farm.log(jid, 1))
    farm.server.send_signal(signal.SIGSTOP)
    wait_until(lambda: ledger(farm))
    farm.server.send_signal(signal.SIGCONT)
    assert (farm.wait(jid)["phase"], farm.tasks(jid)[0]["attempts"]) == ("Succeeded", 1)


def test_a_second_server_refuses_a_data_folder_that_is_in_use(farm):
    second = subprocess.run(
        [HARROW, "serve", "--data", farm.data, "--listen", "127.0.0.1:0"], capture_output=True, text=True
    )
    assert second.returncode == 1 and f"another server is using {farm.data}" in second.stderr


def test_a_second_blade_of_the_same_name_gives_up_and_takes_no_task(start_farm):
    farm = start_farm(settings={"failures": {"sickSeconds": 6}})
    farm.blade()
    jid = farm.submit(job("sleep", "600"))
    assert farm.blade().wait() == 1
    assert "give this one its own --name" in farm.output("blade1")
    assert farm.tasks(jid)[0]["attempts"] == 1
