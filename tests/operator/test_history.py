"""Finished jobs leave memory, and submitted ones leave Kubernetes, without anything being lost or run again."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harrow.resources.common import merge_patch
from harrow_operator.mirror import LAST_APPLIED
from tests.support.processes import ARCHIVING_AT_ONCE, HARROW, job

AT_ONCE = {"kubernetes": {"keepFinishedDays": 0}, "storage": {"cleanEverySeconds": 0.1}}


def in_cluster(farm):
    return {it["metadata"]["name"]: it.get("status", {}).get("jid") for it in farm.kube.list("Job")}


def change_settings(farm, **settings):
    farm.settings_file.write_text(yaml.safe_dump(merge_patch(yaml.safe_load(farm.settings_file.read_text()), settings)))


def restart(farm, **settings):
    farm.kill_server()
    change_settings(farm, **settings)
    return farm.start(ARCHIVING_AT_ONCE)


@pytest.fixture
def farm(start_farm):
    """Job 1, `shot`, was submitted, has failed and has left the cluster. Job 2 was applied."""
    farm = start_farm(settings=AT_ONCE, prelude=ARCHIVING_AT_ONCE)
    farm.blade()
    farm.submit(job("sh", "-c", "echo try; test -e mended", name="shot"))
    farm.kube.apply(job("true", name="applied"))
    farm.condition("Job", "applied", "Complete")
    farm.until(lambda: in_cluster(farm) == {"applied": 2}, "the submitted Job to leave")
    farm.wait_until_archived()
    return restart(farm, kubernetes={"keepFinishedDays": None})


def test_a_submitted_job_stays_whole_in_harrow_and_a_retry_brings_it_back(farm):
    assert (farm.job_names(), farm.status("shot")["phase"], "try" in farm.log(1, 1)) == (
        ["shot", "applied"],
        "Failed",
        True,
    )
    (farm.folder / "mended").touch()
    assert farm.api.post("/jobs/shot/retry").raise_for_status().json()["tasks"] == 1
    farm.condition("Job", "shot", "Complete")
    assert in_cluster(farm) == {"shot": 1, "applied": 2}
    assert [task["attempts"] for jid in (1, 2) for task in farm.tasks(jid)] == [2, 1]
    farm.wait_until_archived()
    farm.kube.delete("Job", "shot")
    farm.until(lambda: farm.job_names() == ["applied"], "a person's deletion to count again")


def test_it_can_be_edited_and_deleted_and_restored(farm):
    farm.api.patch("/jobs/shot", json={"spec": {"priority": 7}}).raise_for_status()
    assert farm.kube.get("Job", "shot")["spec"]["priority"] == 7
    restart(farm, **AT_ONCE).until(lambda: "shot" not in in_cluster(farm))
    restart(farm, kubernetes={"keepFinishedDays": None}).api.delete("/jobs/shot").raise_for_status()
    assert farm.job_names() == ["applied"]
    farm.api.post("/deleted-jobs/1/undelete").raise_for_status()
    farm.condition("Job", "shot", "Failed")


def test_a_new_job_that_takes_its_name_does_not_delete_it(farm):
    farm.kube.apply(job("true", name="shot"))
    assert (farm.jid("shot"), farm.status("shot")["jid"]) == (3, 3)
    old = farm.api.get("/jobs/1").json()
    assert (old["metadata"]["name"].startswith("shot-"), old["status"]["phase"]) == (True, "Failed")


def test_what_happens_to_archived_jobs_while_no_server_watches_comes_into_force(start_farm):
    farm = start_farm(prelude=ARCHIVING_AT_ONCE)
    farm.blade()
    names = "kept", "edited", "deleted"
    farm.kube.apply(*(job("true", name=name) for name in names))
    for name in names:
        farm.condition("Job", name, "Complete")
    farm.wait_until_archived()
    farm.kill_server()
    farm.kube.patch("Job", "edited", spec={"priority": 7})
    farm.kube.delete("Job", "deleted")
    farm.start().condition("Job", "edited", "Complete")
    assert {it["name"]: it["priority"] for it in farm.api.get("/board").json()["items"]} == {"kept": 0, "edited": 7}
    assert len(farm.sql("SELECT * FROM attempt")) == 3


def test_a_job_that_ends_during_an_outage_stays_in_memory_until_its_status_is_written(start_farm):
    farm = start_farm(prelude=ARCHIVING_AT_ONCE)
    farm.kube.apply(job("true", name="shot"))
    farm.jid("shot")
    with farm.outage():
        farm.blade()
        farm.wait(1)
        farm.until(lambda: "could not be written" in farm.output("server"))
    farm.condition("Job", "shot", "Complete")
    farm.wait_until_archived()


def test_restoring_a_backup_keeps_the_jobs_that_have_left_since(start_farm, tmp_path):
    farm = start_farm(prelude=ARCHIVING_AT_ONCE)
    farm.blade()
    farm.submit(job("true", name="shot"))
    farm.condition("Job", "shot", "Complete")
    subprocess.run([HARROW, "backup", tmp_path / "copy", "--data", farm.data], check=True)
    restart(farm, **AT_ONCE).until(lambda: not in_cluster(farm))
    farm.kill_server()
    farm.data = tmp_path / "restored"
    subprocess.run([HARROW, "restore", tmp_path / "copy", "--data", farm.data], check=True)
    farm.start().submit(job("true", name="later", paused=True))  # which waits until the cluster has been read
    assert farm.job_names() == ["shot", "later"]


@pytest.mark.parametrize("how", ["server-side", "client-side", "through Harrow"])
def test_a_submitted_job_that_is_then_applied_stays(start_farm, how):
    farm = start_farm()
    farm.blade()
    manifest = job("true", name="shot", owner="admin")
    farm.submit(manifest)
    if how == "server-side":
        farm.kube.apply(manifest)
    elif how == "client-side":
        farm.kube.patch("Job", "shot", metadata={"annotations": {LAST_APPLIED: "{}"}})
    else:
        farm.api.put("/jobs/shot", json=manifest).raise_for_status()
    farm.condition("Job", "shot", "Complete")
    restart(farm, **AT_ONCE).wait(farm.submit(job("true", name="later")))
    farm.until(lambda: "later" not in in_cluster(farm))
    assert in_cluster(farm) == {"shot": 1}


SLOW_OPENING = """
    import os, time, harrow_engine.store.reading as reading
    def slowly(*arguments, usual=reading.read_layout):
        print("opening", flush=True)
        while not os.path.exists("opened"):
            time.sleep(0.01)
        return usual(*arguments)
    reading.read_layout = slowly
"""


def test_a_job_does_not_leave_while_it_is_being_retried(start_farm):
    farm = start_farm(prelude=ARCHIVING_AT_ONCE, settings={"storage": AT_ONCE["storage"]})
    farm.blade()
    for name in "shot", "witness":
        farm.submit(job("false", name=name))
        farm.condition("Job", name, "Failed")
    farm.wait_until_archived()
    farm.kill_server()
    with ThreadPoolExecutor() as threads:
        retry = threads.submit(farm.start(SLOW_OPENING).api.post, "/jobs/shot/retry")
        farm.until(lambda: "opening" in farm.output("server"))
        change_settings(farm, **AT_ONCE)
        farm.until(lambda: "witness" not in in_cluster(farm))
        found = in_cluster(farm)
        (farm.folder / "opened").touch()
    assert (found, retry.result().status_code) == ({"shot": 1}, 200)


@pytest.mark.faulty
def test_a_damaged_row_is_not_taken_for_a_deletion(farm):
    farm.kill_server()
    farm.sql("UPDATE job SET memo = '{' WHERE jid = 1")
    farm.sql("UPDATE job SET manifest = '{', live = true WHERE jid = 2")
    farm.sql("UPDATE job SET live = true WHERE jid = 1")
    farm.sql("DELETE FROM archive")
    farm.start().submit(job("true", name="later", paused=True))
    assert farm.job_names() == ["shot", "applied", "later"]
    assert [it["type"] for it in farm.status(2)["conditions"]] == ["Complete"]  # its Job has mended it
