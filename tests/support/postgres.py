"""A real PostgreSQL server, on loopback."""

import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support import unavailable
from tests.support.processes import free_port


class Postgres:
    def __init__(self, replica_of=None):
        self.control = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
        if not self.control:
            unavailable("PostgreSQL is not installed")
        self.folder, self.port = Path(tempfile.mkdtemp(dir="/var/tmp")), free_port()
        self.user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        if replica_of:
            program = Path(self.control).resolve().with_name("pg_basebackup")
            copy = [program, "--write-recovery-conf", "--checkpoint=fast"]
            source = ["--dbname", f"postgresql://harrow@127.0.0.1:{replica_of.port}/postgres"]
            subprocess.run([*copy, *source, "--pgdata", "data"], user=self.user, cwd=self.folder, check=True)
        else:
            self._run("init", "-o", "--username=harrow --auth=trust --encoding=UTF8 --locale=C --no-sync")
        self.start()

    def _run(self, *arguments):
        command = [self.control, "--pgdata", self.folder / "data", "--log", self.folder / "log", "--silent", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("start", "-o", f"-h 127.0.0.1 -p {self.port} -k {self.folder}")

    def crash(self):
        self._run("stop", "--mode=immediate")

    def new_database(self):
        """Returns its URL."""
        name, server = f"farm_{uuid.uuid4().hex}", f"postgresql://harrow@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)
