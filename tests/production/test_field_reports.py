"""Ways in which other farms have lost or doubled work, on a real server. tests/blade has the blade's own."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil

from harrow_engine.store.database import WAL_BYTES_KEPT
from tests.chaos.relay import Relay
from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import wait_until
from tests.support.processes import job


def outcomes(farm, jid, tid=1):
    return [(it["blade"], it["outcome"]) for it in farm.api.get(f"/jobs/{jid}/tasks/{tid}").json()["history"]]


def noted_pid(file):
    return int(wait_until(lambda: file.exists() and file.read_text()))


def test_a_result_whose_reports_go_astray_counts_once_and_a_repeat_changes_nothing(farm):
    jid = farm.submit(job("render"))
    with ScriptedBlade(farm, "node1") as blade:
        key = blade.hear("run")["key"]
    for _ in range(3):
        with ScriptedBlade(farm, "node1", attempts=[(key, 1)]):
            assert outcomes(farm, jid) == [("node1", "running")]
    for code in 0, 0, 1:
        with ScriptedBlade(farm, "node1", attempts=[(key, 1)]) as blade:
            blade.say(output(key, b"once"), result(key, code, output_size=4))
            assert blade.hear("acknowledge")["key"] == key
        assert outcomes(farm, jid) == [("node1", "succeeded")]
    assert farm.log(jid, 1).count("once") == 1


def test_a_blade_that_returns_from_being_cut_off_kills_its_task_and_its_result_is_refused(start_farm, tmp_path):
    farm = start_farm(settings={"failures": {"sickSeconds": 4}})
    script = f"case $HARROW_ATTEMPT_ID in */1) trap 'exit 0' TERM; echo $$ > {tmp_path}/pid;; esac; sleep 600 & wait"
    with closing(Relay(lambda: farm.port)) as relay:
        env = {"HARROW_URL": f"http://127.0.0.1:{relay.port}", "HARROW_TOKEN": farm.new_token("far", "blade")}
        farm.spawn("far", "blade", "--name", "far", env=env)
        jid = farm.submit(job("sh", "-c", script))
        first = noted_pid(tmp_path / "pid")
        relay.flowing.clear()
        farm.blade(name="near")
        wait_until(lambda: outcomes(farm, jid) == [("far", "lost"), ("near", "running")])
        assert psutil.pid_exists(first)
        relay.flowing.set()
        wait_until(lambda: farm.api.get("/blades/far").json().get("freeSlots") == 1 and not psutil.pid_exists(first))
        assert outcomes(farm, jid) == [("far", "lost"), ("near", "running")]


def test_twenty_renders_outlast_an_outage_longer_than_a_blade_may_be_silent(start_farm, tmp_path):
    farm = start_farm(settings={"failures": {"sickSeconds": 5}})
    farm.blade(slots=20)
    script = f"echo >> {tmp_path}/began; sleep 6; echo >> {tmp_path}/ended"
    (tmp_path / "began").touch(), (tmp_path / "ended").touch()
    jid = farm.submit(job("sh", "-c", script, frames="1-20"))
    wait_until(lambda: (tmp_path / "began").stat().st_size == 20)
    farm.kill_server()
    wait_until(lambda: (tmp_path / "ended").stat().st_size == 20)
    assert farm.start().wait(jid)["phase"] == "Succeeded"
    assert [task["attempts"] for task in farm.tasks(jid)] == [1] * 20


def test_a_stopping_server_drops_an_open_request_without_a_false_answer_or_a_traceback(farm):
    jid = farm.submit(job("render"))
    with socket.create_connection(("127.0.0.1", farm.port), timeout=60) as waiting:
        head = f"GET /api/v1/jobs/{jid}?wait=600 HTTP/1.1\r\nHost: farm\r\nAuthorization: Bearer {farm.token}\r\n\r\n"
        waiting.sendall(head.encode())
        farm.status(jid)  # by its answer, the earlier request has been read
        farm.server.terminate()
        assert waiting.recv(100) == b""
    assert farm.server.wait() == 0
    assert "Traceback" not in farm.output("server")


def test_a_job_that_is_deleted_and_made_again_runs_in_full_while_the_old_tasks_die(farm, tmp_path):
    farm.blade()
    old = job("sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 600", name="shot010")
    farm.api.put("/jobs/shot010", json=old).raise_for_status()
    pid = noted_pid(tmp_path / "pid")
    farm.api.delete("/jobs/shot010").raise_for_status()
    farm.api.put("/jobs/shot010", json=job("true", name="shot010", frames="1-5")).raise_for_status()
    assert farm.wait("shot010")["tasks"]["done"] == 5
    wait_until(lambda: not psutil.pid_exists(pid))


def test_each_attempts_log_is_served_with_no_blade_left_and_goes_when_the_job_is_purged(start_farm):
    farm = start_farm(settings={"storage": {"keepDeletedDays": 0, "cleanEverySeconds": 0.1}})
    blade = farm.blade()
    jid = farm.submit(job(steps=[{"name": "a", "command": ["sh", "-c", "echo oops; exit 1"], "retries": 1}]))
    farm.wait(jid)
    blade.send_signal(signal.SIGTERM)
    wait_until(lambda: not farm.api.get("/blades").json()["items"])
    assert farm.log(jid, 1).count("\noops\n") == 2
    farm.api.delete(f"/jobs/{jid}").raise_for_status()
    wait_until(lambda: not (farm.data / f"cmd-logs/admin/J{jid}").exists())


def test_one_log_that_cannot_be_written_holds_up_nothing_and_is_on_the_jobs_record(farm):
    (farm.data / "cmd-logs/admin/J1/T1.log").mkdir(parents=True)
    farm.blade()
    assert farm.wait(farm.submit(job("echo", "frame", frames="1-2")))["phase"] == "Succeeded"
    details = [event["detail"] for event in farm.api.get("/jobs/1/events").json()["items"]]
    assert details.count("the log of attempt 1 of task 1 is incomplete: Is a directory") == 1
    assert "frame" in farm.log(1, 2)


def test_a_huge_job_runs_with_a_small_manifest_and_a_bounded_write_ahead_log_under_polling(farm):
    jid, wal, sizes = farm.submit(job("render", frames="1-100000")), farm.data / "harrow.db-wal", []

    def poll(client):
        while not running.done():
            client.get(f"/jobs/{jid}/tasks", params={"state": "done", "limit": 200}).raise_for_status()
            sizes.append(wal.stat().st_size)

    def run():
        with ScriptedBlade(farm, "node1", slots=500) as blade:
            for _ in range(200):
                blade.say(*(result(blade.hear("run")["key"]) for _ in range(500)))
                blade.unread = [each for each in blade.unread if each["type"] == "run"]

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        for each in running, *(pool.submit(poll, farm.client(farm.token)) for _ in range(2)):
            each.result()
    assert farm.wait(jid)["tasks"]["done"] == 100_000
    assert len(farm.api.get(f"/jobs/{jid}").content) < 2000
    assert max(sizes) < WAL_BYTES_KEPT / 4
