import json
import subprocess
import time

import httpx
import pytest

from harrow.errors import TooLarge
from tests.cluster.cluster import held, job, manifest, pool, template, until

SCENE = """
camera { location <0, 1, -4> look_at 0 } light_source { <5, 5, -5> rgb 1 }
sphere { <clock * 2 - 1, 0, 0>, 1 pigment { rgb <1, 0.4, 0> } }
"""


def test_povray_renders_every_frame_on_a_pool_that_grows_from_zero_and_returns_to_it(cluster):
    (cluster.frames / "ball.pov").write_text(SCENE)
    cluster.apply(pool("povray", max=3, template=template("local/povray:1")))
    cluster.condition("hpool", "povray", "Ready")
    assert cluster.pods("povray") == {}
    options = ["+Iball.pov", "+Oball.png", "+W96", "+H64", "+WT1", "-D", "+KFF12", "+SF$(FRAME)", "+EF$(FRAME)"]
    cluster.apply(job("povray", "", "1-12", {"command": ["povray", *options]}, workingDir="/frames"))
    until(lambda: len(cluster.pods("povray")) == 3, "three pods")
    cluster.complete("povray")
    frames = {(cluster.frames / f"ball{frame:02}.png").read_bytes().partition(b"IDAT")[2] for frame in range(1, 13)}
    assert len(frames - {b""}) == 12
    cluster.emptied("povray")
    status = cluster.get("hjob", "povray")["status"]
    url = f"{cluster.url}/tractor/cmd-logs/alice/J{status['jid']}/T3.log"
    assert (
        "Rendering frame" in httpx.get(url, headers={"Authorization": f"Bearer {cluster.token}"}, trust_env=False).text
    )
    assert (status["phase"], status["tasks"]["done"]) == ("Succeeded", 12)
    assert {"Started", "Succeeded"} <= cluster.events("povray").keys()


def test_a_job_runs_in_bare_busybox_under_any_uid_and_its_token_is_only_a_blades(cluster):
    blades = pool("bare", template=template(securityContext={"runAsUser": 4321}), wrapper=["env", "WORD=$(HARROW_URL)"])
    script = (
        'echo "uid $(id -u) $WORD"; ls /var/run/secrets || echo no API token; cat /var/run/harrow/files/token; echo'
    )
    cluster.apply(blades, job("bare", f"{script}; echo end; {held('bare')}"))
    cluster.running("bare")
    lines = until(lambda: "\nend" in (log := cluster.log("bare")) and log, "its output").splitlines()
    assert {"uid 4321 $(HARROW_URL)", "no API token"} <= set(lines)
    token = lines[lines.index("end") - 1]
    reply = httpx.get(f"{cluster.url}/api/v1/jobs", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
    assert reply.status_code == 403
    cluster.release("bare")
    cluster.complete("bare")


def test_a_submitted_job_is_a_resource_that_runs_in_the_default_pool(cluster):
    name = cluster.api.submit(job("plain", "echo hello", pool="default", branch="/show"))["metadata"]["name"]
    cluster.complete(name)
    assert "hello" in cluster.log(name)
    cluster.api.edit("Job", name, {"priority": 7})
    assert cluster.get("hjob", name)["spec"]["priority"] == 7
    cluster.complete(name)  # which holds only if the condition follows the new generation
    assert "/show" in [branch["spec"]["path"] for branch in cluster.get("hbranch")["items"]]
    cluster.kubectl("delete", "hjob", name)
    until(lambda: name not in [it["metadata"]["name"] for it in cluster.api.jobs()], "the job to go")


def test_bad_input_is_refused_by_the_schema_or_becomes_a_failed_condition(cluster):
    def refusal(text):
        result = cluster.attempt("kubectl", "apply", "-f", "-", text=text)
        assert result.returncode
        return result.stderr

    def with_step(**step):
        return json.dumps(job("bad", "true", step=step, paused=True))

    head = "apiVersion: harrow.farm/v1alpha1\nkind: Job\nmetadata: {name: bad}\n"
    assert "steps[0].frames" in refusal(head + "spec: {steps: [{name: a, command: [ls], frames: 010}]}")
    assert "command[1]" in refusal(head + "spec: {steps: [{name: a, command: [echo, yes]}]}")
    assert "steps[0].framez" in refusal(with_step(framez="1"))
    for step, message in (
        ({"frames": "1-x"}, "spec.steps[0].frames"),
        ({"needs": [{"step": "render"}]}, "a cycle"),
        ({"frames": "1-6000000"}, "5,000,000"),
    ):
        cluster.kubectl("apply", "-f", "-", text=with_step(**step))
        until(lambda: message in cluster.condition("hjob", "bad", "Failed")["message"], message)  # noqa: B023
    cluster.kubectl("apply", "-f", "-", text=with_step(frames="1-100000"))
    cluster.condition("hjob", "bad", "Waiting")
    mended = cluster.get("hjob", "bad")
    assert mended["status"]["tasks"]["total"] == 100_000 and len(json.dumps(mended)) < 4000
    assert "frames is fixed" in refusal(with_step(frames="1-5"))
    assert "needs is fixed" in refusal(with_step(frames="1-100000", needs=[{"step": "x"}]))
    assert "owner is fixed" in refusal(with_step(frames="1-100000").replace("alice", "bob"))
    cluster.kubectl("apply", "-f", "-", text=with_step(frames="1-100000", service="a &&"))
    assert "spec.steps[0].service" in cluster.condition("hjob", "bad", "Accepted", "False")["message"]
    assert cluster.get("hjob", "bad")["status"]["phase"] == "Paused"
    cluster.kubectl("delete", "hjob", "bad")
    with pytest.raises(TooLarge, match="too large for Kubernetes"):
        cluster.api.submit(job("huge", "true", pool="default", comment="x" * 2_000_000))


def test_dispatch_follows_a_tier_a_branch_and_a_pool_that_kubectl_changes(cluster):
    cluster.apply(
        manifest("Tier", "night", priority=20, paused=True),
        manifest("Branch", "trains", path="/trains", maxRunningTasks=0),
        pool("policy", slots=4, max=1),
        job("policy", held("policy"), "1-4", {"service": "maya"}, tier="night", branch="/trains"),
    )

    def waits_for(word):
        until(lambda: word in cluster.condition("hjob", "policy", "Waiting")["message"], f"it to wait for {word}")
        assert cluster.outcomes("policy") == [[]] * 4

    waits_for("night")
    cluster.patch("htier", "night", paused=False)
    waits_for("/trains")
    cluster.patch("hbranch", "trains", maxRunningTasks=2)
    waits_for("maya")
    cluster.patch("hpool", "policy", blades={"provides": ["maya"]})
    cluster.running("policy", 2)
    until(lambda: cluster.get("hbranch", "trains")["status"]["runningTasks"] == 2, "the branch's status")
    cluster.patch("hbranch", "trains", maxRunningTasks=None)
    cluster.running("policy", 4)
    cluster.release("policy")
    cluster.complete("policy")


def test_waiting_jobs_cause_no_writes_when_a_blade_joins_and_a_busy_one_few(cluster):
    waiting = [job(f"quiet-{number}", "true", pool="quiet", service="unprovided") for number in range(100)]
    for it in waiting:
        it["metadata"]["labels"] = {"set": "quiet"}
    cluster.apply(pool("quiet", max=1, maxIdleSeconds=60), *waiting)

    def versions():
        jobs = cluster.get("hjob", "-l", "set=quiet")["items"]
        return all(it.get("status", {}).get("conditions") for it in jobs) and [it["metadata"] for it in jobs]

    before = until(versions, "each to say why it waits")
    cluster.apply(job("quiet", "sleep 0.02", "1-200"))
    watch = ["get", "hjob", "quiet", "--watch", "-o", 'jsonpath={.status.phase}{"\\n"}']
    began, writes = time.monotonic(), 0
    with subprocess.Popen(["kubectl", *watch], stdout=subprocess.PIPE, text=True) as watcher:
        while watcher.stdout.readline() not in ("Succeeded\n", ""):
            writes += 1
        watcher.terminate()
    assert 2 <= writes <= time.monotonic() - began + 4  # its creation, acceptance and start do not wait
    assert versions() == before
    cluster.kubectl("delete", "hjob", "-l", "set=quiet", "--wait=false")
