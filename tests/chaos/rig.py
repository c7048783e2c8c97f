"""A farm of real processes, each started again when it dies, with a relay on every connection."""

import os
import secrets
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress

import httpx
import psutil
import yaml

from tests.chaos.disk import Disk
from tests.chaos.relay import Relay
from tests.support import wait_until
from tests.support.postgres import Postgres
from tests.support.processes import HARROW, free_port

BLADES, SLOTS = 4, 3
SICK_SECONDS = 8


class Member:
    def __init__(self, log, command, env, port=None):
        self.name, self.log, self.command, self.env, self.port = log.stem, log, list(map(str, command)), env, port
        self.in_hand = threading.Lock()  # held while a fault is being done to it
        self.starts = []
        self.start()

    def start(self):
        self.starts.append(time.time())
        with self.log.open("ab") as log:
            env = os.environ | self.env
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=env, process_group=0)

    def revive(self):
        if self.process.poll() is not None:
            self.start()

    def family(self):
        """A server, or a blade's supervisor and agent. Not the tasks."""
        with suppress(psutil.NoSuchProcess):
            first = psutil.Process(self.process.pid)
            return [first, *(child for child in first.children() if child.name() != "sh")]
        return []

    def close(self):
        self.process.kill()
        self.process.wait()


class Rig(ExitStack):
    def __init__(self, folder, database, megabytes):
        super().__init__()
        self.folder, self.database, self.megabytes = folder, database, megabytes
        self.members, self.postgres, self.over = [], None, threading.Event()

    def start(self):
        self.disk = self._own(Disk(self.folder / "disk", self.megabytes))
        token, settings = secrets.token_hex(), self.folder / "settings.yaml"
        settings.write_text(yaml.safe_dump({"failures": {"sickSeconds": SICK_SECONDS, "maxBladeLosses": 1000}}))
        self.http = self._own(httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False))
        serve = [*self.disk.enter, HARROW, "serve", "--data", self.disk.inside, "--settings", settings]
        self.servers, self.database_relays = [], []
        for store in self._stores():
            port, name = free_port(), f"server{len(self.servers) + 1}"
            command = [*serve, *store, "--listen", f"127.0.0.1:{port}"]
            self.servers.append(self._add(name, command, {"HARROW_ADMIN_TOKEN": token}, port))
        self.leader = self.servers[0]
        keeper = threading.Thread(target=self._keep)
        keeper.start()
        try:
            blade_token = self.insist("POST", "/tokens", json={"name": "chaos", "role": "blade"})["token"]
            self.relays = {}
            for number in range(1, BLADES + 1):
                relay = self._own(Relay(lambda: self.leader.port))
                env = {"HARROW_URL": f"http://127.0.0.1:{relay.port}", "HARROW_TOKEN": blade_token}
                command = [HARROW, "blade", "--name", f"blade{number}", "--slots", SLOTS, "--exit-with-parent"]
                self.relays[self._add(f"blade{number}", command, env)] = relay
        finally:
            self.callback(keeper.join)
            self.callback(self.over.set)
        wait_until(lambda: len(self.insist("GET", "/blades")["items"]) == BLADES, "the blades", 120)
        return self

    def _stores(self):
        if self.database == "sqlite":
            return [[]]
        self.postgres = self._own(Postgres())
        url = self.postgres.new_database().replace(f":{self.postgres.port}/", "/")
        self.database_relays = [self._own(Relay(lambda: self.postgres.port)) for _ in ("leader", "standby")]
        return [["--database", f"{url}?port={relay.port}"] for relay in self.database_relays]

    def _own(self, thing):
        return self.enter_context(closing(thing))

    def _add(self, name, *how):
        self.members.append(member := self._own(Member(self.folder / f"{name}.log", *how)))
        return member

    def _keep(self):
        """What Kubernetes would do: restart the dead, and send traffic to the leader."""
        while not self.over.wait(0.2):
            for member in self.members:
                member.revive()
            for server in self.servers if self.postgres else ():
                with suppress(httpx.TransportError):
                    if self.http.get(f"http://127.0.0.1:{server.port}/api/v1/whoami", timeout=0.5).is_success:
                        self.leader = server

    def ask(self, method, path, **options):
        """The leader's reply, or None if there is none to be had just now."""
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self.leader.port}/api/v1{path}"
            reply = self.http.request(method, url, timeout=20, **options)
            return None if reply.status_code == 503 else reply

    def insist(self, method, path, **options):
        return wait_until(lambda: self.ask(method, path, **options), path, 180).raise_for_status().json()
