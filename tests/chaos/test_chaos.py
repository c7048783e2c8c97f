"""A short run on each database, and proof that the checks can fail. hack/chaos makes the long run."""

import copy
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chaos.ledger import violations
from tests.chaos.load import Load
from tests.chaos.rig import Rig
from tests.chaos.run import gather, run_round
from tests.support import wait_until

pytestmark = pytest.mark.timeout(420)

LEASE_LONG = "freeze the server for long", "silence a connection to the database for long"  # they halt all work


def forgetful_round(folder):
    """The planted fault: commits that a crash takes back, as on a disk that lies about syncing."""
    with Rig(folder, "sqlite", megabytes=48) as rig:
        load, store = Load(rig.start(), frames=5), rig.disk.outside / "harrow.db-wal"
        earlier = store.stat().st_size
        load.top_up()
        wait_until(lambda: not load.watch())
        with store.open("r+b") as file:
            file.truncate(earlier)
        rig.leader.process.kill()
        return gather(rig, load, {})


@pytest.fixture(scope="module")
def rounds(tmp_path_factory):
    """They mostly wait for faults to pass, so they run side by side."""
    with ThreadPoolExecutor() as pool:
        short = {"seed": 7, "faults": 20, "tasks": 400, "frames": 50, "without": LEASE_LONG}
        begun = {
            it: pool.submit(run_round, tmp_path_factory.mktemp(it), it, **short) for it in ("sqlite", "postgresql")
        }
        return begun | {"forgetful": pool.submit(forgetful_round, tmp_path_factory.mktemp("forgetful"))}


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_fault_loses_doubles_reorders_or_strands_work(rounds, database):
    evidence, tally = rounds[database].result()
    assert list(violations(evidence)) == []
    assert tally["attempts succeeded"] >= tally["tasks"] >= 400
    assert tally["faults"] >= 20


def test_a_store_that_forgets_what_it_acknowledged_is_caught(rounds):
    assert {line.partition(":")[0] for line in violations(rounds["forgetful"].result())} == {"job lost", "ran twice"}


def start_early(evidence, step, count):
    marks = [mark for mark, task, attempt in evidence.attempts() if task["step"] == step and attempt["exitCode"] == 0]
    early = {f"start {mark}" for mark in marks[:count]}
    evidence.ledger.sort(key=lambda line: line not in early)


def first_task(evidence):
    return evidence.jobs["shot1"]["tasks"][0]


def logged_task(evidence):
    """One with a single attempt and a whole log, which a full disk may have denied the first."""
    tasks = (task for job in evidence.jobs.values() for task in job["tasks"])
    return next(task for task in tasks if task["attempts"] == 1 and "\nended " in task["output"])


def change_log(evidence, pattern, replacement):
    task = logged_task(evidence)
    task["output"] = re.sub(pattern, replacement, task["output"])


def lose_log(evidence, disk_was_full, told):
    logged_task(evidence)["output"] = ""
    evidence.harms["disk"], evidence.restarts = [(0, math.inf)] * disk_was_full, []
    for job in evidence.jobs.values():
        job["events"] = [{"action": "lose output"}] * told


FORGERIES = [
    ("ran twice", lambda it: it.ledger.append(it.ledger[0])),
    ("ran twice", lambda it: first_task(it)["history"][0].update(outcome="lost", blade="blade1")),
    ("wrong result", lambda it: first_task(it)["history"].append(first_task(it)["history"][-1])),
    ("wrong result", lambda it: setattr(it, "ledger", [line.replace("/13/1 7", "/13/1 0") for line in it.ledger])),
    ("dependency broken", lambda it: start_early(it, "comp", 1)),
    ("dependency broken", lambda it: start_early(it, "movie", 1)),
    ("limit broken: 6 tasks held licence", lambda it: start_early(it, "render", 6)),
    ("log damaged", lambda it: change_log(it, "ended", "\0" * 5)),
    ("log damaged", lambda it: change_log(it, "ended .*\n", "")),
    ("log damaged", lambda it: change_log(it, "began .*\n", r"\g<0>\g<0>")),
    ("log cut", lambda it: lose_log(it, disk_was_full=True, told=False)),
    ("log cut", lambda it: lose_log(it, disk_was_full=False, told=True)),
    ("stuck", lambda it: it.jobs["shot1"]["status"].update(phase="Running")),
    ("stuck", lambda it: it.in_use.append("licence")),
]


@pytest.mark.parametrize(("promise", "forge"), FORGERIES)
def test_each_broken_promise_is_noticed(rounds, promise, forge):
    forge(evidence := copy.deepcopy(rounds["sqlite"].result()[0]))
    assert any(line.startswith(promise) for line in violations(evidence))
