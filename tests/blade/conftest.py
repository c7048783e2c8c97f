"""A real blade process, and a small engine for it to talk to."""

import itertools
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from harrow_blade.messages import ACKNOWLEDGE_OUTPUT_EVERY, MAX_FRAME_BYTES, SOCKET_PATH, pack, unpack
from tests.support import wait_until


class Engine:
    def __init__(self, folder, tls=None):
        self.folder = folder
        self.token, self.status, self.refusal = "secret", None, None
        self.acknowledging, self.with_welcome = True, []
        self.messages, self.logs, self.denied = [], defaultdict(bytearray), 0
        self.socket, self.blades = None, []
        self._tids = itertools.count(1)
        self._server = serve(
            self._serve, "127.0.0.1", 0, process_request=self._admit, max_size=MAX_FRAME_BYTES, ssl=tls
        )
        self.port = self._server.socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://localhost:{self.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _admit(self, socket, request):
        allowed = request.path == SOCKET_PATH and request.headers["Authorization"] == f"Bearer {self.token}"
        if self.status or not allowed:
            self.denied += 1
            return socket.respond(self.status or 401, "no")
        return None

    def _serve(self, socket):
        confirmed = defaultdict(int)
        with suppress(ConnectionClosed):
            for frame in socket:
                for message in unpack(frame):
                    if replies := self._answer(message, confirmed):
                        socket.send(pack(replies))
                    if message["type"] == "hello":
                        self.socket = socket
                    self.messages.append(message)

    def _answer(self, message, confirmed):
        key = message.get("key")
        if message["type"] == "hello":
            return [self.refusal or {"type": "welcome", "heartbeat_seconds": 0.2}, *self.with_welcome]
        if message["type"] == "output":
            log, offset = self.logs[key], message["offset"]
            assert offset <= len(log)
            log[offset : offset + len(message["data"])] = message["data"]
            if self.acknowledging and len(log) - confirmed[key] >= ACKNOWLEDGE_OUTPUT_EVERY:
                confirmed[key] = len(log)
                return [{"type": "logged", "key": key, "size": len(log)}]
        if message["type"] == "result" and self.acknowledging:
            return [{"type": "acknowledge", "key": key}]
        return None

    def start_blade(self, *flags, env=None, program=(sys.executable, "-m", "harrow_blade"), wait=True, **options):
        base = {"PATH": os.defpath, "HARROW_URL": self.url, "HARROW_TOKEN": "secret"}
        with open(self.folder / "blade.err", "ab") as errors:
            blade = subprocess.Popen(
                [*program, "--name", "node12", *map(str, flags)],
                env=base | (env or {}),
                stderr=errors,
                cwd=self.folder,
                **options,
            )
        self.blades.append(blade)
        if wait:
            wait_until(lambda: self.seen("hello") or blade.poll() is not None, "a hello")
            assert blade.poll() is None, self.said()
        return blade

    def said(self):
        return (self.folder / "blade.err").read_text()

    def send(self, kind, **fields):
        self.socket.send(pack([{"type": kind, **fields}]))

    def seen(self, kind, key=None):
        return [each for each in self.messages if each["type"] == kind and key in (None, each.get("key"))]

    def start(self, command, **fields):
        """A string is a shell script."""
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        run = {"key": ("uid", next(self._tids), 1), "jid": 7, "owner": "alice", "env": {}, "slots": 1} | fields
        self.send("run", argv=argv, **run)
        return run["key"]

    def result(self, key):
        result = wait_until(lambda: self.seen("result", key), f"the result of {key}")[0]
        assert result["output_size"] == len(self.logs[key])
        return result | {"log": self.logs[key].decode(errors="replace")}

    def run(self, command, **fields):
        return self.result(self.start(command, **fields))

    def printed(self, key, lines=1):
        wait_until(lambda: self.logs[key].count(b"\n") >= lines, "output")
        return self.logs[key].decode().split()

    def go_away(self, status=503):
        self.status, denied = status, self.denied
        self.socket.close()
        wait_until(lambda: self.denied > denied, "the blade to try again")

    def come_back(self):
        hellos = len(self.seen("hello"))
        self.status = None
        return wait_until(lambda: self.seen("hello")[hellos:], "a reconnect")[0]

    def close(self):
        for blade in self.blades:
            if blade.poll() is None:
                for agent in psutil.Process(blade.pid).children():
                    with suppress(psutil.NoSuchProcess):
                        agent.kill()
                blade.wait(10)
        self._server.shutdown()


@pytest.fixture
def make_engine(tmp_path):
    engines = []

    def make(**options):
        engines.append(Engine(tmp_path, **options))
        return engines[-1]

    yield make
    for each in engines:
        each.close()


@pytest.fixture
def engine(make_engine):
    return make_engine()


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """An engine with one blade, shared by tests that only run commands."""
    shared = Engine(tmp_path_factory.mktemp("farm"))
    shared.start_blade("--slots", 8, env={"FROM_IMAGE": "yes", "HARROW_OTHER": "private"})
    yield shared
    shared.close()
