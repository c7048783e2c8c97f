"""One server: started, kept running, and stopped. If any of its loops ends, all of it ends."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvicorn

from harrow.errors import Invalid
from harrow_api.app import create_app
from harrow_api.services import Services
from harrow_api.tokens import Tokens
from harrow_blade.messages import MAX_FRAME_BYTES
from harrow_cli.server import process
from harrow_cli.server.first_tokens import provide_first_tokens
from harrow_cli.server.settings import SettingsSource
from harrow_engine.desk import Desk
from harrow_engine.elastic.scaler import Scaler
from harrow_engine.engine import Engine
from harrow_engine.intake import Intake
from harrow_engine.logs import Logs
from harrow_engine.specs import StoredSpecs
from harrow_engine.store.database import Database

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 1  # for open requests; a long poll or a blade simply comes back


@dataclass
class Server:
    url: str
    data: Path
    services: Services
    scaler: Scaler
    tasks: asyncio.TaskGroup


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # whoever runs the server decides what a signal means


@asynccontextmanager
async def running(source: SettingsSource) -> AsyncIterator[Server]:
    settings = source.read()
    if not settings.storage.data:
        raise Invalid("say where the farm keeps its data, with --data DIR")
    data = Path(settings.storage.data).absolute()
    process.allow_many_sockets()
    with process.listen(settings.server) as listener:
        if settings.server.user:
            process.become(settings.server.user)
        with process.claim_folder(data):
            process.configure_logging(settings.server)
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.server.worker_threads or None))
            engine = Engine(settings, Database.in_folder(data), Logs(data, settings.storage.log_template))
            try:
                async with _serving(engine, source, listener, data) as server:
                    yield server
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
            finally:
                engine.database.close()


@asynccontextmanager
async def _serving(
    engine: Engine, source: SettingsSource, listener: socket.socket, data: Path
) -> AsyncIterator[Server]:
    intake, scaler, tokens = Intake(engine), Scaler(engine), Tokens(engine.farm)
    desk = Desk(engine, intake, StoredSpecs(intake))
    services = Services(engine, desk, scaler.planner, tokens, [], [], partial(source.reload, engine))
    provide_first_tokens(tokens, data, first_start=not engine.farm.documents["token"])
    http = _Http(
        uvicorn.Config(
            create_app(services),
            http="h11",
            ws="websockets-sansio",
            ws_max_size=MAX_FRAME_BYTES,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=process.backlog(engine.farm.settings.server),
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    # What was loaded lives long, and the collector need not walk it again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    async with asyncio.TaskGroup() as tasks:
        others = asyncio.all_tasks()
        tasks.create_task(engine.run())
        await engine.commit()
        tasks.create_task(source.follow(engine))
        tasks.create_task(_watch_for_lag(engine))
        answering = tasks.create_task(http.serve([listener]))
        try:
            yield Server(f"http://{f'[{host}]' if ':' in host else host}:{port}", data, services, scaler, tasks)
        finally:
            http.should_exit = True
            await asyncio.wait([answering])
            for task in asyncio.all_tasks() - others:
                task.cancel()


async def _watch_for_lag(engine: Engine) -> None:
    """Requests wait for as long as the event loop is late."""
    while True:
        due = time.monotonic() + 1
        await asyncio.sleep(1)
        if 0 < engine.farm.settings.server.slow_wait_seconds < (late := time.monotonic() - due):
            log.warning("requests had to wait %.1f s", late)


async def serve(source: SettingsSource) -> None:
    """Run until SIGTERM or SIGINT. Blades keep rendering, and come back to the next server."""
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(source) as server:
        log.info("listening on %s, with data in %s", server.url, server.data)
        await stop.wait()
