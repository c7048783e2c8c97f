"""One round: a new farm is put under load and faults, left to recover, and questioned."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from tests.chaos.faults import Faults
from tests.chaos.ledger import Evidence
from tests.chaos.load import Load
from tests.chaos.rig import Rig
from tests.support import wait_until

RECOVERY_SECONDS = 300  # what is unfinished so long after the last fault is stuck


def run_round(folder, database, seed, *, faults, tasks, frames, without=()):
    """At least so many faults, spread over at least so many tasks. Returns the evidence and a tally."""
    with Rig(folder, database, megabytes=48 + tasks // 50) as rig:
        load, trouble, enough = Load(rig.start(), frames), Faults(rig, Random(seed), without), threading.Event()

        def feed():
            while not enough.wait(0.2):
                load.top_up()

        with ThreadPoolExecutor(1) as thread:
            feeding = thread.submit(feed)
            try:
                struck = 0
                # Each burst waits for work to go on, so that no later fault can shake loose what an earlier one stuck.
                while _goes_on(load, tasks // faults):
                    if struck >= faults and load.tasks >= tasks and trouble.each_was_tried:
                        break
                    for _ in range(trouble.chance.randint(1, 3)):
                        trouble.strike()
                        struck += 1
                        time.sleep(trouble.chance.uniform(0, 0.5))
            finally:
                trouble.heal()
                enough.set()
            feeding.result()
        evidence = gather(rig, load, trouble.harms)
    outcomes = Counter(f"attempts {attempt['outcome']}" for _, _, attempt in evidence.attempts())
    return evidence, trouble.done + outcomes + Counter(faults=trouble.done.total(), tasks=load.tasks)


def _goes_on(load, tasks):
    goal = load.progress + tasks
    return _comes_true(lambda: load.progress >= goal)


def _comes_true(condition):
    with suppress(AssertionError):
        return wait_until(condition, seconds=RECOVERY_SECONDS)


def gather(rig, load, harms):
    def in_use():
        busy = [blade for blade in rig.insist("GET", "/blades")["items"] if blade["freeSlots"] != blade["slots"]]
        return busy + [limit for limit in rig.insist("GET", "/limits")["items"] if limit["status"]["inUse"]]

    _comes_true(lambda: not load.watch() and not in_use())
    acknowledged = {job["metadata"]["name"]: job["metadata"]["uid"] for job in load.acknowledged}
    crashes = [member.name for member in rig.members if "Traceback" in member.log.read_text()]
    ledger = load.ledger.read_text().splitlines()
    restarts = [start for server in rig.servers for start in server.starts[1:]]
    return Evidence(load.frames, acknowledged, load.accounts(), ledger, dict(harms), restarts, in_use(), crashes)
