"""A small tmpfs in a mount namespace of its own. Filling it troubles nobody else, and it goes with its holder."""

import errno
import os
import subprocess
from pathlib import Path

from tests.support import unavailable


class Disk:
    def __init__(self, folder, megabytes, inodes=100_000):
        folder.mkdir()
        mount = f'mount -t tmpfs -o size={megabytes}m,nr_inodes={inodes} disk "$0" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self.holder.stdout.readline():
            self.close()
            unavailable("this system allows no private mount namespace")
        self.inside = folder  # its path for a command that starts with `enter`
        self.outside = Path(f"/proc/{self.holder.pid}/root{folder}")
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials"]

    @property
    def free(self):
        found = os.statvfs(self.outside)
        return found.f_bavail * found.f_frsize

    def fill(self, leaving=0):
        with open(self.outside / "filler", "ab", buffering=0) as filler:
            try:
                while (excess := self.free - leaving) > 0:
                    filler.write(bytes(min(excess, 2**20)))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def make_room(self):
        (self.outside / "filler").unlink()

    def close(self):
        self.holder.communicate()
