"""What follows when a base queue misbehaves. test_slurm.py has a real one."""

import os
import time

from harrow_engine.elastic.drivers import output
from tests.elastic.watching import (
    events,
    held_until,
    reconfigure,
    wait_for_blades,
    wait_for_event,
    wait_for_runs,
    wait_for_why,
)
from tests.support import wait_until
from tests.support.processes import job


def test_a_queued_blade_is_left_alone_remembered_across_a_restart_and_cancelled_when_needless(start, queue):
    farm = start(slowLaunchSeconds=0.3)
    jid = farm.submit(job("true"))
    queued = queue.next_job()
    assert queued.with_suffix(".args").read_text() == "default --cpus=2\n"
    wait_for_event(farm, "slow launch", "has not connected after 0.3 s")
    assert "has not connected" in farm.output("server")
    farm.kill_server()
    wait_for_why(farm.start(), jid, "enough blades are already starting")
    assert queue.jobs() == [queued]
    farm.api.post(f"/jobs/{jid}/pause").raise_for_status()
    wait_for_blades(farm, 0)
    assert not queue.jobs()
    late = queue.start(queued)
    assert b"token was not accepted" in late.communicate(timeout=30)[1]


def test_a_blade_that_never_connects_is_forgotten_when_its_job_fails_is_deleted_or_cannot_be_asked_for(start, queue):
    farm = start()
    farm.submit(job("true"))
    first = queue.next_job()
    [output] = wait_until(lambda: list((farm.data / "launchers").iterdir()))
    output.with_name(output.name.replace("launcher", "blade")).write_text("harrow: not found\n")
    first.write_text("CRASHED\n")
    wait_for_event(farm, "failed launch", "NeverConnected: a blade ended before it connected: harrow: not found")
    assert output.read_text() == f"Job <{first.stem}> queued\n"
    queue.next_job(first).unlink()
    wait_for_event(farm, "failed launch", "NeverConnected (2 times in a row)")
    third = queue.next_job(first)
    (queue.folder / "down").touch()
    wait_for_event(farm, "failed launch", "QueueUnreachable: sh ended with exit code 9")
    wait_until(lambda: not third.exists(), "the job to be cancelled all the same")


def test_a_rendering_blade_outlasts_the_queue_and_the_queue_tells_why_a_blade_died(start, queue, tmp_path):
    farm = start()
    jid, seen = farm.submit(job(*held_until(tmp_path))), []
    for runs, fate in enumerate(["PREEMPTED", "OOM"], 1):
        seen.append(queued := queue.next_job(*seen))
        blade = queue.start(queued)
        wait_for_runs(tmp_path, runs)
        (queue.folder / "down").touch()
        blade.kill()
        blade.communicate()
        asked = farm.output("server").count("cannot get the status")
        wait_until(lambda asked=asked: farm.output("server").count("cannot get the status") > asked + 1)
        assert farm.status(jid)["tasks"]["active"] == 1
        queued.write_text(fate)
        (queue.folder / "down").unlink()
    assert "--bucket=default/2g" in queue.next_job(*seen).with_suffix(".sh").read_text()
    task = farm.api.get(f"/jobs/{jid}/tasks/1").text
    assert "was preempted" in task
    assert "was killed for using too much memory; it runs again with 2Gi" in task


def test_each_way_that_a_submission_fails_is_told_as_the_settings_change(start, queue):
    queue.settings["submit"] = ["/no/such/qsub"]
    farm = start()
    jid = farm.submit(job("true"))
    wait_for_why(farm, jid, "cannot run /no/such/qsub: No such file or directory")
    for command, words in [
        (queue.shell("echo over quota >&2; exit 3"), "sh ended with exit code 3: over quota"),
        (["echo", "try later"], "echo printed no job id: try later"),
        (["sleep", "100"], "sleep took more than 0.2 s"),
    ]:
        reconfigure(farm, {"elastic": {"baseQueue": {"submit": command, "timeoutSeconds": 0.2}}})
        wait_for_why(farm, jid, words)
    assert "SubmitFailed (2 times in a row)" in str(events(farm, "failed launch"))


def test_a_job_that_cannot_be_cancelled_shows_on_its_pool_until_it_is_gone(start, queue):
    queue.settings["cancel"] = queue.shell("echo not yours; exit 1")
    farm = start()
    jid = farm.submit(job("true"))
    queued = queue.next_job()
    farm.api.delete(f"/jobs/{jid}").raise_for_status()
    wait_until(lambda: "not yours" in farm.api.get("/pools/default").text)
    queued.unlink()
    wait_until(lambda: "not yours" not in farm.api.get("/pools/default").text)


def test_only_the_old_output_of_blades_that_are_gone_is_cleaned(start, queue):
    farm = start(cleanEverySeconds=0.05, keepLauncherOutputSeconds=3600)
    farm.submit(job("true"))
    folder = farm.data / "launchers"
    [living] = wait_until(lambda: list(folder.iterdir()))
    recent, foreign, old = (folder / n for n in ("a-0123456789.blade.log", "mine.log", "b-0123456789.launcher.log"))
    recent.touch()
    for file in living, foreign, old:
        file.touch()
        os.utime(file, (time.time() - 7200,) * 2)
    wait_until(lambda: not old.exists(), "the cleaner")
    assert set(folder.iterdir()) == {living, recent, foreign}


def test_a_log_folder_that_cannot_be_read_is_only_warned_about(tmp_path, caplog):
    output.clean(tmp_path / ("x" * 300), set(), 0)
    assert "cannot clean" in caplog.text
