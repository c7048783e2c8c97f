import json
import shutil
import subprocess

import httpx
import pytest

from tests.cluster.cluster import CHART, held, job, pool, until

pytestmark = pytest.mark.alone


def test_an_older_crd_is_reported_and_an_upgrade_mends_it_under_a_running_task(cluster):
    cluster.apply(pool("upgrade"), job("upgrade", held("upgrade")))
    (pod,) = cluster.running("upgrade")
    older = cluster.get("crd", "limits.harrow.farm")
    del older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["maxPerHost"]
    cluster.kubectl("apply", "--server-side", "--field-manager=helm", "-f", "-", text=json.dumps(older))
    until(lambda: "Limit.spec.maxPerHost" in httpx.get(f"{cluster.url}/readyz", trust_env=False).text, "its complaint")
    # This changes the server's pod and every blade's, as a new image does.
    cluster.upgrade(image={"pullPolicy": "Never"})
    assert "tasks on one host" in cluster.kubectl("explain", "hlimit.spec.maxPerHost")
    until(lambda: "deletionTimestamp" in cluster.pods("upgrade")[pod]["metadata"], "the old pod to drain")
    cluster.release("upgrade")
    cluster.complete("upgrade")
    assert cluster.outcomes("upgrade") == [["succeeded"]]


def test_a_job_is_noticed_although_the_watches_packets_are_dropped(cluster):
    address = cluster.leaders()[0]["status"]["podIP"]
    sockets = subprocess.check_output(["ss", "-Htn", f"sport = :6443 and dst {address}"], text=True).splitlines()
    assert len(sockets) >= 7
    ports = ", ".join(line.split()[-1].rpartition(":")[2] for line in sockets)
    rules = f"type filter hook input priority 0; ip saddr {address} tcp sport {{ {ports} }} drop;"
    subprocess.run(["nft", f"table ip deaf {{ chain input {{ {rules} }}; }}"], check=True)  # the cluster's own network
    try:
        cluster.apply(job("unheard", "true", pool="default", paused=True))
        cluster.condition("hjob", "unheard", "Waiting")
        until(lambda: any("watch is silent" in it["detail"] for it in cluster.api.events()), "it to say so")
    finally:
        subprocess.run(["nft", "delete table ip deaf"], check=True)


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
    cluster.api.act("retry", "unfinished")
    cluster.complete("unfinished")
