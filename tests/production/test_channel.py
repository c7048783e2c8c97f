"""A socket that outlives its request, in a server with no farm behind it."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import uvloop
from starlette.websockets import WebSocket
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from harrow_api.blades.channel import channel_of
from harrow_cli.server.http import answering
from harrow_engine.settings.server import ServerSettings

CLOSE = Frame(Opcode.CLOSE, b"").serialize(mask=True)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


class Ends:
    """Both ends of one socket. The request lasts until `hand_over`."""

    def __init__(self):
        self.heard, self._go = [], asyncio.Event()

    async def _app(self, scope, receive, send):
        request = WebSocket(scope, receive, send)
        self.channel, self._request = channel_of(request), asyncio.current_task()
        await request.accept()
        await self._go.wait()
        self.channel.divert(self.heard.append, lambda: self.heard.append("end"))

    async def hand_over(self):
        self._go.set()
        await self._request

    @asynccontextmanager
    async def serving(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.peer = None
            try:
                async with answering(self._app, listener, ServerSettings()):
                    self.peer = await connect(f"ws://127.0.0.1:{listener.getsockname()[1]}", proxy=None)
                    yield self
                self.heard_when_stopped = list(self.heard)
            finally:
                if self.peer:
                    self.peer.transport.abort()


@pytest.mark.parametrize("last", [CLOSE, b"\xff" * 16], ids=["close frame", "no frame"])
def test_a_socket_works_after_its_request_and_its_end_is_noticed(last):
    async def scenario():
        async with Ends().serving() as ends:
            await ends.peer.send(b"early")
            await until(lambda: ends.channel.read_paused)
            await ends.hand_over()
            ends.channel.send_frame(b"order")
            assert await ends.peer.recv() == b"order"
            await ends.peer.send(b"late")
            await until(lambda: b"late" in ends.heard)
            ends.peer.transport.write(last)
            await until(lambda: "end" in ends.heard)
            assert (ends.heard, ends.channel.close_timer) == ([b"early", b"late", "end"], None)

    uvloop.run(scenario())


def test_a_socket_that_ends_before_the_hand_over_leaves_no_timer():
    async def scenario():
        async with Ends().serving() as ends:
            ends.peer.transport.abort()
            await until(lambda: ends.channel.disconnected)
            await ends.hand_over()
            assert (ends.heard, ends.channel.close_timer) == (["end"], None)

    uvloop.run(scenario())


@pytest.mark.parametrize("said_goodbye", [False, True])
def test_a_server_that_stops_ends_the_socket_of_a_peer_that_does_not_read(said_goodbye):
    async def scenario():
        async with Ends().serving() as ends:
            await ends.hand_over()
            ends.peer.transport.pause_reading()
            ends.channel.send_frame(bytes(2**25))
            if said_goodbye:
                ends.peer.transport.write(CLOSE)
                await until(ends.channel.transport.is_closing)
        assert ends.heard_when_stopped == ["end"]

    uvloop.run(scenario())
