"""What Harrow is timed against. Each runs `count` copies of a command on `SLOTS` slots, side by side or as a chain."""

import logging
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import get_context
from pathlib import Path

SLOTS = 8
# The quickest of the layouts and settings that were tried. Its defaults, with one worker, take over a third longer.
DASK_WORKERS = 2
DASK_SETTINGS = {
    "distributed.scheduler.worker-saturation": "inf",  # every task is sent to a worker at once, ahead of a free thread
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
}


def spawn_loop(argv, count, chain=False):
    """The limit: no scheduling, no store, no logs."""
    quiet, running = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)], set()

    def wait_for_one():
        while (pid := os.wait()[0]) not in running:
            pass
        running.remove(pid)

    for _ in range(count):
        if len(running) == (1 if chain else SLOTS):
            wait_for_one()
        running.add(os.posix_spawn(argv[0], argv, {}, file_actions=quiet))
    while running:
        wait_for_one()


def _run(argv, *_):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE if len(argv) > 1 else None).stdout


@contextmanager
def dask():
    """A thread for each slot. State is in memory."""
    from dask import config
    from distributed import Client, LocalCluster, wait

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options |= {"n_workers": DASK_WORKERS, "threads_per_worker": SLOTS // DASK_WORKERS}
    with config.set(DASK_SETTINGS), LocalCluster(**options) as cluster, Client(cluster) as client:

        def run(argv, count, chain=False):
            futures = [] if chain else client.map(_run, [argv] * count, pure=False)
            for _ in range(count if chain else 0):
                futures = [client.submit(_run, argv, *futures, pure=False)]
            wait(futures)
            assert all(future.status == "finished" for future in futures)

        yield run


class _StillRunning(Exception):
    pass


def _give_up_unless_over(jobs):
    if not all(job["completed"] for job in jobs.values()):
        raise _StillRunning


@cache
def _hyperqueue_cluster():
    from hyperqueue import LocalCluster
    from hyperqueue.cluster import WorkerConfig

    os.environ["RUST_LOG"] = "error"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # its banner
    cluster = LocalCluster(worker_config=WorkerConfig(SLOTS))
    return cluster, cluster.client()


def _run_on_hyperqueue(folder, argv, count, chain=False):
    from hyperqueue import Job

    client, job, previous = _hyperqueue_cluster()[1], Job(), []
    log = f"{folder}/%{{JOB_ID}}-%{{TASK_ID}}" if "echo" in argv[0] else None
    for left in reversed(range(count)):
        stdout = log if left else f"{folder}/last"
        previous = [job.program(argv, stdout=stdout, stderr=None, deps=previous if chain else ())]
    submitted = client.submit(job)
    # Its own wait looks once a second, and asking more often slows it. So ask only after its last task.
    Path(folder, "last").read_bytes()
    while True:
        with suppress(_StillRunning):
            assert not client.connection.wait_for_jobs((submitted.id,), _give_up_unless_over)
            return
        time.sleep(0.0005)


@contextmanager
def hyperqueue():
    """The server and worker that its Python package embeds. State is in memory, and a silent task gets no log.

    It forks for each task, so it gets a small process of its own.
    """
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        os.mkfifo(f"{folder}/last")
        try:
            yield lambda *arguments: pool.submit(_run_on_hyperqueue, folder, *arguments).result(600)
        finally:
            pool.submit(os._exit, 0)  # it ignores SIGTERM, and its threads would keep the process alive
