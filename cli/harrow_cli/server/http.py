"""uvicorn, as Harrow needs it."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from harrow.errors import Invalid
from harrow_api.blades.channel import Channel
from harrow_api.tractor import wire
from harrow_blade.messages import MAX_FRAME_BYTES
from harrow_cli.server import process
from harrow_engine.settings.server import ServerSettings

SHUTDOWN_SECONDS = 1  # for open requests; a long poll or a blade simply comes back


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # whoever runs the server decides what a signal means


def url_of(listener: socket.socket, settings: ServerSettings) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if settings.tls_certificate else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


@asynccontextmanager
async def answering(app: ASGIApp, listener: socket.socket, settings: ServerSettings) -> AsyncIterator[None]:
    """The listener stays open afterwards, so that connections wait for the next app instead of being refused."""
    wired = wire.Wire(app)

    async def hang_up() -> None:
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)  # for uvicorn to learn of it

    async def hang_up_if_cancelled(scope: Scope, receive: Receive, send: Send) -> None:
        """uvicorn would answer 500 as it stops, although the request may have taken effect."""
        try:
            await wired(scope, receive, send)
        except asyncio.CancelledError:
            if not server.should_exit:
                raise
            await hang_up()

    config = uvicorn.Config(
        hang_up_if_cancelled,
        http=wire.Protocol,
        ws=Channel,
        ws_max_size=MAX_FRAME_BYTES,
        ws_ping_interval=None,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=process.backlog(settings),
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        ssl_certfile=settings.tls_certificate or None,
        ssl_keyfile=settings.tls_key or None,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise Invalid(f"cannot use {settings.tls_certificate} and its key for TLS: {error.strerror}") from None
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener.dup()]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)
        await hang_up()  # a blade's socket has no request to cancel
