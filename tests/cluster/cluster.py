"""The cluster that hack/cluster has started and deployed to, as its users see it."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from harrow import Client
from tests.support import wait_until

CHART = Path(__file__).parents[2] / "charts/harrow"
PATIENCE = 120


def manifest(kind, name, **spec):
    return {"apiVersion": "harrow.farm/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def template(image="local/busybox:1", **fields):
    renderer = {"name": "render", "image": image, "volumeMounts": [{"name": "frames", "mountPath": "/frames"}]}
    volumes = [{"name": "frames", "persistentVolumeClaim": {"claimName": "frames"}}]
    return {"spec": {"containers": [renderer], "volumes": volumes} | fields}


def pool(name, **blades):
    return manifest("Pool", name, blades={"template": template(), "borrow": "none", "maxIdleSeconds": 2} | blades)


def job(name, script, frames="1", step=None, **spec):
    """In the pool of the same name, unless another is given."""
    steps = [{"name": "render", "frames": frames, "command": ["sh", "-c", script]} | (step or {})]
    return manifest("Job", name, **{"owner": "alice", "pool": name, "poolExclusive": True, "steps": steps} | spec)


def held(gate):
    """A script that runs until `Cluster.release(gate)`."""
    return f"until [ -e /frames/{gate} ]; do sleep 0.3; done"


def until(condition, what):
    """Each look starts kubectl or makes a request, so they are spaced out."""
    return wait_until(lambda: condition() or time.sleep(0.4), what, PATIENCE)


class Cluster:
    def __init__(self):
        self.state = Path(os.environ["HARROW_TEST_CLUSTER"])
        self.frames = self.state / "volumes/frames"
        self.ca_file = None
        self.connect()

    def connect(self):
        (leader,) = self.leaders()
        self.url = f"http{'s' * bool(self.ca_file)}://{self.address('harrow')}:8080"
        self.token = self.kubectl("exec", leader["metadata"]["name"], "--", "cat", "/data/token").strip()

    def address(self, service):
        return self.get("service", service)["spec"]["clusterIP"]

    def upgrade(self, **values):
        self.run(
            "helm",
            "upgrade",
            "harrow",
            CHART,
            "--reuse-values",
            "--wait",
            "--timeout=2m",
            "--values=-",
            text=json.dumps(values),
        )

    def leaders(self):
        return self.get("pods", "-l", "harrow.farm/leader")["items"]

    @property
    def api(self):
        """A Service follows its pods a moment after Kubernetes shows them, so this waits until it connects."""

        def connects():
            with suppress(OSError), socket.create_connection((urlsplit(self.url).hostname, 8080), timeout=2):
                return True

        wait_until(connects, "the server's Service to connect", PATIENCE)
        return Client(self.url, self.token, self.ca_file)

    def attempt(self, program, *arguments, text=None):
        command = [program, f"--kubeconfig={self.state}/kubeconfig", *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def run(self, program, *arguments, text=None):
        result = self.attempt(program, *arguments, text=text)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def kubectl(self, *arguments, text=None):
        return self.run("kubectl", *arguments, text=text)

    def apply(self, *manifests):
        self.kubectl("apply", "-f", "-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))

    def patch(self, kind, name, **spec):
        self.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def pods(self, pool):
        return {pod["metadata"]["name"]: pod for pod in self.get("pods", "-l", f"harrow.farm/pool={pool}")["items"]}

    def condition(self, kind, name, condition, status="True", reason=None):
        def found():
            conditions = self.get(kind, name).get("status", {}).get("conditions", [])
            matches = (it for it in conditions if (it["type"], it["status"]) == (condition, status))
            return next((it for it in matches if reason in (None, it["reason"])), None)

        return until(found, f"{kind} {name} to have {condition}={status}")

    def events(self, name):
        events = self.get("events", f"--field-selector=involvedObject.name={name}")["items"]
        return {event["reason"]: event["message"] for event in events}

    def complete(self, name):
        self.kubectl("wait", f"hjob/{name}", "--for=condition=Complete", f"--timeout={PATIENCE}s")

    def running(self, name, count=1):
        """The pods of the job's running tasks, once there are this many."""

        def pods():
            known = any(it["metadata"]["name"] == name for it in self.api.jobs())
            found = [task["last"]["blade"] for task in self.api.tasks(name, state="active")] if known else []
            return found if len(found) == count else None

        return until(pods, f"{count} tasks of {name} to run")

    def outcomes(self, name):
        """Of each attempt, for each task."""
        tasks = (self.api.task(name, task["tid"]) for task in self.api.tasks(name))
        return [[attempt["outcome"] for attempt in task["history"]] for task in tasks]

    def log(self, name, tid=1):
        return b"".join(self.api.log(name, tid)).decode()

    def release(self, gate):
        (self.frames / gate).touch()

    def emptied(self, pool):
        until(lambda: not self.pods(pool), f"pool {pool} to have no pods")

    def processes(self, argument):
        """Those of the cluster, its pods' included, that have this argument."""
        everything = psutil.Process(int((self.state / "pid").read_text())).children(recursive=True)
        return [it for it in everything if it.is_running() and argument in _arguments(it)]


def _arguments(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
