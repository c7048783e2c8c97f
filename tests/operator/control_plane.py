"""A real etcd and Kubernetes API server, on loopback. No controller, scheduler or kubelet acts on what they hold."""

import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import yaml

from harrow.resources.common import API_VERSION
from tests.operator.helm import TOOLS
from tests.support import unavailable, wait_until
from tests.support.processes import free_port
from tests.support.tls import self_signed

CRDS = Path(__file__).parents[2] / "crds"


class Refused(Exception):
    """Kubernetes answered with an error."""


class ControlPlane(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.processes = folder, free_port(), {}
        self.certificate, self.key = self_signed(folder)

    def start(self):
        token, (store, peers) = secrets.token_hex(16), (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # which would refuse a loopback address
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self.key}",
        )
        self.http = self.enter_context(
            httpx.Client(
                base_url=f"https://127.0.0.1:{self.port}",
                headers={"Authorization": f"Bearer {token}"},
                verify=ssl.create_default_context(cafile=self.certificate),
                timeout=30,
                trust_env=False,
            )
        )
        wait_until(lambda: self._answers("/readyz"), "the API server to be ready", 90)
        self._install_crds()
        return self

    def _spawn(self, name, *arguments):
        program = shutil.which(name, path=f"{TOOLS}/bin:{os.environ['PATH']}") or unavailable(
            f"{name} is not installed; `hack/cluster install` gets it"
        )
        command = ["setpriv", "--pdeathsig=KILL", program, *arguments]  # so that it never outlives the tests
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env={"PATH": os.defpath})
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def _answers(self, path):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-4000:]
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success

    def _install_crds(self):
        crds = [yaml.load(file.read_text(), yaml.CSafeLoader) for file in CRDS.glob("*.yaml")]
        for crd in crds:
            self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
        kinds = {crd["spec"]["names"]["kind"] for crd in crds}

        def served():
            return self._answers(f"/apis/{API_VERSION}") and self._discover(API_VERSION).keys() == kinds

        wait_until(served, "the CRDs to be served")
        groups = [group["preferredVersion"]["groupVersion"] for group in self.call("GET", "/apis")["groups"]]
        self.kinds = {}
        for version in *groups, "v1", API_VERSION:  # the last wins, so a Job is Harrow's
            self.kinds |= self._discover(version)

    def _discover(self, version):
        """The path of each kind's collection, with a place for the namespace."""
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        return {
            it["kind"]: f"{root}/namespaces/{{}}/{it['name']}" if it["namespaced"] else f"{root}/{it['name']}"
            for it in self.call("GET", root)["resources"]
            if "/" not in it["name"]
        }

    def call(self, method, path, body=None, content_type="application/json", **query):
        reply = self.http.request(method, path, json=body, params=query, headers={"Content-Type": content_type})
        if not reply.is_success:
            raise Refused(f"{reply.status_code}: {reply.json()['message']}")
        return reply.json()


class Namespace:
    """A new namespace, as the cluster's admin sees it. Kinds are spelled as in a manifest."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"farm-{secrets.token_hex(4)}"
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})

    def path(self, kind, *below):
        return "/".join([self.plane.kinds[kind].format(self.name), *below])

    def apply(self, *manifests):
        """As `kubectl apply --server-side --force-conflicts` does. Returns the last as it was stored."""
        options = {"fieldManager": "kubectl", "force": "true", "fieldValidation": "Strict"}
        for manifest in manifests:
            path = self.path(manifest["kind"], manifest["metadata"]["name"])
            stored = self.plane.call("PATCH", path, manifest, "application/apply-patch+yaml", **options)
        return stored

    def patch(self, kind, *name, **fields):
        """Merges fields, such as `spec=`. A subresource may follow the name."""
        path = self.path(kind, *name)
        return self.plane.call("PATCH", path, fields, "application/merge-patch+json", fieldValidation="Strict")

    def delete(self, kind, name, **options):
        self.plane.call("DELETE", self.path(kind, name), options)

    def get(self, kind, name):
        """None if there is no such object."""
        return next(iter(self.list(kind, fieldSelector=f"metadata.name={name}")), None)

    def list(self, kind, **selectors):
        return self.plane.call("GET", self.path(kind), **selectors)["items"]

    def status(self, kind, name):
        return self.get(kind, name).get("status", {})

    def conditions(self, kind, name):
        """By type, and only those that speak of the latest spec."""
        body = self.get(kind, name)
        conditions = body.get("status", {}).get("conditions", [])
        return {it["type"]: it for it in conditions if it["observedGeneration"] == body["metadata"]["generation"]}

    def token(self, account, **spec):
        return self.plane.call("POST", self.path("ServiceAccount", account, "token"), {"spec": spec})["status"]["token"]

    def run_pod(self, deployment, name):
        """Makes one pod of a Deployment and reports it running, in place of the controllers and a kubelet."""
        template = deployment["spec"]["template"]
        metadata, spec = template["metadata"] | {"name": name}, template["spec"] | {"nodeName": "node"}
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        return self.patch("Pod", name, "status", status={"phase": "Running"})
