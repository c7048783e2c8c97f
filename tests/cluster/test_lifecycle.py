import json
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.cluster.cluster import held, job, pool, until
from tests.support import wait_until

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


def test_a_restart_writes_no_status_of_an_idle_pool(cluster):
    cluster.apply(pool("quiet"))
    until(lambda: cluster.get("hpool", "quiet").get("status", {}).get("buckets"), "its status")
    cluster.upgrade(replicas=0)
    until(lambda: not cluster.leaders(), "the server to go")
    before = cluster.get("hpool", "quiet")
    cluster.upgrade(replicas=1)
    cluster.connect()
    cluster.apply(pool("later"))
    until(lambda: cluster.get("hpool", "later").get("status", {}).get("buckets"), "a later pool's status")
    assert cluster.get("hpool", "quiet") == before  # its resourceVersion too


@contextmanager
def open_connections_dropped(cluster):
    address = cluster.leaders()[0]["status"]["podIP"]

    def connections():
        found = subprocess.check_output(["ss", "-Htn", f"sport = :6443 and dst {address}"], text=True).splitlines()
        return len(found) >= 7 and found

    ports = ", ".join(line.split()[-1].rpartition(":")[2] for line in until(connections, "seven watches"))
    rules = f"type filter hook input priority 0; ip saddr {address} tcp sport {{ {ports} }} drop;"
    subprocess.run(["nft", f"table ip deaf {{ chain input {{ {rules} }}; }}"], check=True)  # the cluster's own network
    try:
        yield
    finally:
        subprocess.run(["nft", "delete table ip deaf"], check=True)


def test_a_job_is_noticed_although_the_watches_packets_are_dropped(cluster):
    def said_so():
        return any("watch is silent" in it["detail"] for it in cluster.api.events()) or time.sleep(0.4)

    # A watch that connects anew in time has nothing to confess, so it may take more than one try to catch it silent.
    for number in range(3):
        with open_connections_dropped(cluster):
            cluster.apply(job(f"unheard{number}", "true", pool="default", paused=True))
            cluster.condition("hjob", f"unheard{number}", "Waiting")
            with suppress(AssertionError):
                wait_until(said_so, "it to say so", 40)
                break
    assert said_so()


def lose_the_store(cluster):
    cluster.upgrade(replicas=0)
    until(lambda: not cluster.leaders(), "the server to go")
    shutil.rmtree(data := cluster.state / "volumes/data")
    data.mkdir()
    data.chmod(0o777)


def test_nothing_reruns_if_the_store_is_lost_under_a_running_task(cluster):
    count = "echo ran >> /frames/kept.count"
    script = f"echo ran >> /frames/unfinished.count; {held('unfinished')}"
    cluster.apply(pool("kept", min=1), job("kept", count), job("unfinished", script, pool="kept"))
    cluster.complete("kept")
    shells = until(lambda: cluster.processes(script), "the task's process")
    until(lambda: cluster.get("hjob", "unfinished")["status"]["phase"] == "Running", "its status")
    jids = {it["metadata"]["name"]: it["status"]["jid"] for it in cluster.get("hjob")["items"]}
    lose_the_store(cluster)
    cluster.upgrade(replicas=1)
    cluster.connect()
    cluster.condition("hjob", "unfinished", "Failed", reason="StoreLost")
    until(lambda: not any(shell.is_running() for shell in shells), "the forgotten attempt to be stopped")
    assert cluster.api.job("kept")["status"]["phase"] == "Succeeded"
    assert {name: cluster.api.job(name)["status"]["jid"] for name in jids} == jids
    assert cluster.api.submit(job("later", "true", pool="kept"))["status"]["jid"] > max(jids.values())
    cluster.complete("later")
    assert (cluster.frames / "kept.count").read_text() == (cluster.frames / "unfinished.count").read_text() == "ran\n"
    cluster.release("unfinished")
    cluster.api.act("retry", "unfinished")
    cluster.complete("unfinished")


def test_a_backup_is_restored_onto_an_empty_volume(cluster):
    cluster.apply(job("saved", "echo worth keeping", pool="default"))
    cluster.complete("saved")
    backup = subprocess.check_output(
        ["kubectl", "exec", "deployment/harrow", "--", "harrow", "backup", "-", "--data=/data"]
    )
    spec = cluster.get("deployment", "harrow")["spec"]["template"]["spec"]
    lose_the_store(cluster)
    kept = {field: spec["containers"][0][field] for field in ("name", "image", "securityContext", "volumeMounts")}
    spec |= {"containers": [kept | {"command": ["sleep", "600"]}], "terminationGracePeriodSeconds": 1}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "restore"}, "spec": spec})
    cluster.kubectl("wait", "pod/restore", "--for=condition=Ready", "--timeout=60s")
    restore = ["kubectl", "exec", "-i", "restore", "--", "harrow", "restore", "-", "--data=/data"]
    subprocess.run(restore, input=backup, check=True)
    cluster.kubectl("delete", "pod", "restore")
    cluster.upgrade(replicas=1)
    cluster.connect()
    assert "worth keeping" in cluster.log("saved")
    assert cluster.outcomes("saved") == [["succeeded"]]
