"""A real `harrow serve`, with real blades, on loopback."""

import os
import socket
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psycopg
import yaml

from tests.support import wait_until

HARROW = str(Path(sys.executable).with_name("harrow"))
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def job(*command, name="job", frames=None, steps=None, **spec):
    """A manifest with one step, unless `steps` is given."""
    steps = steps or [{"name": "main", "command": list(command)} | ({} if frames is None else {"frames": frames})]
    return {
        "apiVersion": "harrow.farm/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"steps": steps, **spec},
    }


def constant(name, value):
    """A line for a prelude, which changes a module's constant. The server does not start if there is no such name."""
    return f"import unittest.mock; unittest.mock.patch({name!r}, {value!r}).start()\n"


ARCHIVING_AT_ONCE = constant("harrow_engine.job_cache.IDLE_SECONDS", 0.05)


class Farm:
    """`api` is an admin's client, rooted at /api/v1. `harrow` is the program that it starts from now on."""

    def __init__(self, folder, *arguments, settings=None):
        self.folder, self.data, self.port = folder, folder / "data", free_port()
        self.certificate = (settings or {}).get("server", {}).get("tlsCertificate")
        self.url = f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"
        self.settings_file = folder / "settings.yaml"
        self.settings_file.write_text(yaml.safe_dump(settings or {}))
        self.arguments = ["--settings", str(self.settings_file), *map(str, arguments)]
        self.harrow, self.prelude = HARROW, ""
        self.processes, self.clients = [], []

    def launch(self, prelude=""):
        """Starts the server without waiting for it. `prelude` is Python, which runs first in that process."""
        self.prelude = textwrap.dedent(prelude)
        self.server = self.spawn(
            "server", "serve", "--data", self.data, "--listen", f"127.0.0.1:{self.port}", *self.arguments
        )

    def server_program(self, prelude):
        if not prelude:
            return [self.harrow]
        script = f"{prelude}\nimport runpy; runpy.run_path({self.harrow!r}, run_name='__main__')"
        return [Path(self.harrow).with_name("python"), "-P", "-c", script]

    def start(self, prelude=""):
        self.launch(prelude)

        def ready():
            with suppress(httpx.TransportError):
                return probe.get("/readyz").is_success

        probe = self.client(None, root="")
        self.until(ready, "the server to answer", 60)
        self.token = (self.data / "token").read_text().strip()
        self.api = self.client(self.token)
        return self

    def until(self, condition, what="the condition", seconds=30):
        """Like `wait_until`, but fails at once if the server ends."""

        def holds():
            assert self.server.poll() is None, f"the server has ended:\n{self.output('server')}"
            return condition()

        return wait_until(holds, what, seconds)

    def leads(self):
        with suppress(httpx.TransportError):
            return self.api.get("/whoami").is_success

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def spawn(self, name, *arguments, env=None):
        program = self.server_program(self.prelude) if name == "server" else [self.harrow]
        with (self.folder / f"{name}.log").open("ab") as log:
            command, env = [*program, *map(str, arguments)], os.environ | (env or {})
            self.processes.append(
                subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=self.folder, start_new_session=True)
            )
        return self.processes[-1]

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def client(self, token, root="/api/v1"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.clients.append(
            httpx.Client(base_url=self.url + root, headers=headers, timeout=90, trust_env=False, verify=False)
        )
        return self.clients[-1]

    def new_token(self, name, role="user"):
        return self.api.post("/tokens", json={"name": name, "role": role}).raise_for_status().json()["token"]

    def blade(self, *arguments, name="blade1", slots=2, token=None):
        """Returns its process once it has joined."""
        env = {"HARROW_URL": self.url, "HARROW_TOKEN": token or (self.data / "blade-token").read_text().strip()}
        process = self.spawn(name, "blade", "--name", name, "--slots", slots, *arguments, env=env)
        wait_until(lambda: self.api.get(f"/blades/{name}").json().get("state", "sick") != "sick", f"{name} to join")
        return process

    def submit(self, manifest):
        reply = self.api.post("/jobs", json=manifest)
        assert reply.is_success, reply.text
        return reply.json()["status"]["jid"]

    def status(self, jid):
        return self.api.get(f"/jobs/{jid}").raise_for_status().json()["status"]

    def wait(self, jid):
        """The job's status once it has ended."""
        status = self.api.get(f"/jobs/{jid}", params={"wait": 60}).raise_for_status().json()["status"]
        assert status["phase"] in ("Succeeded", "Failed"), status
        return status

    def tasks(self, jid):
        return self.api.get(f"/jobs/{jid}/tasks", params={"limit": 10_000}).raise_for_status().json()["items"]

    def log(self, jid, tid):
        return self.api.get(self.url + self.api.get(f"/jobs/{jid}/tasks/{tid}").json()["log"]).raise_for_status().text

    def sql(self, statement, *values):
        """Runs a statement on the store from outside, and returns its rows. Values are marked with `?`."""
        url = self.arguments[self.arguments.index("--database") + 1] if "--database" in self.arguments else ""
        with closing(psycopg.connect(url) if url else sqlite3.connect(self.data / "harrow.db", timeout=60)) as store:
            cursor = store.execute(statement.replace("?", "%s") if url else statement, values or ())
            rows = cursor.fetchall() if cursor.description else []
            store.commit()
        return rows

    def wait_until_archived(self):
        """For a server started with ARCHIVING_AT_ONCE."""
        self.until(lambda: not self.sql("SELECT jid FROM job WHERE live AND ended IS NOT NULL"), "jobs to be archived")

    def close(self):
        for client in self.clients:
            client.close()
        for process in reversed(self.processes):
            process.kill()
            process.wait()
