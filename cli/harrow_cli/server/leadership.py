"""Waiting, as a standby, until this server may write."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from harrow.errors import Unavailable
from harrow_api.probes import standby_app
from harrow_cli.server import http, process
from harrow_engine.settings import Settings
from harrow_engine.store.database import Database, connect

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25


async def take_lead(settings: Settings, data: Path, listener: socket.socket) -> Database:
    store, waiting_for = connect(data, settings.storage.database), ""
    database: Database | None = None
    async with AsyncExitStack() as standby:
        while True:
            try:
                database = database or await asyncio.to_thread(Database, store, process.exit_deposed)
                if await asyncio.to_thread(database.lead):
                    return database
                reason = "another server leads"
            except DBAPIError as error:
                if not settings.storage.database:
                    raise Unavailable(f"cannot open the store in {data}: {error.orig}") from None
                reason = f"the database cannot be used: {error.orig}"
                if database:
                    with suppress(DBAPIError):
                        database.close()
                database = None
            if not waiting_for:
                app = standby_app(ready=lambda: database is not None)  # noqa: B023 (it must see the latest)
                await standby.enter_async_context(http.answering(app, listener, settings.server))
            if reason != waiting_for:
                waiting_for = reason
                log.warning("standing by: %s", reason)
            await asyncio.sleep(RETRY_SECONDS)
