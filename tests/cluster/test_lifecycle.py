import json
import shutil

import httpx
import pytest

from harrow.errors import Unavailable
from tests.cluster.cluster import CHART, held, job, pool, until

pytestmark = pytest.mark.alone


def test_an_older_crd_is_reported_and_an_upgrade_mends_it_under_a_running_task(cluster):
    cluster.apply(pool("upgrade"), job("upgrade", held("upgrade")))
    (pod,) = cluster.running("upgrade")
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/maxPerHost"
    patch = json.dumps([{"op": "remove", "path": field}])
    cluster.kubectl("patch", "crd", "limits.harrow.farm", "--type=json", "-p", patch)
    until(lambda: "Limit.spec.maxPerHost" in httpx.get(f"{cluster.url}/readyz", trust_env=False).text, "its complaint")
    # This changes the server's pod and every blade's, as a new image does.
    cluster.run("helm", "upgrade", "harrow", CHART, "--reuse-values", "--wait", "--set", "image.pullPolicy=Never")
    assert "tasks on one host" in cluster.kubectl("explain", "hlimit.spec.maxPerHost")
    until(lambda: "deletionTimestamp" in cluster.pods("upgrade")[pod]["metadata"], "the old pod to drain")
    cluster.release("upgrade")
    cluster.complete("upgrade")
    assert cluster.outcomes("upgrade") == [["succeeded"]]


def test_while_kubernetes_is_down_submitting_answers_503_and_dispatch_goes_on(cluster):
    cluster.apply(pool("outage", max=1), job("outage", held("outage"), "1-5"))
    cluster.running("outage")
    (api_server,) = cluster.processes("kube-apiserver")
    api_server.suspend()
    try:
        cluster.release("outage")
        assert cluster.api.wait("outage", timeout=30)["status"]["phase"] == "Succeeded"
        with pytest.raises(Unavailable, match="Kubernetes cannot be reached"):
            cluster.api.submit(job("during", "true", pool="outage", paused=True))
    finally:
        api_server.resume()
    cluster.complete("outage")
    assert cluster.outcomes("outage") == [["succeeded"]] * 5


def test_jobs_and_data_outlive_an_uninstall_and_nothing_reruns_if_the_store_is_lost(cluster):
    count = "echo ran >> /frames/kept.count"
    cluster.apply(pool("kept", min=1), job("kept", count), job("unfinished", count, pool="kept", paused=True))
    cluster.complete("kept")
    cluster.condition("hjob", "unfinished", "Waiting")
    jids = {it["metadata"]["name"]: it["status"].get("jid") for it in cluster.get("hjob")["items"]}
    values = cluster.run("helm", "get", "values", "harrow", "-o", "yaml")
    cluster.run("helm", "uninstall", "harrow", "--wait")
    until(lambda: not cluster.get("pods")["items"], "every pod to go")
    assert "deletionTimestamp" not in cluster.get("pvc", "harrow-data")["metadata"]
    shutil.rmtree(data := cluster.state / "volumes/data")
    data.mkdir()
    data.chmod(0o777)
    cluster.patch("hjob", "unfinished", paused=False)
    cluster.run("helm", "install", "harrow", CHART, "--wait", "--values", "-", text=values)
    cluster.connect()
    cluster.condition("hjob", "unfinished", "Failed", reason="StoreLost")
    assert cluster.api.job("kept")["status"]["phase"] == "Succeeded"
    assert {name: cluster.api.job(name)["status"]["jid"] for name in jids} == jids
    assert cluster.api.submit(job("later", "true", pool="kept"))["status"]["jid"] > max(jids.values())
    cluster.complete("later")
    assert (cluster.frames / "kept.count").read_text() == "ran\n"
    cluster.api.act("unfinished", "retry")
    cluster.complete("unfinished")
