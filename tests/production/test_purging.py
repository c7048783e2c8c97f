"""A purge and a restore of the same job, whichever comes first, leave no job with part of its record."""

import asyncio
from contextlib import closing

import pytest

from harrow import resources
from harrow.errors import NotFound
from harrow_engine import retention
from harrow_engine.desk import Desk
from harrow_engine.engine import Engine
from harrow_engine.identity import Principal
from harrow_engine.intake import Intake
from harrow_engine.logs import Logs
from harrow_engine.settings import Settings
from harrow_engine.specs import StoredSpecs
from harrow_engine.store import queries
from tests.support.processes import job
from tests.support.store import open_store

ADMIN = Principal("admin", "admin")


def test_a_job_restored_during_a_round_of_cleaning_is_spared_unless_its_purge_has_begun(tmp_path, database_url):
    async def scenario(database):
        settings = Settings.parse({"storage": {"keepDeletedDays": 0}})
        engine = Engine(settings, database, Logs(tmp_path, settings.storage.log_template))
        intake, loop, events = Intake(engine), asyncio.create_task(engine.run()), asyncio.get_running_loop()
        desk, purging, go_on = Desk(engine, intake, StoredSpecs(intake)), asyncio.Queue(), asyncio.Event()
        for _ in range(2):
            await desk.delete((await desk.submit(resources.Job.parse(job("true")), ADMIN)).resource, ADMIN)

        def remove_slowly(_owner, jid, _tids):
            events.call_soon_threadsafe(purging.put_nowait, jid)
            asyncio.run_coroutine_threadsafe(go_on.wait(), events).result(30)

        engine.logs.remove = remove_slowly
        cleaning = asyncio.create_task(retention.clean(desk))
        begun = await purging.get()
        with pytest.raises(NotFound):
            await desk.restore(begun, ADMIN)
        other = await desk.restore(3 - begun, ADMIN)
        go_on.set()
        await cleaning
        assert (await engine.read(queries.job_row, other.jid)).live
        loop.cancel()
        await asyncio.wait([loop])

    with closing(open_store(tmp_path, database_url)) as database:
        asyncio.run(scenario(database))
