"""No one resource, deletion or answer from Kubernetes may end the server."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster.cluster import pool, template
from tests.operator.control_plane import Refused
from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import constant, job
from tests.tractor.client import call, spool

MISSING_DASH = {"spec": {"containers": {"name": "render", "image": "maya:1"}}}
UNLOAD_SECONDS = 0.5
DELETIONS = 30


@pytest.fixture
def pod(farm, kube):
    """Of a sound pool, whose blade borrows work from pools with its image and so compares their templates."""
    kube.apply(pool("sound", min=1, max=1, borrow="sameImage"))
    return farm.blade_pod("sound")


def misshape_pool(farm):
    """Either Kubernetes refuses it or a condition does, and says why."""
    try:
        farm.kube.apply(pool("slip", max=1, template=MISSING_DASH))
    except Refused as refusal:
        assert "containers" in str(refusal)
        return

    def says_why():
        conditions = farm.kube.conditions("Pool", "slip").values()
        return any(it["status"] == "False" and "template" in it["message"] for it in conditions)

    farm.until(says_why, "the Pool to say what is wrong")


def run_a_sound_job(farm, blade, name):
    farm.kube.apply(job(name, name=name, pool="sound"))
    farm.jid(name)
    run = blade.hear("run")
    assert list(run["argv"]) == [name]
    blade.say(result(run["key"]))
    farm.condition("Job", name, "Complete")


@pytest.mark.parametrize("job_first", [False, True], ids=["then its job", "while its job waits"])
def test_a_pool_with_a_missing_dash_stops_no_other_job_and_can_be_mended(farm, kube, pod, job_first):
    stranded = job("stranded", name="stranded", pool="slip")
    with ScriptedBlade(farm, **pod) as blade:
        if job_first:
            kube.apply(pool("slip", max=1, template=template("maya:1")), stranded)
            farm.condition("Job", "stranded", "Waiting")
        misshape_pool(farm)
        kube.apply(stranded)
        run_a_sound_job(farm, blade, "before-restart")
        farm.kill_server()
    with ScriptedBlade(farm.start(), **pod) as blade:
        run_a_sound_job(farm, blade, "after-restart")
        kube.apply(pool("slip", max=1))
        blade.say(result(blade.hear("run")["key"]))
        farm.condition("Job", "stranded", "Complete")


def test_a_server_starts_again_once_a_pool_with_a_missing_dash_and_its_job_are_deleted(farm, kube, pod):
    with ScriptedBlade(farm, **pod):
        misshape_pool(farm)
        reply = farm.client(farm.token).post("/jobs", json=job("stranded", name="stranded", pool="slip"))
        farm.new_token("alice")  # any later change commits whatever that left behind
        farm.kill_server()
    for kind, name in ("Job", "stranded"), ("Pool", "slip"):
        with suppress(Refused):  # it may never have been let in
            kube.delete(kind, name)
    with ScriptedBlade(farm.start(), **pod) as blade:
        run_a_sound_job(farm, blade, "afterwards")
    assert farm.job_names() == ["afterwards"]
    assert farm.api.get("/pools/slip").status_code == 404
    assert not reply.is_server_error, reply.text


def delete_natively(farm, jid, name):
    reply = farm.api.delete(f"/jobs/{jid}")
    assert reply.is_success, reply.text


def delete_as_tractor(farm, jid, name):
    reply = call(farm.port, f"queue?q=jdelete&jid={jid}&user=alice")
    assert (reply.status, reply.data["rc"]) == (200, 0), reply.text


def delete_in_kubernetes(farm, jid, name):
    farm.kube.delete("Job", name)


@pytest.mark.parametrize("delete", [delete_natively, delete_as_tractor, delete_in_kubernetes])
def test_failed_spooled_jobs_that_have_left_memory_are_deleted_cleanly(start_farm, delete):
    prelude = constant("harrow_engine.job_cache.IDLE_SECONDS", UNLOAD_SECONDS)
    farm = start_farm("--trust", "127.0.0.1/32", prelude=prelude)
    jids = [spool(farm.port, "Job -subtasks {Task a -cmds {RemoteCmd false}}") for _ in range(DELETIONS)]
    farm.blade()
    assert {farm.wait(jid)["phase"] for jid in jids} == {"Failed"}
    # No door shows what is in memory, but the server's timers ring in order.
    later = datetime.now(UTC) + timedelta(seconds=4 * UNLOAD_SECONDS)
    farm.wait(farm.submit(job("true", name="timer", after=later.isoformat())))
    names = {it["status"]["jid"]: it["metadata"]["name"] for it in farm.kube.list("Job")}
    for jid in jids:
        delete(farm, jid, names[jid])
    farm.kube.apply(job("true", name="afterwards"))
    farm.condition("Job", "afterwards", "Complete")
    assert farm.job_names() == ["timer", "afterwards"]
    assert len(farm.kube.list("Job")) == 2
    assert sorted(it["jid"] for it in farm.api.get("/deleted-jobs").json()["items"]) == jids


def test_a_proxys_page_in_place_of_an_answer_is_only_an_outage(start_farm):
    farm = start_farm(settings={"kubernetes": {"resyncSeconds": 1}})
    jid = farm.submit(job("true", name="shot"))
    with farm.proxy_answering(b"<html><body>Please sign in</body></html>") as answered:

        def asked_twice(about):
            farm.until(lambda: sum(about in request for request in answered) >= 2, f"it to ask again about {about}")

        asked_twice("/customresourcedefinitions/")
        farm.blade()
        assert farm.wait(jid)["phase"] == "Succeeded"
        asked_twice("/jobs/shot/status")
        assert farm.api.post("/jobs", json=job("true", name="refused")).status_code == 503
        farm.kube.apply(job("true", name="late"))
    for name in "shot", "late":
        farm.condition("Job", name, "Complete")


CANNOT_BE_SCHEDULED = """
from harrow_engine.state.job import Job
def requirement(job, tid, usual=Job.requirement):
    if job.spec.comment == "odd":
        raise KeyError("planted")
    return usual(job, tid)
Job.requirement = requirement
"""


@pytest.mark.faulty
def test_a_job_that_validation_missed_says_why_and_is_mended_with_kubectl(start_farm):
    farm = start_farm(prelude=CANNOT_BE_SCHEDULED)
    farm.blade()
    farm.kube.apply(job("true", name="odd", comment="odd"), job("true", name="other"))
    farm.condition("Job", "other", "Complete")
    assert "planted" in farm.condition("Job", "odd", "SetAside")["message"]
    assert "planted" in farm.api.post("/jobs", json=job("true", name="submitted", comment="odd")).json()["detail"]
    assert {it["metadata"]["name"] for it in farm.kube.list("Job")} == {"odd", "other"}
    farm.kube.patch("Job", "odd", spec={"comment": "mended"})
    farm.condition("Job", "odd", "Complete")
    assert farm.kube.conditions("Job", "odd").keys() == {"Complete"}


@pytest.mark.faulty
def test_an_edit_that_fails_is_taken_back_in_kubernetes_too(start_farm):
    farm = start_farm(prelude=CANNOT_BE_SCHEDULED)
    farm.submit(job("true", name="shot"))
    reply = farm.api.patch("/jobs/shot", json={"spec": {"comment": "odd", "service": "!gpu"}})
    assert (reply.status_code, "planted" in reply.text) == (500, True)
    assert not farm.kube.get("Job", "shot")["spec"].keys() & {"comment", "service"}
    farm.blade()
    farm.condition("Job", "shot", "Complete")
