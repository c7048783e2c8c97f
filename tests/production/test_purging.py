"""Purging deleted jobs. A purge and a restore, whichever comes first, leave no job with part of its record."""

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


@pytest.fixture
def play(tmp_path, database_url):
    """Runs a scenario on a desk whose jobs 1 and 2 have ended, have been deleted, and are due to be purged."""

    async def run(scenario, database):
        settings = Settings.parse({"storage": {"keepDeletedDays": 0, "keepFinishedDays": 1}})
        engine = Engine(settings, database, Logs(tmp_path, settings.storage.log_template))
        intake, loop = Intake(engine), asyncio.create_task(engine.run())
        desk = Desk(engine, intake, StoredSpecs(intake))
        for _ in range(2):
            submitted = await desk.submit(resources.Job.parse(job("true")), ADMIN)
            await desk.act(submitted, "skip", ADMIN, [1])
            await desk.delete(submitted.resource, ADMIN)
        await scenario(desk)
        loop.cancel()
        await asyncio.wait([loop])

    with closing(open_store(tmp_path, database_url)) as database:
        yield lambda scenario: asyncio.run(run(scenario, database))


def test_a_job_restored_during_a_round_of_cleaning_is_spared_unless_its_purge_has_begun(play):
    async def scenario(desk):
        events, purging, go_on = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        def remove_slowly(*_):
            events.call_soon_threadsafe(purging.set)
            asyncio.run_coroutine_threadsafe(go_on.wait(), events).result(30)

        desk.engine.logs.remove = remove_slowly
        cleaning = asyncio.create_task(retention.clean(desk))
        await purging.wait()
        with pytest.raises(NotFound):
            await desk.restore(1, ADMIN)
        await desk.restore(2, ADMIN)
        go_on.set()
        await cleaning
        assert (await desk.engine.read(queries.job_row, 2)).deleted is None

    play(scenario)


def test_a_log_that_cannot_be_removed_keeps_no_other_job_and_is_tried_again(play, caplog):
    async def scenario(desk):
        asked = []

        def remove(_owner, jid, _tids):
            asked.append(jid)
            if len(asked) == 1:
                raise PermissionError(13, "Permission denied", "T1.log")

        desk.engine.logs.remove = remove
        for _ in range(3):
            await retention.clean(desk)
        assert asked == [1, 2, 1]

    play(scenario)
    assert "logs of job 1 cannot be removed" in caplog.text
