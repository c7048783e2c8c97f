"""The operator against a real API server. By default it lists once a minute, so these rest on its watches."""

import pytest

from tests.cluster.cluster import manifest, pool, template
from tests.operator.rig import POD
from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import constant, job
from tests.tractor.client import spool


def test_an_applied_job_gets_a_jid_runs_and_reports_its_end(farm, kube):
    kube.apply(job("echo", "frame", "$(FRAME)", name="shot", frames="1-3"))
    assert farm.jid("shot") == 1
    farm.blade()
    farm.condition("Job", "shot", "Complete")
    status = kube.status("Job", "shot")
    assert (status["phase"], status["tasks"]["done"]) == ("Succeeded", 3)
    assert "\nframe 3\n" in farm.log(1, 3)
    farm.until(lambda: {"Started", "Succeeded"} <= {it["reason"] for it in kube.list("Event")}, "its Events")


def test_the_server_draws_the_services_traffic_to_its_pod(kube):
    selector = kube.get("Service", "harrow")["spec"]["selector"]
    assert selector.items() <= kube.get("Pod", POD)["metadata"]["labels"].items()


def test_edits_of_a_job_and_of_its_tier_come_into_force(farm, kube):
    kube.apply(manifest("Tier", "night", priority=20, paused=True), job("draft", name="shot", tier="night"))
    with ScriptedBlade(farm, "node1") as blade:
        farm.until(lambda: "night is paused" in farm.condition("Job", "shot", "Waiting")["message"])
        kube.apply(job("final", name="shot", tier="night"))
        farm.condition("Job", "shot", "Waiting")
        kube.patch("Tier", "night", spec={"paused": False})
        assert list(blade.hear("run")["argv"]) == ["final"]


def test_a_refused_job_says_why_and_runs_once_it_is_mended(farm, kube):
    kube.apply(job("true", name="shot", frames="1-x"))
    assert "spec.steps[0].frames" in farm.condition("Job", "shot", "Accepted", "False")["message"]
    assert (kube.status("Job", "shot")["phase"], farm.job_names()) == ("Failed", [])
    kube.apply(job("true", name="shot", frames="1-2"))
    farm.blade()
    farm.condition("Job", "shot", "Complete")
    assert "Failed" not in kube.conditions("Job", "shot")


def test_a_refused_edit_leaves_the_earlier_spec_in_force(farm, kube):
    kube.apply(job("render", name="shot"))
    farm.jid("shot")
    kube.apply(job("other", name="shot", service="maya &&"))
    assert "the earlier spec stays" in farm.condition("Job", "shot", "Accepted", "False")["message"]
    with ScriptedBlade(farm, "node1") as blade:
        assert list(blade.hear("run")["argv"]) == ["render"]


def test_deleting_a_job_stops_its_task(farm, kube):
    kube.apply(job("render", name="shot"))
    with ScriptedBlade(farm, "node1") as blade:
        key = blade.hear("run")["key"]
        kube.delete("Job", "shot")
        assert blade.hear("stop")["key"] == key
    assert farm.job_names() == []


def test_what_was_deleted_replaced_or_added_while_the_server_was_down_is_in_force_when_it_is_ready(farm, kube):
    kube.apply(manifest("Limit", "nuke", max=1), *(job("true", name=name) for name in ("kept", "deleted", "replaced")))
    assert [farm.jid(name) for name in ("kept", "deleted", "replaced")] == [1, 2, 3]
    farm.until(lambda: farm.api.get("/limits/nuke").is_success)
    farm.kill_server()
    for kind, name in ("Limit", "nuke"), ("Job", "deleted"), ("Job", "replaced"):
        kube.delete(kind, name)
    kube.apply(job("true", name="replaced"), job("true", name="added"))
    farm.start()
    assert sorted(farm.job_names()) == ["added", "kept", "replaced"]
    assert (farm.jid("kept"), {farm.jid("replaced"), farm.jid("added")}) == (1, {4, 5})
    assert farm.api.get("/limits/nuke").status_code == 404


def test_a_pools_deployment_follows_its_work_and_its_template_and_goes_with_it(farm, kube):
    def deployed():
        specs = [it["spec"] for it in farm.deployments("maya")]
        return [(it["template"]["spec"]["containers"][0]["image"], it["replicas"]) for it in specs]

    kube.apply(pool("maya", max=2, template=template("maya:1")))
    farm.until(lambda: deployed() == [("maya:1", 0)], "an empty Deployment")
    kube.apply(job("render", frames="1-100", pool="maya", poolExclusive=True))
    farm.until(lambda: deployed() == [("maya:1", 2)], "it to grow")
    kube.apply(pool("maya", max=2, template=template("maya:2")))
    farm.until(lambda: deployed() == [("maya:2", 2)], "the new image")
    kube.delete("Pool", "maya")
    farm.until(lambda: not deployed(), "it to go")


def test_a_pods_blade_joins_by_its_token_and_its_task_runs_again_when_the_pod_is_gone(farm, kube):
    kube.apply(pool("maya", max=1), job("render", name="shot", pool="maya", poolExclusive=True))
    pod = farm.blade_pod("maya")
    with ScriptedBlade(farm, **pod) as blade:
        blade.hear("run")
        farm.until(lambda: "harrow.farm/busy" in kube.get("Pod", pod["name"])["metadata"]["labels"], "its mark")
        kube.delete("Pod", pod["name"], gracePeriodSeconds=0)
        blade.hear("dismiss")
    with ScriptedBlade(farm, **farm.blade_pod("maya")) as blade:
        blade.say(result(blade.hear("run")["key"]))
        farm.condition("Job", "shot", "Complete")
    assert farm.tasks("shot")[0]["attempts"] == 2


def test_what_is_submitted_edited_and_deleted_through_the_api_shows_in_kubernetes(start_farm):
    farm = start_farm("--trust", "127.0.0.1/32")
    jid = farm.submit(job("true", name="shot", branch="/show"))
    assert farm.jid("shot") == jid
    farm.until(lambda: "/show" in [it["spec"]["path"] for it in farm.kube.list("Branch")], "its Branch")
    farm.api.patch("/jobs/shot", json={"spec": {"priority": 7}}).raise_for_status()
    assert farm.kube.get("Job", "shot")["spec"]["priority"] == 7
    farm.api.delete("/jobs/shot").raise_for_status()
    spool(farm.port, "Job -title spooled -subtasks {Task a -cmds {RemoteCmd true}}", owner="alice")
    assert [(it["spec"]["title"], it["spec"]["owner"]) for it in farm.kube.list("Job")] == [("spooled", "alice")]


def test_dispatch_goes_on_through_an_outage_and_both_sides_catch_up_after_it(start_farm):
    farm = start_farm(settings={"kubernetes": {"resyncSeconds": 1}})
    farm.kube.apply(job("true", name="shot", frames="1-3"), job("true", name="deleted", paused=True))
    jid, _ = farm.jid("shot"), farm.jid("deleted")
    with farm.outage():
        farm.kube.delete("Job", "deleted")
        farm.kube.apply(job("true", name="late"))
        farm.blade()
        assert farm.wait(jid)["phase"] == "Succeeded"
        assert farm.api.post("/jobs", json=job("true", name="refused")).status_code == 503
        assert farm.api.get(f"{farm.url}/readyz").is_success
        assert (farm.kube.status("Job", "shot")["phase"], farm.job_names()) == ("Pending", ["shot", "deleted"])
    for name in "shot", "late":
        farm.condition("Job", name, "Complete")
    farm.until(lambda: farm.job_names() == ["shot", "late"], "the deleted job to go")


def test_a_server_that_starts_in_an_outage_dispatches_what_it_has_stored_and_is_not_ready(farm, kube):
    jid = farm.submit(job("true", name="shot"))
    farm.kill_server()
    with farm.outage():
        farm.launch()
        farm.until(farm.leads, "the server to answer")
        farm.blade()
        assert farm.wait(jid)["phase"] == "Succeeded"
        ready = farm.api.get(f"{farm.url}/readyz")
        assert ready.status_code == 503 and "Kubernetes cannot be reached" in ready.text
    farm.condition("Job", "shot", "Complete")


def test_a_prelude_that_names_no_constant_stops_the_server_from_starting(start_farm):
    with pytest.raises(AssertionError, match="does not have the attribute 'MISSPELT'"):
        start_farm(prelude=constant("harrow_engine.engine.MISSPELT", 1))
