"""Purging deleted jobs. A purge and a restore, whichever comes first, leave no job with part of its record."""

import asyncio

import pytest

from harrow import resources
from harrow.errors import Invalid, NotFound
from harrow_engine import retention
from harrow_engine.store import queries, reading
from tests.support.processes import job
from tests.support.store import ADMIN, running_desk


@pytest.fixture
def play(tmp_path, database_url, monkeypatch):
    """Runs a scenario on a desk whose jobs 1 and 2 have ended, have been deleted, and are due to be purged."""
    monkeypatch.setattr(retention, "JOBS_AT_ONCE", 1)

    async def run(scenario):
        async with running_desk(tmp_path, database_url, storage={"keepDeletedDays": 0, "keepFinishedDays": 1}) as desk:
            for _ in range(2):
                submitted = await desk.submit(resources.Job.parse(job("true")), ADMIN)
                await desk.act(submitted, "skip", ADMIN, [1])
                await desk.delete(submitted.resource, ADMIN)
            await scenario(desk)

    return lambda scenario: asyncio.run(run(scenario))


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


def test_a_purge_waits_for_a_restore_that_is_reading_the_job(play):
    async def scenario(desk):
        read, cleaning, removed = desk.engine.read, [], []

        async def clean_before_reading_tasks(query, *arguments):
            if query is reading.read_layout:
                cleaning.append(asyncio.create_task(retention.clean(desk)))
                while not removed:
                    await asyncio.sleep(0.01)
                await asyncio.wait(cleaning, timeout=0.5)  # it ends only if it does not wait
            return await read(query, *arguments)

        desk.engine.read, desk.engine.logs.remove = clean_before_reading_tasks, lambda _, jid, __: removed.append(jid)
        restored = await desk.restore(2, ADMIN)
        await cleaning[0]
        assert (restored.jid, restored.phase, removed) == (2, "Succeeded", [1])

    play(scenario)


def test_a_job_that_is_purged_while_its_resource_is_created_does_not_run_anew(play):
    async def scenario(desk):
        create = desk.specs.create

        async def clean_and_create(resource):
            await retention.clean(desk)
            return await create(resource)

        desk.specs.create = clean_and_create
        with pytest.raises(Invalid, match="job 1 has been purged"):
            await desk.restore(1, ADMIN)
        assert not desk.farm.jobs

    play(scenario)


def test_a_job_that_had_expired_is_kept_anew_once_it_is_restored(play):
    async def scenario(desk):
        restored = await desk.restore(1, ADMIN)
        restored.ended -= 2 * retention.DAY
        await retention.clean(desk)
        assert restored.deleted is None
        restored.memo.restored -= retention.DAY
        await retention.clean(desk)
        assert restored.deleted

    play(scenario)


def test_a_job_that_is_deleted_and_restored_while_its_logs_are_removed_stays_restored(play):
    async def scenario(desk):
        await desk.apply(resources.Job.parse(job("true", name="applied")), ADMIN)
        applied, events = desk.farm.find_job("applied"), asyncio.get_running_loop()
        await desk.act(applied, "skip", ADMIN, [1])
        applied.ended -= 2 * retention.DAY

        async def delete_and_restore():
            await desk.delete(applied.resource, ADMIN)
            await desk.restore(applied.jid, ADMIN)

        def remove(_owner, jid, _tids):
            if jid == applied.jid and applied.deleted is None:
                asyncio.run_coroutine_threadsafe(delete_and_restore(), events).result(30)

        desk.engine.logs.remove = remove
        await retention.clean(desk)
        row = await desk.engine.read(queries.job_row, applied.jid)
        assert row and row.deleted is None

    play(scenario)
