"""Jobs on a real server with real blades."""

import signal
import sys

from tests.support import wait_until
from tests.support.processes import WAIT_FOR_GO, job


def test_steps_run_in_order_with_their_frames_folder_and_environment(farm):
    farm.blade()
    steps = [
        {
            "name": "render",
            "frames": "1-4,9",
            "chunk": 3,
            "command": ["sh", "-c", "echo $SHOT $(FRAMES) > f$(FRAME_START:2)"],
        },
        {"name": "join", "needs": [{"step": "render"}], "command": ["cat", "f01", "f04", "f09"]},
    ]
    jid = farm.submit(job(steps=steps, workingDir=str(farm.folder), env={"SHOT": "010"}))
    assert farm.wait(jid)["tasks"] == {"total": 4, "blocked": 0, "ready": 0, "active": 0, "done": 4, "error": 0}
    assert "\n010 1,2,3\n010 4\n010 9\n" in farm.log(jid, 4)


def test_a_log_and_progress_are_live_and_the_log_outlasts_the_blade(farm):
    blade = farm.blade()
    jid = farm.submit(job("sh", "-c", f"echo TR_PROGRESS 40%; {WAIT_FOR_GO}; echo last", workingDir=str(farm.folder)))
    wait_until(lambda: "TR_PROGRESS 40%" in farm.log(jid, 1) and farm.tasks(jid)[0]["progress"] == 40)
    (farm.folder / "go").touch()
    farm.wait(jid)
    blade.terminate()
    assert blade.wait() == 0
    url = f"{farm.url}/tractor/cmd-logs/admin/J{jid}/T1.log"
    log = farm.api.get(url)
    assert "40%\nlast\n" in log.text and log.text.endswith("process complete, exit code: 0]====\n")
    assert log.headers["content-type"].startswith("text/plain")
    assert farm.api.get(url, headers={"Range": "bytes=-5"}).text == "====\n"
    assert farm.api.get(url, headers={"Range": f"bytes={len(log.content)}-"}).status_code == 416


def test_each_attempt_keeps_its_exit_code_cpu_time_memory_and_log(farm):
    farm.blade()
    program = "import time\nheld = b'x' * 200_000_000\nwhile time.process_time() < 0.3: pass\nprint('once'); exit(3)"
    jid = farm.submit(job(steps=[{"name": "a", "command": [sys.executable, "-c", program], "retries": 1}]))
    assert farm.wait(jid)["phase"] == "Failed"
    attempts = farm.api.get(f"/jobs/{jid}/tasks/1").json()["history"]
    assert [(it["exitCode"], it["cpuSeconds"] >= 0.3, 2e8 < it["peakMemory"] < 3e8) for it in attempts] == [
        (3, True, True)
    ] * 2
    assert farm.log(jid, 1).count("\nonce\n") == 2


def test_a_command_that_cannot_start_fails_with_the_reason_in_its_log(farm):
    farm.blade()
    jid = farm.submit(job("no-such-renderer"))
    assert farm.wait(jid)["phase"] == "Failed"
    assert "no-such-renderer" in farm.tasks(jid)[0]["reason"]
    assert farm.tasks(jid)[0]["reason"] in farm.log(jid, 1)


def test_odd_bytes_and_a_huge_line_are_logged_as_they_are(farm):
    farm.blade()
    jid = farm.submit(job(sys.executable, "-c", "import sys; sys.stdout.buffer.write(b'\\x82\\0' + b'x' * 10**7)"))
    assert farm.wait(jid)["phase"] == "Succeeded"
    assert b"\x82\0" + b"x" * 10**7 + b"\n====" in farm.api.get(farm.url + farm.tasks(jid)[0]["log"]).content


def test_a_log_past_the_cap_keeps_its_start_and_its_end(start_farm):
    farm = start_farm(settings={"storage": {"maxLogBytes": 10_000}})
    farm.blade()
    jid = farm.submit(job("seq", "1000000"))
    farm.wait(jid)
    log = farm.log(jid, 1)
    assert len(log) < 11_000 and "\n1\n2\n3\n" in log and "\n999999\n1000000\n" in log


def test_killing_a_job_ends_its_processes_and_pauses_it(farm):
    farm.blade(slots=1)
    jid = farm.submit(job("sh", "-c", "echo up; sleep 600", frames="1-2"))
    wait_until(lambda: "\nup\n" in farm.log(jid, 1))
    assert farm.api.post(f"/jobs/{jid}/kill").json()["tasks"] == 1
    wait_until(lambda: farm.tasks(jid)[0]["state"] == "error")
    assert [task["reason"] for task in farm.tasks(jid)] == ["killed by admin", "the job is paused"]
    assert farm.status(jid)["phase"] == "Paused"
    assert [event["action"] for event in farm.api.get(f"/jobs/{jid}/events").json()["items"]] == [
        "submit",
        "edit",
        "kill",
    ]


def test_a_draining_blade_finishes_its_task_and_takes_no_other(farm):
    blade = farm.blade(slots=1)
    jid = farm.submit(job("sh", "-c", f"echo up; {WAIT_FOR_GO}", frames="1-2", workingDir=str(farm.folder)))
    wait_until(lambda: "\nup\n" in farm.log(jid, 1))
    blade.send_signal(signal.SIGTERM)
    wait_until(lambda: farm.api.get("/blades/blade1").json()["state"] == "draining")
    (farm.folder / "go").touch()
    assert blade.wait() == 0
    assert [task["state"] for task in farm.tasks(jid)] == ["done", "ready"]
    wait_until(lambda: not farm.api.get("/blades").json()["items"])


def test_a_taken_name_gets_a_suffix_when_submitted_but_applying_twice_runs_nothing_new(farm):
    farm.blade()
    assert farm.api.put("/jobs/job", json=job("true")).status_code == 201
    farm.wait("job")
    again = farm.api.put("/jobs/job", json=job("true"))
    assert (again.status_code, again.json()["status"]["phase"], farm.tasks(1)[0]["attempts"]) == (200, "Succeeded", 1)
    assert farm.api.post("/jobs", json=job("true")).json()["metadata"]["name"].startswith("job-")


def test_bad_input_is_refused_by_field_and_leaves_nothing(farm):
    refusals = {
        "spec.steps[0].frames: cannot read": job("true", frames="1-x"),
        "spec.colour: unknown field": job("true", colour="red"),
        "spec.tier: there is no tier gold": job("true", tier="gold"),
        "spec.pool: there is no pool maya": job("true", pool="maya"),
        "spec.limits: there is no limit nuke": job("true", limits=["nuke"]),
        "spec.afterJobs: there is no job 7": job("true", afterJobs=[7]),
        "metadata.name: 'Shot 10' is not a valid name": job("true", name="Shot 10"),
    }
    for message, manifest in refusals.items():
        reply = farm.api.post("/jobs", json=manifest)
        assert (reply.status_code, reply.json()["detail"][: len(message)]) == (422, message)
    assert farm.api.get("/jobs").json()["items"] == []


def test_edits_that_could_only_mislead_are_refused(farm):
    farm.submit(job("true", name="first"))
    farm.submit(job("true", name="second", afterJobs=["first"]))
    assert "would wait for itself" in farm.api.patch("/jobs/first", json={"spec": {"afterJobs": ["second"]}}).text
    replies = [
        farm.api.put(f"/branches/{name}", json={"metadata": {"name": name}, "spec": {"path": "/prj"}}) for name in "ab"
    ]
    assert [reply.status_code for reply in replies] == [201, 409]
    assert farm.api.patch("/jobs/first", json={"spec": {"maxActiv": None}}).json() == {
        "detail": "spec.maxActiv: unknown field"
    }


def test_applying_a_job_again_keeps_a_pause_that_the_manifest_does_not_mention(farm):
    farm.api.put("/jobs/job", json=job("true")).raise_for_status()
    farm.api.post("/jobs/job/pause").raise_for_status()
    assert farm.api.put("/jobs/job", json=job("true")).json()["status"]["phase"] == "Paused"
    assert farm.api.put("/jobs/job", json=job("true", paused=False)).json()["status"]["phase"] == "Pending"


def test_a_pool_that_is_to_run_as_the_owner_starts_no_local_blade_that_would_not(start_farm):
    farm = start_farm("--local-blades", settings={"pools": {"default": {"blades": {"runAsOwner": True}}}})
    jid = farm.submit(job("true"))
    wait_until(lambda: "runAsOwner is for pods" in farm.api.get(f"/jobs/{jid}/why").text)
    assert farm.api.get("/blades").json()["items"] == []
