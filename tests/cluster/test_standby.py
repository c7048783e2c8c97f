"""The chart as a platform team installs it: PostgreSQL, two replicas and TLS."""

import subprocess
import time
from contextlib import suppress

import pytest

from harrow.errors import Unavailable
from tests.cluster.cluster import held, job, pool, until
from tests.support import wait_until
from tests.support.postgres import Postgres

pytestmark = pytest.mark.alone

NODE = "10.88.0.1"
OUTAGE_SECONDS = 60


class PostgresForPods(Postgres):
    def start(self):
        with (self.folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all harrow 10.88.0.0/16 trust\n")
        self._run("start", "-o", f"-h 127.0.0.1,{NODE} -p {self.port} -k {self.folder}")


@pytest.fixture(scope="module", autouse=True)
def with_standby(cluster, tmp_path_factory, request):
    folder, postgres = tmp_path_factory.mktemp("tls"), PostgresForPods()
    request.addfinalizer(postgres.close)
    names = f"subjectAltName=DNS:harrow.harrow.svc,IP:{cluster.address('harrow')}"
    signing = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=harrow -keyout key -out crt -addext {names}"
    subprocess.run(
        ["openssl", *signing.split(), "-addext", "keyUsage=digitalSignature,keyCertSign"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    files = [f"--from-file={name}={folder}/{name[-3:]}" for name in ("tls.crt", "tls.key", "ca.crt")]
    url = postgres.new_database().replace("127.0.0.1", NODE)
    cluster.kubectl("create", "secret", "generic", "tls", *files)
    cluster.kubectl(
        "create", "secret", "generic", "server", f"--from-literal=url={url}", f"--from-literal=token={'t' * 32}"
    )
    cluster.kubectl("delete", "hpool", "--all")
    cluster.upgrade(
        replicas=2,
        database={"existingSecret": "server"},
        adminToken={"existingSecret": "server"},
        tls={"existingSecret": "tls"},
        persistence={"accessMode": "ReadWriteMany", "existingClaim": "harrow-data"},
        networkPolicy={"enabled": True},
        owners={"alice": {"uid": 1001, "gid": 100, "umask": "002"}},
    )
    cluster.ca_file, cluster.token, cluster.url = str(folder / "crt"), "t" * 32, cluster.url.replace("http:", "https:")
    settled(cluster)


def settled(cluster):
    def servers():
        return cluster.get("pods", "-l", "app.kubernetes.io/component=server")["items"]

    until(lambda: len(servers()) == 2 and len(cluster.leaders()) == 1, "two servers, of which one leads")

    def answers():
        with suppress(Unavailable):
            return cluster.api.whoami()

    until(answers, "the leader to get the traffic")


def test_running_tasks_outlive_a_killed_leader_and_a_rollout(cluster):
    script = held("standby$(FRAME)")
    cluster.apply(
        pool("standby", slots=2, max=1), job("standby", f"{script}; touch /frames/standby$(FRAME).done", "1,2,4")
    )
    cluster.running("standby", 2)
    (leader,) = (pod["metadata"]["name"] for pod in cluster.leaders())
    (process,) = (it for it in cluster.processes("--kubernetes=harrow") if it.environ()["HOSTNAME"] == leader)
    process.kill()
    cluster.release("standby2")
    cluster.release("standby4")
    wait_until((cluster.frames / "standby4.done").exists, "dispatch to resume", 20)
    assert len(leaders := cluster.leaders()) == 1 and leaders[0]["metadata"]["name"] != leader
    cluster.upgrade(podAnnotations={"edition": "2"})
    settled(cluster)
    assert cluster.leaders()[0]["metadata"]["annotations"]["edition"] == "2"
    cluster.release("standby1")
    cluster.complete("standby")
    assert cluster.outcomes("standby") == [["succeeded"]] * 3


def test_a_minute_without_kubernetes_stops_submissions_but_not_dispatch_and_deposes_nobody(cluster):
    script = f"[ $(FRAME) = 1 ] && {held('outage-long')}; {held('outage')}"
    cluster.apply(pool("outage", max=1, slots=2), job("outage", script, "1-5"))
    cluster.running("outage", 2)
    servers, leader = cluster.processes("--kubernetes=harrow"), cluster.leaders()[0]["metadata"]["name"]
    (api_server,) = cluster.processes("kube-apiserver")
    api_server.suspend()
    try:
        over = time.monotonic() + OUTAGE_SECONDS
        cluster.release("outage")
        until(lambda: cluster.api.job("outage")["status"]["tasks"]["done"] == 4, "dispatch to go on")
        while time.monotonic() < over - 10:
            with pytest.raises(Unavailable, match="Kubernetes cannot be reached"):
                cluster.api.edit("Job", "outage", {"priority": 1})
        with pytest.raises(Unavailable, match="Kubernetes cannot be reached"):
            cluster.api.submit(job("during", "true", pool="outage", paused=True))
    finally:
        api_server.resume()
    cluster.release("outage-long")
    cluster.complete("outage")
    assert cluster.outcomes("outage") == [["succeeded"]] * 5
    assert all(it.is_running() for it in servers) and cluster.leaders()[0]["metadata"]["name"] == leader


def test_a_pool_can_write_frames_as_the_jobs_owner(cluster):
    cluster.kubectl("label", "namespace", "harrow", "--overwrite", "pod-security.kubernetes.io/enforce=baseline")
    script = "touch /frames/owned.exr"
    cluster.apply(
        pool("owned", runAsOwner=True), job("owned", script), job("stranger", script, pool="owned", owner="bob")
    )
    cluster.complete("owned")
    frame = (cluster.frames / "owned.exr").stat()
    assert (frame.st_uid, frame.st_gid, frame.st_mode & 0o777) == (1001, 100, 0o664)
    cluster.condition("hjob", "stranger", "Failed")
    assert "bob" in cluster.api.task("stranger", 1)["reason"]


def test_uninstalling_ends_no_render_keeps_jobs_and_data_and_lets_the_namespace_go(cluster):
    cluster.apply(pool("last"), job("last", f"{held('last')}; touch /frames/last.exr"))
    (pod,) = cluster.running("last")
    cluster.run("helm", "uninstall", "harrow", "--wait")
    until(lambda: "deletionTimestamp" in cluster.pods("last")[pod]["metadata"], "the busy pod to drain")
    until(lambda: not cluster.get("deployments")["items"] and not cluster.leaders(), "the rest to go")
    cluster.release("last")
    until((cluster.frames / "last.exr").exists, "the render to finish")
    assert cluster.get("hjob", "last")["status"]["jid"]
    assert "deletionTimestamp" not in cluster.get("pvc", "harrow-data")["metadata"]
    cluster.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")  # or a blade waits an hour for a server
    cluster.kubectl("delete", "namespace", "harrow", "--timeout=90s")
