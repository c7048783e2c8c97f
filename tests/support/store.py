"""The real store and the engine on it, without a server around them."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from harrow_engine.desk import Desk
from harrow_engine.engine import Engine
from harrow_engine.identity import Principal
from harrow_engine.intake import Intake
from harrow_engine.logs import Logs
from harrow_engine.settings import Settings
from harrow_engine.specs import StoredSpecs
from harrow_engine.store.database import Database, connect

ADMIN = Principal("admin", "admin")


def open_store(folder, url=""):
    database = Database(connect(folder, url), on_deposed=pytest.fail)
    assert database.lead()
    return database


@asynccontextmanager
async def running_desk(folder, url, **written):
    settings = Settings.parse(written)
    with closing(open_store(folder, url)) as database:
        engine = Engine(settings, database, Logs(folder, settings.storage.log_template))
        intake = Intake(engine)
        loops = [asyncio.create_task(loop()) for loop in (engine.run, intake.jobs.run, intake.recovery.run)]
        try:
            yield Desk(engine, intake, StoredSpecs(intake))
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.wait(loops)
            engine.writer.close()
        for loop in loops:
            assert loop.cancelled(), loop.exception()
