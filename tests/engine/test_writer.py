"""A batch goes in wholly or not at all, and one that is likely to be slow stays off the event loop."""

import asyncio
import threading
from contextlib import closing

import pytest
from sqlalchemy.exc import DBAPIError

from harrow.errors import Unavailable
from harrow_engine import writer as writer_module
from harrow_engine.logs import Logs
from harrow_engine.store import lease
from harrow_engine.store.batch import ROWS_PER_STATEMENT, Batch
from harrow_engine.store.database import Database, connect
from harrow_engine.writer import FEW_ROWS, Writer
from tests.support.store import open_store


@pytest.fixture
def database(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as database:
        yield database


def batch(events, **others):
    return Batch({"event": [(1, 0.0, "alice", "say", f"{number} ? %s $1") for number in range(events)], **others})


def stored(database, query):
    with database.reader() as connection:
        return connection.exec_driver_sql(query).scalars().all()


def document(name, body="1"):
    return "kind", name, body, 1


@pytest.mark.parametrize("events", [1, ROWS_PER_STATEMENT - 2, 3 * ROWS_PER_STATEMENT])
def test_a_batch_of_any_size_is_one_transaction_and_keeps_its_order(database, events):
    removal = {"remove document": [("kind", "old")]}
    database.commit(Batch({"document": [document("old")]}))
    with pytest.raises(DBAPIError):
        database.commit(batch(events, **removal, document=[document("new")[:3]]))
    assert stored(database, "SELECT detail FROM event") == []
    assert stored(database, "SELECT name FROM document WHERE kind = 'kind'") == ["old"]

    database.commit(batch(events, **removal, document=[document("new")]))
    with pytest.raises(KeyError), database.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM event")
        raise KeyError
    assert stored(database, "SELECT detail FROM event ORDER BY number") == [f"{n} ? %s $1" for n in range(events)]
    assert stored(database, "SELECT name FROM document WHERE kind = 'kind'") == ["new"]


@pytest.mark.parametrize("events", [1, 3 * ROWS_PER_STATEMENT])
@pytest.mark.parametrize("detail", [None, "\ud800"])
def test_a_row_that_is_never_taken_keeps_out_only_its_owners_rows(database, events, detail):
    rows = batch(events, document=[document("sound"), document("unsound", detail)])
    rows.rows["event"] += [(2, 0.0, "bob", "say", "sound"), (2, 0.0, "bob", "say", detail)]
    assert database.commit(rows).keys() == {2, ("kind", "unsound")}
    assert stored(database, "SELECT jid FROM event") == [1] * events
    assert stored(database, "SELECT name FROM document WHERE kind = 'kind'") == ["sound"]


@pytest.mark.parametrize("events", [1, 3 * ROWS_PER_STATEMENT])
def test_a_commit_that_finds_its_session_ended_gives_up_the_lead_for_good(postgres, tmp_path, events, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 1000)  # or a renewal might find it first
    deposed = []
    with closing(Database(connect(tmp_path, postgres.new_database()), deposed.append)) as database:
        assert database.lead()
        leader = "pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND datname = current_catalog"
        assert stored(database, f"SELECT pg_terminate_backend(pid, 30000) FROM {leader}") == [True]
        with pytest.raises(DBAPIError):
            database.commit(batch(events))
        assert len(deposed) == 1
        with pytest.raises(Unavailable):
            database.commit(batch(events))
        assert stored(database, "SELECT detail FROM event") == []


def test_only_a_small_batch_for_an_idle_and_quick_local_store_is_written_on_the_event_loop(
    database, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer_module, "QUICK_SECONDS", 1000)
    commit, on_loop = database.commit, []

    def noting_the_thread(rows):
        on_loop.append(threading.current_thread() is threading.main_thread())
        commit(rows)

    async def scenario(writer):
        await writer.commit(batch(1), {})
        await writer.commit(batch(FEW_ROWS + 1), {})
        writer.last_seconds = 1000
        await writer.commit(batch(1), {})
        purged = threading.Event()
        purging = asyncio.create_task(writer.run(purged.wait))
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_soon(purged.set)
        await writer.commit(batch(1), {})
        await purging

    database.commit = noting_the_thread
    with closing(Writer(database, Logs(tmp_path, "%j/%t"))) as writer:
        asyncio.run(scenario(writer))
    assert on_loop == [database.is_local, False, False, False]
