"""The server outlives its loops' errors, a clock that is set, and a database that it cannot write."""

import glob
import socket
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from harrow_engine.store.database import connect
from harrow_engine.store.lease import LEASE_SECONDS
from tests.production.scripted_blade import ScriptedBlade, result
from tests.support import unavailable
from tests.support.postgres import Postgres
from tests.support.processes import Farm, job

FAILING_TWICE = """
import pkgutil
holder = pkgutil.resolve_name({holder!r})
def fail_twice(*arguments, usual=getattr(holder, {name!r}), failures=[1, 2], **options):
    if failures:
        raise RuntimeError(f"planted {{failures.pop()}}")
    return usual(*arguments, **options)
setattr(holder, {name!r}, fail_twice)
"""


@pytest.mark.faulty
@pytest.mark.parametrize(
    "function",
    [
        "harrow_engine.farm.turn.dispatch",
        "harrow_engine.store.saving.batch_of",
        "harrow_engine.retention.clean",
        "harrow_engine.elastic.planner.Planner.plan",
        "harrow_engine.elastic.hooks.site.Hooks.reload",
        "harrow_engine.job_cache.JobCache.archive_idle",
        "harrow_api.metrics.Metrics._count",
        "harrow_cli.server.settings.SettingsSource._versions",
    ],
)
def test_a_loop_that_fails_goes_on(start_farm, function):
    holder, _, name = function.rpartition(".")
    settings = {
        "storage": {"cleanEverySeconds": 0.1},
        "pools": {"default": {"blades": {"max": 1, "maxIdleSeconds": 0}}},
    }
    farm = start_farm("--local-blades", settings=settings, prelude=FAILING_TWICE.format(holder=holder, name=name))
    jid = farm.submit(job("true", ttlSecondsAfterFinished=0))
    farm.until(lambda: farm.api.get(f"/jobs/{jid}").status_code == 404, "the job to run and expire")
    farm.until(lambda: "planted 1" in farm.output("server") and not farm.api.get("/blades").json()["items"])


def test_delays_end_on_time_and_dates_follow_when_the_clock_steps_back(tmp_path, monkeypatch):
    library = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
    if not library:
        unavailable("libfaketime is not installed")
    (offset := tmp_path / "offset").write_text("+0")
    failures = {"sickSeconds": 3, "noLicenceDelaySeconds": 3}
    farm = Farm(tmp_path, settings={"failures": failures, "branches": {"/slow": {"maxTasksPerSecond": 2}}})
    with closing(farm):
        with monkeypatch.context() as faked:
            faked.setenv("LD_PRELOAD", library)
            faked.setenv("FAKETIME_TIMESTAMP_FILE", str(offset))
            for name in "FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC":
                faked.setenv(name, "1")
            faked.setenv("FAKETIME_FORCE_MONOTONIC_FIX", "0")
            farm.start()
        with ScriptedBlade(farm, "dying") as dying:
            orphaned = farm.submit(job("true", name="orphaned"))
            dying.hear("run")
        farm.blade()
        licence = {"name": "a", "command": ["sh", "-c", "[ -e had ] || { touch had; exit 9; }"], "noLicenceCodes": [9]}
        waiting = [orphaned, farm.submit(job(steps=[licence])), farm.submit(job("true", frames="1-8", branch="/slow"))]
        passed = (datetime.now(UTC) - timedelta(minutes=30)).isoformat()
        dated = farm.submit(job("true", after=passed, paused=True))
        farm.until(lambda: "no licence" in farm.tasks(waiting[1])[0]["reason"])
        offset.write_text("-1h")
        assert [farm.wait(jid)["phase"] for jid in waiting] == ["Succeeded"] * 3
        behind = datetime.now(UTC).timestamp() - farm.api.get("/summary").json()["time"]
        assert behind == pytest.approx(3600, abs=60)
        assert farm.api.post(f"/jobs/{dated}/resume").json()["status"]["conditions"][0]["reason"] == "WaitingForTime"
        offset.write_text("+1h")
        assert farm.wait(dated)["phase"] == "Succeeded"
        lost = [it["detail"] for it in farm.api.get("/events").json()["items"] if it["action"] == "lose"]
        assert lost == ["blade dying was silent for 3 s"]


def test_a_server_that_cannot_write_is_not_ready_and_keeps_its_blades_and_readers(farm):
    probe = farm.client(None, root="")
    with ScriptedBlade(farm, "node1") as blade:
        jid = farm.submit(job("render"))
        key = blade.hear("run")["key"]
        with closing(sqlite3.connect(farm.data / "harrow.db")) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            blade.say(result(key))
            farm.until(lambda: probe.get("/readyz").status_code == 503)
            assert probe.get("/readyz").text == "the store cannot be written: database is locked\n"
            assert probe.get("/healthz").is_success
            assert [it["jid"] for it in farm.api.get("/board").json()["items"]] == [jid]
            assert farm.api.get("/blades/node1").json()["state"] == "idle"
        assert blade.hear("acknowledge")["key"] == key
    assert probe.get("/readyz").is_success


@pytest.mark.parametrize("option", ["", "?target_session_attrs=any"])
def test_a_server_on_a_replica_never_leads(start_farm, postgres, tmp_path, option):
    url = postgres.new_database()
    leader = start_farm("--database", url)
    with closing(Postgres(replica_of=postgres)) as replica:
        on_replica = url.replace(f":{postgres.port}/", f":{replica.port}/") + option
        with closing(Farm(tmp_path, "--database", on_replica)) as farm:
            farm.launch()
            farm.until(lambda: "read-only" in farm.output("server"))
            client = farm.client(leader.token, root="")
            assert [client.get(it).status_code for it in ("/healthz", "/readyz", "/api/v1/whoami")] == [200, 503, 503]


def test_a_leader_whose_database_turns_read_only_gives_up_the_lead(start_farm):
    with closing(Postgres()) as postgres:
        farm = start_farm("--database", postgres.new_database())
        with (postgres.folder / "data/postgresql.auto.conf").open("a") as settings:
            settings.write("default_transaction_read_only = on\n")
        farm.sql("SELECT pg_reload_conf()")
        farm.until(lambda: farm.sql("SHOW transaction_read_only") == [("on",)])
        with ScriptedBlade(farm, "node1"):
            assert farm.server.wait(30) == 1
        assert "read-only" in farm.output("server")


def test_a_database_host_that_dies_owing_an_answer_is_noticed_within_the_lease(postgres, tmp_path):
    store = connect(tmp_path, postgres.new_database())
    with store.connect() as connection:
        descriptor = connection.connection.driver_connection.fileno()
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as link:
            assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < LEASE_SECONDS
            assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 1000 * LEASE_SECONDS
    store.dispose()
