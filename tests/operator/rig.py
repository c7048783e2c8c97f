"""A real `harrow serve --kubernetes`, with what the chart would give its pod, and a relay on its way to Kubernetes."""

import os
import secrets
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from harrow.resources.common import merge_patch
from harrow_operator.blades.manifests import AUDIENCE, POOL_LABEL
from tests.chaos.relay import Relay
from tests.operator.control_plane import Namespace
from tests.operator.helm import render
from tests.support import unavailable
from tests.support.processes import Farm

POD = "harrow-0"
UNSHARE = ["unshare", "--mount", "--uts", *(["--map-root-user"] if os.getuid() else [])]
# Only the server sees this mount and this name. Without DNS, it can find no real cluster.
ENTER_POD = f"""set -e; hostname {POD}
    mount --no-mtab --bind run /var/run; mount --no-mtab --bind nsswitch.conf /etc/nsswitch.conf; exec "$@" """
# kopf dials the Service's name on port 443 whatever the environment says, so it is told the address.
FIND_KUBERNETES = """
import dataclasses, os, kopf
os.environ.update(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT="{port}")
def log_in(usual=kopf.login_with_service_account, **given):
    return dataclasses.replace(usual(**given), server="https://127.0.0.1:{port}")
kopf.login_with_service_account = log_in
"""


class OperatedFarm(Farm):
    """`kube` is its namespace, which holds everything that the chart installs."""

    def __init__(self, folder, plane, *arguments, settings=None):
        if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
            unavailable("the server needs a mount namespace of its own, which this machine does not allow")
        self.kube = kube = Namespace(plane)
        kube.apply(*render("--namespace", kube.name, "--set", "crds.install=false"))
        kube.run_pod(kube.get("Deployment", "harrow"), POD)
        charted = yaml.safe_load(kube.get("ConfigMap", "harrow")["data"]["settings.yaml"])
        super().__init__(folder, "--kubernetes", kube.name, *arguments, settings=merge_patch(charted, settings or {}))
        self.relay = Relay(lambda: plane.port)
        (account := folder / "run/secrets/kubernetes.io/serviceaccount").mkdir(parents=True)
        (account / "token").write_text(kube.token("harrow"))
        (account / "namespace").write_text(kube.name)
        shutil.copy(plane.certificate, account / "ca.crt")
        (folder / "nsswitch.conf").write_text("hosts: files\n")

    def server_program(self, prelude):
        prelude = FIND_KUBERNETES.format(port=self.relay.port) + prelude
        return [*UNSHARE, "sh", "-c", ENTER_POD, "sh", *super().server_program(prelude)]

    def condition(self, kind, name, condition, status="True"):
        """Waits until Kubernetes shows it for the latest spec, and returns it."""

        def found():
            it = self.kube.conditions(kind, name).get(condition)
            return it and it["status"] == status and it

        return self.until(found, f"{kind} {name} to have {condition}={status}")

    def jid(self, name):
        return self.until(lambda: self.kube.status("Job", name).get("jid"), f"job {name} to have a jid")

    def job_names(self):
        """As the server knows them."""
        return [it["metadata"]["name"] for it in self.api.get("/jobs").raise_for_status().json()["items"]]

    def deployments(self, pool):
        return self.kube.list("Deployment", labelSelector=f"{POOL_LABEL}={pool}")

    def blade_pod(self, pool):
        """Waits until the pool wants a pod, and makes it. Returns the `name` and `token` that its blade joins with."""
        wanted = self.until(lambda: [it for it in self.deployments(pool) if it["spec"]["replicas"]], f"{pool} to grow")
        name = f"{pool}-{secrets.token_hex(3)}"
        pod = {"kind": "Pod", "name": name, "uid": self.kube.run_pod(wanted[0], name)["metadata"]["uid"]}
        return {"name": name, "token": self.kube.token("harrow-blade", audiences=[AUDIENCE], boundObjectRef=pod)}

    @contextmanager
    def _diverted(self, target):
        usual, self.relay.target = self.relay.target, target
        self.relay.cut()
        try:
            yield
        finally:
            self.relay.target = usual

    def outage(self):
        """Within it, the server's connections to Kubernetes are dropped. The test's own still work."""

        def refuse():
            raise ConnectionRefusedError

        return self._diverted(refuse)

    @contextmanager
    def proxy_answering(self, page):
        """Within it, each of the server's requests gets this HTML with status 200. Yields those answered so far."""
        answered = []

        class Page(BaseHTTPRequestHandler):
            def answer(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(page)))
                self.end_headers()
                self.wfile.write(page)

            def log_request(self, *_):
                answered.append(f"{self.command} {self.path}")

            do_GET = do_POST = do_PATCH = do_DELETE = answer

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.kube.plane.certificate, self.kube.plane.key)
        with ThreadingHTTPServer(("127.0.0.1", 0), Page) as proxy:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
            threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
            try:
                with self._diverted(lambda: proxy.server_port):
                    yield answered
            finally:
                proxy.shutdown()

    def close(self):
        super().close()
        self.relay.close()
