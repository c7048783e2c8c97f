"""Waiting, as a standby, until this server may write."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from harrow.errors import Unavailable
from harrow_api.probes import standby_app
from harrow_cli.server import http, process
from harrow_engine.engine import Engine
from harrow_engine.settings import Settings
from harrow_engine.store.database import Database, connect

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25


async def take_lead(
    settings: Settings, data: Path, listener: socket.socket, load: Callable[[Database], Engine]
) -> Engine:
    """Wait for the lead, and then load the farm. A standby goes on answering its probes until that is done."""
    store, waiting_for = connect(data, settings.storage.database), ""
    database: Database | None = None
    async with AsyncExitStack() as standby:
        while True:
            try:
                database = database or await asyncio.to_thread(Database, store, process.exit_deposed)
                if await asyncio.to_thread(database.lead):
                    return await asyncio.to_thread(load, database)
                reason = "another server leads"
            except BaseException as error:
                if database:
                    with suppress(DBAPIError):
                        database.close()
                database, cause = None, error.orig if isinstance(error, DBAPIError) else error
                if not isinstance(error, DBAPIError | Unavailable):
                    raise
                if not settings.storage.database:
                    raise Unavailable(f"cannot open the store in {data}: {cause}") from None
                reason = f"the database cannot be used: {cause}"
            if not waiting_for:
                app = standby_app(ready=lambda: database is not None)  # noqa: B023 (it must see the latest)
                await standby.enter_async_context(http.answering(app, listener, settings.server))
            if reason != waiting_for:
                waiting_for = reason
                log.warning("standing by: %s", reason)
            await asyncio.sleep(RETRY_SECONDS)
