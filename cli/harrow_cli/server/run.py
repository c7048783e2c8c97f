"""One server: started, kept running, and stopped."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harrow_api.app import create_app
from harrow_api.services import Services
from harrow_api.tokens import Tokens
from harrow_api.tractor.mail import Mailer
from harrow_cli.server import http, process
from harrow_cli.server.first_tokens import provide_first_tokens
from harrow_cli.server.leadership import take_lead
from harrow_cli.server.settings import SettingsSource
from harrow_engine import retention
from harrow_engine.desk import Desk
from harrow_engine.elastic.scaler import Scaler
from harrow_engine.engine import Engine
from harrow_engine.farm import jobs
from harrow_engine.forecast.forecaster import Forecaster
from harrow_engine.intake import Intake
from harrow_engine.logs import Logs
from harrow_engine.logs.watch import watch_logs
from harrow_engine.specs import StoredSpecs
from harrow_engine.store.database import Database
from harrow_engine.supervision import Loop, supervised

log = logging.getLogger(__name__)


@dataclass
class Server:
    url: str
    data: Path
    services: Services
    scaler: Scaler
    tasks: asyncio.TaskGroup

    def keep_running(self, loop: Loop) -> asyncio.Task[None]:
        return self.tasks.create_task(supervised(self.services.farm, loop))


Part = Callable[[Server], AbstractAsyncContextManager[object]]  # entered before the first request is answered


@asynccontextmanager
async def running(source: SettingsSource, *parts: Part) -> AsyncIterator[Server]:
    settings = source.read()
    data = settings.storage.folder()
    process.allow_many_sockets()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.server.worker_threads or None))
    with process.listen(settings.server) as listener:
        if settings.server.user:
            process.become(settings.server.user, data)
        with process.claim_folder(data, settings.storage.database):
            process.configure_logging(settings.server)

            def load(database: Database) -> Engine:
                # Read again, since a standby may have waited for weeks.
                return Engine(source.read(), database, Logs(data, settings.storage.log_template))

            engine = await take_lead(settings, data, listener, load)
            with closing(engine.database), closing(engine.writer):
                try:
                    async with _serving(engine, source, listener, data, parts) as server:
                        yield server
                except ExceptionGroup as group:
                    raise group.exceptions[0] from group.exceptions[0].__cause__


@asynccontextmanager
async def _serving(
    engine: Engine, source: SettingsSource, listener: socket.socket, data: Path, parts: tuple[Part, ...]
) -> AsyncIterator[Server]:
    intake, scaler, tokens, settings = Intake(engine), Scaler(engine), Tokens(engine.farm), engine.farm.settings.server
    desk = Desk(engine, intake, StoredSpecs(intake))
    forecaster = Forecaster(engine, scaler.planner)
    services = Services(engine, desk, scaler.planner, forecaster, tokens, [], [], partial(source.reload, engine))
    provide_first_tokens(tokens, data, first_start=not engine.farm.documents["token"])
    app = create_app(services)
    # What was loaded lives long, and the collector need not walk it again and again.
    gc.freeze()
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        stack.callback(_cancel_all_but, asyncio.all_tasks())
        server = Server(http.url_of(listener, settings), data, services, scaler, tasks)
        for loop in engine.run, engine.follow_clock, intake.jobs.run, intake.recovery.run, forecaster.run:
            server.keep_running(loop)
        for chore in source.follow, watch_logs, _reserve_jids_of_logs, _watch_for_lag:
            server.keep_running(partial(chore, engine))
        server.keep_running(partial(retention.keep_clean, desk))
        server.keep_running(Mailer(engine).run)
        for part in parts:
            await stack.enter_async_context(part(server))
        await stack.enter_async_context(http.answering(app, listener, settings))
        yield server


def _cancel_all_but(others: set[asyncio.Task[object]]) -> None:
    for task in asyncio.all_tasks() - others:
        task.cancel()


async def _reserve_jids_of_logs(engine: Engine) -> None:
    """The database may have been put back to an earlier day, and the logs not."""
    jobs.reserve_jids(engine.farm, await asyncio.to_thread(engine.logs.highest_jid))


async def _watch_for_lag(engine: Engine) -> None:
    """Requests wait for as long as the event loop is late."""
    while True:
        due = time.monotonic() + 1
        await asyncio.sleep(1)
        if 0 < engine.farm.settings.server.slow_wait_seconds < (late := time.monotonic() - due):
            log.warning("requests had to wait %.1f s", late)


async def serve(source: SettingsSource, *parts: Part) -> None:
    """Run until SIGTERM or SIGINT. Blades keep rendering, and come back to the next server."""
    serving = asyncio.current_task()
    assert serving
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        async with running(source, *parts) as server:
            log.info("listening on %s, with data in %s", server.url, server.data)
            await asyncio.Event().wait()
