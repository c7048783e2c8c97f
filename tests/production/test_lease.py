"""The lead passes on even where none of PostgreSQL's own timeouts runs."""

from contextlib import closing

import psycopg

from harrow_engine.store import lease
from harrow_engine.store.database import Database, connect
from tests.support import wait_until


def test_a_standby_takes_over_from_a_leader_that_fell_silent_in_mid_statement(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    url = postgres.new_database()
    with closing(psycopg.connect(url, autocommit=True)) as leader:
        leader.execute("SELECT pg_advisory_lock(%s)", [lease._LOCK_KEY])
        leader.pgconn.enter_pipeline_mode()
        leader.pgconn.send_query_params(b"SELECT 1", None)  # without the Sync message that would end it
        leader.pgconn.send_flush_request()
        leader.pgconn.flush()
        with closing(Database(connect(tmp_path, url), on_deposed=print)) as standby:
            assert not standby.lead()
            wait_until(standby.lead, "the standby to lead", 10)
