"""A base queue played by shell commands, which misbehaves as a test tells it to."""

import subprocess

from tests.support import wait_until
from tests.support.processes import HARROW


class Queue:
    """A job is a file that holds its state. Nothing runs until a test runs the script beside it."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = {
            "submit": [
                *self.shell('cat > $$.sh; echo "$@" > $$.args; echo WAIT > $$.job; echo "Job <$$> queued"'),
                "$(POOL)",
                "--cpus=$(CPUS)",
                "--gpus=$(GPUS)",
            ],
            "status": self.shell('[ ! -e down ] || exit 9; for f in *.job; do echo "${f%.job} `cat $f`"; done'),
            "cancel": [*self.shell('rm -f "$1.job"'), "$(JOB)"],
            "jobIdPattern": r"Job <(\d+)>",
            "states": {"wait": "queued", "crashed": "failed", "preempted": "evicted", "oom": "memory"},
            "blade": [HARROW, "blade"],
            "checkSeconds": 0.05,
        }

    def shell(self, script):
        return ["sh", "-c", f'cd "$0"; {script}', str(self.folder)]

    def jobs(self):
        return sorted(self.folder.glob("*.job"))

    def next_job(self, *others):
        return wait_until(lambda: [it for it in self.jobs() if it not in others and it.read_text()], "a job")[0]

    def start(self, queued):
        return subprocess.Popen(["sh", queued.with_suffix(".sh")], stderr=subprocess.PIPE)
