import json
import socket
from urllib.parse import urljoin

import httpx

from tests.cluster.cluster import until
from tests.tractor.client import request


def tractor(cluster, target, script=""):
    host = cluster.address("tractor-engine")
    with socket.create_connection((host, 80), timeout=120) as connection:
        content_type = "application/tractor-spool" if script else None
        connection.sendall(request(80, target, script, content_type, {"Host": host}))
        head, _, body = connection.makefile("rb").read().decode().partition("\r\n\r\n")
    assert head.split()[1] == "200", body
    return json.loads(body)


def spool(cluster, script):
    """Returns the jid, and the name of its Job."""
    jid = tractor(cluster, "spool?spvers=2.0&hnm=ws1&jobOwner=alice&jobAuthor=alice&cwd=/", script)["jid"]

    def named():
        return [it["metadata"]["name"] for it in cluster.get("hjob")["items"] if it.get("status", {}).get("jid") == jid]

    return jid, until(named, "kubectl to show it")[0]


def test_a_spooled_job_is_paused_by_kubectl_resumed_by_tractor_and_its_log_is_served(cluster):
    script = """Job -title shot -serialsubtasks 1 -subtasks {
        Task first -cmds {RemoteCmd {sh -c {until [ -e /var/run/harrow/spill/go ]; do sleep 0.3; done}}}
        Task second -cmds {RemoteCmd {echo second frame}}
    }"""
    jid, name = spool(cluster, script)
    (pod,) = cluster.running(name)
    assert pod in cluster.pods("default")
    cluster.patch("hjob", name, paused=True)
    until(lambda: cluster.api.job(jid)["spec"].get("paused"), "the pause")
    cluster.kubectl("exec", pod, "-c", "blade", "--", "touch", "/var/run/harrow/spill/go")
    until(lambda: cluster.get("hjob", name)["status"]["tasks"]["done"] == 1, "the first task to end")
    assert cluster.outcomes(name) == [["succeeded"], []]
    tractor(cluster, f"queue?q=jattr&jid={jid}&set_pause=0")
    assert not cluster.get("hjob", name)["spec"].get("paused")
    cluster.complete(name)
    (url,) = tractor(cluster, f"monitor?q=tasklogs&jid={jid}&tid=2")["LoggingRedirect"]
    assert (
        "second frame" in httpx.get(urljoin(f"http://{cluster.address('tractor-engine')}", url), trust_env=False).text
    )


def test_a_script_of_100_000_tasks_is_a_small_resource_and_runs(cluster):
    tasks = "\n".join(f"Task frame{frame} -cmds {{RemoteCmd {{sleep 0.5}}}}" for frame in range(100_000))
    jid, name = spool(cluster, f"Job -title large -tier overnight -maxactive 1 -subtasks {{\n{tasks}\n}}")
    until(lambda: cluster.get("hjob", name)["status"]["tasks"]["done"] > 2, "tasks to be done")
    resource = cluster.get("hjob", name)
    assert resource["status"]["tasks"]["total"] == 100_000 and len(json.dumps(resource)) < 4000
    assert resource["spec"]["tier"] == "overnight"  # which the chart's tractor.config defines
    cluster.kubectl("delete", "hjob", name)
    until(lambda: jid not in [it["status"]["jid"] for it in cluster.api.jobs()], "the job to go")
