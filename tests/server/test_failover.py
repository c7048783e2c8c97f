"""Two servers on one PostgreSQL database and one data folder."""

import signal

import pytest

from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import wait_until
from tests.support.postgres import Postgres
from tests.support.processes import Farm, job


@pytest.fixture
def pair(start_farm, postgres, tmp_path):
    arguments = "--database", postgres.new_database()
    leader, standby = start_farm(*arguments), Farm(tmp_path, *arguments)
    standby.data = leader.data
    yield leader, standby.start()
    standby.close()


def test_a_standby_is_ready_serves_nothing_and_takes_over_from_a_killed_leader(pair):
    leader, standby = pair
    jid = leader.submit(job("true"))
    assert standby.api.get(f"/jobs/{jid}").status_code == 503
    leader.kill_server()
    wait_until(standby.leads, seconds=20)
    standby.blade()
    assert standby.wait(jid)["phase"] == "Succeeded"


def test_a_frozen_leader_is_deposed_and_exits_without_writing(pair):
    leader, standby = pair
    leader.server.send_signal(signal.SIGSTOP)
    wait_until(standby.leads, seconds=20)
    assert standby.submit(job("true", name="new")) == 1
    leader.server.send_signal(signal.SIGCONT)
    assert leader.server.wait() == 1
    assert "lost the database" in leader.output("server")
    standby.kill_server()
    wait_until(standby.start().leads)
    assert standby.api.get("/jobs/1").json()["metadata"]["name"] == "new"


FREEZING_AT_A_LOG = """
    import os, signal, harrow_engine.logs.attempt_log as logs, harrow_engine.store.lease as lease
    def frozen(*arguments, usual=logs.AttemptLog._open, **options):
        print("freezing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        return usual(*arguments, **options)
    logs.AttemptLog._open = frozen
    lease.Lease._keep = lambda self: None  # whose thread might otherwise be the first to wake
    lease.LEASE_SECONDS, lease.RENEW_SECONDS = 3, 0.5
"""


def test_a_leader_that_froze_on_its_way_to_a_log_adds_nothing_to_it(start_farm, postgres, tmp_path, request):
    arguments = "--database", postgres.new_database()
    leader, standby = start_farm(*arguments, prelude=FREEZING_AT_A_LOG), Farm(tmp_path, *arguments)
    request.addfinalizer(standby.close)
    standby.data = leader.data
    with ScriptedBlade(leader, "node1") as blade:
        leader.submit(job("render"))
        key = blade.hear("run")["key"]
        blade.say(line := output(key, b"a line\n"))
        leader.until(lambda: "freezing" in leader.output("server"))
        wait_until(standby.start().leads, seconds=20)
        with ScriptedBlade(standby, "node1", attempts=[(key, 1)]) as again:
            again.say(line, result(key))
            standby.wait(1)
        leader.server.send_signal(signal.SIGCONT)
        assert leader.server.wait() == 1
    assert standby.log(1, 1).count("a line") == 1


def test_a_leader_exits_when_the_database_restarts(start_farm, request):
    request.addfinalizer((postgres := Postgres()).close)
    farm = start_farm("--database", postgres.new_database())
    jid = farm.submit(job("true"))
    postgres.crash()
    postgres.start()
    assert farm.server.wait() == 1
    assert farm.start().status(jid)["phase"] == "Pending"
