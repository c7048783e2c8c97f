"""uvicorn's WebSocket, with a way for frames to pass without a queue or a task.

The handshake goes through the application as usual. Through ASGI, each later frame would cost as much as the decision
that it asks for.
"""

import math
from collections.abc import Callable

from starlette.requests import HTTPConnection
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request
from websockets.protocol import State


class Channel(WebSocketsSansIOProtocol):
    """For uvicorn's `ws` option."""

    _on_frame: Callable[[bytes], None] | None = None
    _on_end: Callable[[], None] | None = None

    def handle_connect(self, event: Request) -> None:
        self.app_state = {**self.app_state, "channel": self}  # it becomes the scope's state
        super().handle_connect(event)

    def divert(self, on_frame: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        """From now on these get what the application would, beginning with what it has not received yet.

        The application may then return, which frees most of the memory that a connection takes.
        """
        self._on_frame, self._on_end = on_frame, on_end
        if not self.disconnected:  # without a timer uvicorn would close it on return; losing the connection cancels it
            self.close_timer = self.loop.call_later(math.inf, self.transport.close)
        del self.scope, self.request, self.response
        self.resume()
        while not self.queue.empty():
            event = self.queue.get_nowait()
            if event["type"] == "websocket.receive":
                on_frame(event.get("bytes") or b"")
            else:
                on_end()

    def pause(self) -> None:
        if not self.read_paused:
            self.read_paused = True
            self.transport.pause_reading()

    def resume(self) -> None:
        if self.read_paused:
            self.read_paused = False
            self.transport.resume_reading()

    def send_receive_event_to_app(self) -> None:
        if self._on_frame is None:
            super().send_receive_event_to_app()
        else:
            parts, self.frames = self.frames, []
            self._on_frame(b"".join(parts))

    def shutdown(self) -> None:
        if self.transport.is_closing():
            self.transport.abort()  # uvicorn would raise as it tried to send a second close frame
        else:
            super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._on_end:
            self._on_end()

    def send_frame(self, frame: bytes) -> None:
        """It never waits: `writable` is clear while the other end is behind."""
        if self.conn.state is State.OPEN and not self.transport.is_closing():
            self.conn.send_binary(frame)
            self.transport.writelines(self.conn.data_to_send())


def channel_of(connection: HTTPConnection) -> Channel:
    channel: Channel = connection.state.channel
    return channel
