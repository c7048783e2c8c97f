"""Harrow on real pods, beside a bare pod and an Indexed Job. It replaces any test cluster that is up."""

import json
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from hack.benchmarks import Row, duration, seconds
from tests.cluster.cluster import Cluster, job, pool, template, until
from tests.support import wait_until

SCRIPT = Path(__file__).parents[1] / "cluster"
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def measure():
    """The cluster is reached only from its own network, so the measuring is done by a child in there."""
    if subprocess.run([SCRIPT, "up"], stdout=sys.stderr).returncode:
        yield Row("On Kubernetes", "not run: the test cluster did not start")
        return
    try:
        subprocess.run([SCRIPT, "deploy"], stdout=subprocess.DEVNULL, check=True)
        lines = subprocess.check_output([SCRIPT, "run", sys.executable, "-m", __name__], text=True).splitlines()
        yield from (Row(*json.loads(line)) for line in lines)
    finally:
        subprocess.run([SCRIPT, "down"], check=True)


def bare_pod(*command):
    user = {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = template(restartPolicy="Never", securityContext=user, automountServiceAccountToken=False)["spec"]
    spec["containers"][0] |= {"command": command, "securityContext": RESTRICTED}
    return spec


def create(cluster, manifest):
    cluster.kubectl("apply", "-f", "-", text=json.dumps(manifest))


def to_the_end(cluster, kind, manifest):
    def run():
        create(cluster, manifest)
        cluster.kubectl("wait", kind, manifest["metadata"]["name"], "--for=condition=Complete", "--timeout=15m")

    took = seconds(run)
    cluster.kubectl("delete", kind, manifest["metadata"]["name"], "--cascade=foreground")
    return took


def indexed_job(cluster, count, *command):
    spec = {"completionMode": "Indexed", "completions": count, "parallelism": 8}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "indexed"}}
    return to_the_end(cluster, "job.batch", manifest | {"spec": spec | {"template": {"spec": bare_pod(*command)}}})


def harrow_job(cluster, name, count, *command):
    return to_the_end(cluster, "hjob", job(name, "", f"1-{count}", {"command": command}))


def first_task(cluster):
    def until_it_runs(manifest_for):
        name = f"first-{uuid.uuid4().hex[:8]}"
        manifest = manifest_for(name, f"touch /frames/{name}")
        return seconds(lambda: (create(cluster, manifest), wait_until((cluster.frames / name).exists)))

    def as_pod(name, script):
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": bare_pod("sh", "-c", script)}

    cluster.apply(pool("cold", maxIdleSeconds=1))
    rounds = []
    for _ in range(5):
        rounds.append((until_it_runs(as_pod), until_it_runs(lambda name, script: job(name, script, pool="cold"))))
        cluster.emptied("cold")
    bare, harrow = map(statistics.median, zip(*rounds, strict=True))
    figures = f"**{duration(harrow)}**; a bare pod {duration(bare)}"
    return Row("From `kubectl apply` to the first task, on a pool at zero", figures, "1.5 s more", harrow - bare <= 1.5)


def from_zero(cluster):
    cluster.apply(pool("burst", max=8))
    harrow = harrow_job(cluster, "burst", 200, "sleep", "1")
    cluster.emptied("burst")
    indexed = indexed_job(cluster, 200, "sleep", "1")
    figures = f"**{duration(harrow)}**, {indexed / harrow:.2f}x; Indexed Job {duration(indexed)}"
    return Row("200 one-second tasks, from zero pods to at most 8", figures, "2x", indexed >= 2 * harrow)


def on_warm_pods(cluster):
    cluster.apply(pool("warm", min=8, max=8))
    until(lambda: len(list(cluster.api.blades(pool="warm"))) == 8, "eight blades")
    harrow = 2000 / statistics.median(harrow_job(cluster, "warm", 2000, "true") for _ in range(5))
    cluster.kubectl("delete", "hpool", "warm")
    cluster.emptied("warm")
    indexed = 80 / indexed_job(cluster, 80, "true")
    figures = f"**{harrow:.0f} a second**, {harrow / indexed:.0f}x; Indexed Job of 80 pods {indexed:.2f} a second"
    return Row("2,000 no-op tasks by `kubectl apply`, on 8 warm pods", figures, "300x", harrow >= 300 * indexed)


def idle_resources(cluster):
    def versions():
        columns = "custom-columns=:.metadata.resourceVersion,:.status.jid"
        jobs = cluster.kubectl("get", "hjob", "--no-headers", "-o", columns)
        others = cluster.kubectl("get", "hpool,hbranch,htier,hlimit", "--no-headers", "-o", columns)
        return "<none>" not in jobs and (jobs + others).splitlines()

    def restarted():
        with suppress(httpx.TransportError):
            return not old.is_running() and client.get(f"{cluster.url}/readyz").is_success

    api = cluster.api
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(api.submit, (job(f"idle-{n}", "true", pool="default", paused=True) for n in range(5000))))
    before = until(versions, "each to have its status")
    (old,) = cluster.processes("--kubernetes=harrow")
    old.kill()
    with httpx.Client(trust_env=False) as client:
        wait_until(restarted, "the server to be in step", 120)
    (new,) = cluster.processes("--kubernetes=harrow")
    took = time.time() - new.create_time()
    time.sleep(75)  # in which the server looks at every one of them, and lists them all again
    writes = len(set(versions()) - set(before))
    figures = f"**{writes} writes**; in step **{duration(took)}** after the process starts"
    return Row("5,000 Job resources, idle", figures, "no writes; 10 s", not writes and took <= 10)


if __name__ == "__main__":
    for benchmark in first_task, from_zero, on_warm_pods, idle_resources:
        print(json.dumps(benchmark(Cluster())), flush=True)
