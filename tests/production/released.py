"""The released Harrow, installed from this repository's history into an environment of its own."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.support import unavailable

COMMIT = "4386457f9dc65e71f3c85e859cad43cd8a098f2d"
REPOSITORY = Path(__file__).parents[2]
CACHE = Path(f"/var/tmp/harrow-releases-{os.getuid()}")

CLIENT = """
import collections.abc, json, sys
from harrow import Client, HarrowError

client = Client()
for line in sys.stdin:
    method, arguments, options = json.loads(line)
    try:
        value = getattr(client, method)(*arguments, **options)
        if method == "log":
            value = b"".join(value).decode()
        reply = {"value": list(value) if isinstance(value, collections.abc.Iterator) else value}
    except (HarrowError, TimeoutError) as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(reply), flush=True)
"""


def install():
    """Returns the path of its `harrow`. Only the first call on a machine has anything to do."""
    CACHE.mkdir(mode=0o700, exist_ok=True)
    home = CACHE / f"{COMMIT}-{sys.implementation.cache_tag}"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((home / "complete").exists() and (home / "bin/python").exists()):
            shutil.rmtree(home, ignore_errors=True)
            _install_into(home)
            (home / "complete").touch()
    return str(home / "bin/harrow")


def _install_into(home):
    uv = Path(sys.executable).with_name("uv")
    with tempfile.TemporaryDirectory() as source:
        archive = _need("the released commit", "git", "-C", REPOSITORY, "archive", COMMIT)
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        _need("uv", uv, "venv", "--python", sys.executable, home)
        options = ["--compile-bytecode", "--python", home]
        _need("the release's dependencies", uv, "pip", "install", *options, f"{source}[postgres]")


def _need(what, *command):
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError as error:
        unavailable(f"cannot get {what}: {error}")
    except subprocess.CalledProcessError as error:
        unavailable(f"cannot get {what}: {error.stderr.decode()}")


class ClientError(Exception):
    """The released client raised one of its errors."""


class ReleasedUser(ExitStack):
    """Has the methods of the released `Client`, which lives in one process throughout. Iterators come as lists."""

    def __init__(self, harrow, farm, token):
        super().__init__()
        self.harrow = harrow
        env = os.environ | {"HARROW_URL": farm.url, "HARROW_TOKEN": token}
        self._options = {"env": env, "cwd": farm.folder, "text": True, "stdout": subprocess.PIPE}
        self._client = self._spawn(Path(harrow).with_name("python"), "-I", "-c", CLIENT, stdin=subprocess.PIPE)

    def _spawn(self, *command, **options):
        process = self.enter_context(subprocess.Popen(list(map(str, command)), **self._options, **options))
        self.callback(process.kill)
        return process

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, /, *arguments, **options):
        print(json.dumps([method, arguments, options]), file=self._client.stdin, flush=True)
        reply = json.loads(self._client.stdout.readline())
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply["value"]

    def begin(self, *arguments):
        """Starts a command of the released CLI, and returns its process."""
        return self._spawn(self.harrow, *arguments)

    def cli(self, *arguments):
        """The output of a command of the released CLI, which has to succeed."""
        output = (process := self.begin(*arguments)).communicate()[0]
        assert process.returncode == 0, (arguments, output)
        return output
