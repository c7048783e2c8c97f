"""Two servers on one PostgreSQL database and one data folder."""

import signal

import pytest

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


def test_a_leader_exits_when_the_database_restarts(start_farm, request):
    request.addfinalizer((postgres := Postgres()).close)
    farm = start_farm("--database", postgres.new_database())
    jid = farm.submit(job("true"))
    postgres.crash()
    postgres.start()
    assert farm.server.wait() == 1
    assert farm.start().status(jid)["phase"] == "Pending"
