"""The engine on a real store, on both databases."""

import asyncio
import gc
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlmodel import SQLModel

from harrow import resources
from harrow.errors import Conflict
from harrow_engine import job_cache, status
from harrow_engine.farm import blades
from harrow_engine.farm.failures import Result
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.capacity import Capacity
from harrow_engine.store import queries
from tests.support.processes import job
from tests.support.store import ADMIN, open_store, running_desk


@pytest.fixture
def running(tmp_path, database_url):
    return lambda: running_desk(tmp_path, database_url)


def join(desk, slots=1, held=None, **facts):
    return blades.join(desk.farm, BladeFacts("blade", "blade", Capacity(slots), **facts), held or {})


async def finish_all(desk, blade, result):
    await desk.engine.commit()
    for key in list(blade.attempts):
        blades.report(desk.farm, blade, key, result)
    await desk.engine.commit()


def test_the_migrations_build_the_schema_that_the_tables_declare(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as database, database.reader() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []


def test_a_store_from_a_newer_release_is_refused(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as database, database.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match="newer Harrow"):
        open_store(tmp_path, database_url)


def test_a_blade_hears_of_an_assignment_or_an_acknowledgement_only_once_it_is_in_the_store(running):
    async def scenario():
        async with running() as desk:
            heard = []

            def link(orders):
                with desk.engine.database.reader() as connection:
                    [row] = queries.tasks_and_attempts(connection, 1, [1])[1][1]
                heard.extend((order.verb, row.outcome, row.peak_memory) for order in orders)

            desk.engine.links[blade := join(desk)] = link
            await desk.submit(resources.Job.parse(job("true")), ADMIN)
            await finish_all(desk, blade, Result(0, peak_memory=2**40))
            assert heard == [("run", "", None), ("acknowledge", "succeeded", 2**40)]

    asyncio.run(scenario())


def test_an_assignment_that_was_never_sent_is_sent_after_a_restart_and_a_repeated_result_changes_nothing(running):
    async def scenario():
        async with running() as desk:
            join(desk)
            key = (await desk.submit(resources.Job.parse(job("true")), ADMIN)).attempts[1].key
        async with running() as desk:
            blade = join(desk)
            assert [order[:2] for order in desk.farm.changes.orders[blade]] == [("run", key)]
            await finish_all(desk, blade, Result(0))
        async with running() as desk:
            blade = join(desk, held={key: 1})
            blades.report(desk.farm, blade, key, Result(1))
            assert (desk.farm.jobs[1].phase, blade.free.slots) == ("Succeeded", 1)

    asyncio.run(scenario())


def test_a_finished_job_leaves_memory_and_comes_back_whole(running, monkeypatch):
    monkeypatch.setattr(job_cache, "IDLE_SECONDS", 0.01)

    async def scenario():
        async with running() as desk:
            blade = join(desk, slots=3)
            failed = await desk.submit(resources.Job.parse(job("false", frames="1-3")), ADMIN)
            await finish_all(desk, blade, Result(1))
            before = status.job_status(desk.farm, failed)
            while desk.farm.jobs:
                await asyncio.sleep(0.01)
            del failed
            gc.collect()
            assert not desk.farm.in_use
            assert status.job_status(desk.farm, recalled := await desk.jobs.get("job")) == before
            assert await desk.act(recalled, "retry", ADMIN) == 3
            assert [attempt.number for attempt in blade.attempts.values()] == [2, 2, 2]

    asyncio.run(scenario())


def test_a_deleted_job_can_be_restored_with_its_jid_and_progress(running):
    async def scenario():
        async with running() as desk:
            blade = join(desk)
            first = await desk.submit(resources.Job.parse(job("true", frames="1-3")), ADMIN)
            await finish_all(desk, blade, Result(0))
            await desk.delete(first.resource, ADMIN)
            await finish_all(desk, blade, Result(-15, "stopped"))
        async with running() as desk:
            assert not desk.farm.jobs
            back = await desk.restore(1, ADMIN)
            assert (back.jid, status.task_counts(back)["done"], status.task_counts(back)["ready"]) == (1, 1, 2)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("phase", "reason"), [("Succeeded", "Succeeded"), ("Running", "StoreLost"), ("Failed", "StoreLost")]
)
def test_a_job_that_the_store_has_lost_runs_nothing_until_it_is_retried(running, phase, reason):
    async def scenario():
        manifest = job("true", frames="1-3") | {
            "metadata": {"name": "old", "uid": "u"},
            "status": {"jid": 7, "phase": phase},
        }
        async with running() as desk:
            await desk.intake.accept(resources.Job.parse(manifest))
            await desk.engine.commit()
        async with running() as desk:
            blade, lost = join(desk, slots=3), await desk.jobs.open(7)
            await desk.engine.commit()
            assert (status.job_status(desk.farm, lost)["conditions"][0]["reason"], blade.attempts) == (reason, {})
            await desk.act(lost, "retry", ADMIN)
            assert len(blade.attempts) == (0 if phase == "Succeeded" else 3)

    asyncio.run(scenario())


def test_after_a_restart_a_twin_must_leave_a_busy_blade_time_to_come_back(running):
    async def scenario():
        async with running() as desk:
            join(desk, instance="first")
            await desk.submit(resources.Job.parse(job("true")), ADMIN)
        async with running() as desk:
            with pytest.raises(Conflict, match="about to reconnect"):
                join(desk, instance="twin")
            assert len(join(desk, instance="first").attempts) == 1

    asyncio.run(scenario())


def test_a_skip_in_a_job_that_stays_failed_shows_after_a_restart(running):
    async def scenario():
        async with running() as desk:
            blade = join(desk, slots=3)
            failed = await desk.submit(resources.Job.parse(job("false", frames="1-3")), ADMIN)
            await finish_all(desk, blade, Result(1))
            await desk.act(failed, "skip", ADMIN, [1])
        async with running() as desk:
            assert status.task_counts(desk.farm.jobs[1])["error"] == 2

    asyncio.run(scenario())


def test_no_text_in_the_record_and_no_timer_of_an_unloaded_job_stops_the_engine(running, monkeypatch):
    monkeypatch.setattr(job_cache, "IDLE_SECONDS", 0.01)

    async def scenario():
        async with running() as desk:
            desk.farm.settings.failures.no_licence_delay_seconds = 0.5
            blade = join(desk)
            steps = [{"name": "a", "command": ["x"], "frames": "1-3", "noLicenceCodes": [9]}]
            halted = await desk.submit(resources.Job.parse(job(steps=steps, haltAfter=1)), ADMIN)
            await finish_all(desk, blade, Result(9))
            await finish_all(desk, blade, Result(1))
            desk.farm.record(halted, "admin", "edit", "\ud800\0")
            delay_over = asyncio.Event()
            desk.farm.timers.after(0.6, delay_over.set)
            desk.engine.wake()
            await asyncio.wait_for(delay_over.wait(), 20)
            assert (await desk.engine.read(queries.events, halted.jid, 1))[0].detail == "? "

    asyncio.run(scenario())
