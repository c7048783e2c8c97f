"""One WebSocket to the engine. Opening it blocks; after that nothing does."""

import socket
from pathlib import Path
from typing import Any

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from harrow_blade.machine import BUNDLED_CERTIFICATES, INSTALL_FOLDER
from harrow_blade.messages import MAX_FRAME_BYTES, SOCKET_PATH, FromBlade, pack, unpack
from harrow_blade.settings import Settings

OPEN_SECONDS = 10
_READ_BYTES = 2**16  # more than a TLS record, so none is left half read where poll cannot see it


class Refused(Exception):
    """The engine said no, and trying again cannot help."""


class Connection:
    def __init__(self, settings: Settings) -> None:
        url = settings.url
        scheme = url.scheme.replace("http", "ws")
        uri = parse_uri(f"{scheme}://{url.netloc}{url.path.rstrip('/')}{SOCKET_PATH}")
        self._protocol = ClientProtocol(uri, max_size=MAX_FRAME_BYTES)
        self._fragments: list[bytes] = []
        self._would_block: tuple[type[OSError], ...] = (BlockingIOError,)
        self.unsent = bytearray()
        self._socket = socket.create_connection((uri.host, uri.port), OPEN_SECONDS)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if uri.secure:
                self._secure(uri.host, settings.ca_file)
            self._shake_hands(settings.current_token())
        except BaseException:
            self._socket.close()
            raise
        self._socket.setblocking(False)
        self.fd = self._socket.fileno()

    def _secure(self, host: str, ca_file: Path | None) -> None:
        import ssl  # megabytes that a blade on plain HTTP never needs

        context = ssl.create_default_context(cafile=ca_file)
        if not ca_file and (bundled := Path(INSTALL_FOLDER, BUNDLED_CERTIFICATES)).exists():
            context.load_verify_locations(bundled)
        self._socket = context.wrap_socket(self._socket, server_hostname=host)
        self._would_block = (ssl.SSLWantReadError, ssl.SSLWantWriteError)

    def _shake_hands(self, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise Refused("the token holds characters that no token has")
        protocol = self._protocol
        request = protocol.connect()
        request.headers["Authorization"] = f"Bearer {token}"
        protocol.send_request(request)
        self._socket.sendall(b"".join(protocol.data_to_send()))
        while protocol.state is State.CONNECTING and protocol.handshake_exc is None:
            if data := self._socket.recv(_READ_BYTES):
                protocol.receive_data(data)
            else:
                protocol.receive_eof()
        error = protocol.handshake_exc
        if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
            detail = bytes(error.response.body[:300]).decode(errors="replace")
            raise Refused(f"the token was not accepted as a blade's (HTTP {error.response.status_code}) {detail}")
        if error:
            raise error

    def receive(self) -> list[Any]:
        """The messages that have arrived. Call `check_open` after handling them."""
        try:
            if data := self._socket.recv(_READ_BYTES):
                self._protocol.receive_data(data)
            else:
                self._protocol.receive_eof()
        except self._would_block:
            pass
        messages: list[Any] = []
        for frame in self._protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in (Opcode.BINARY, Opcode.CONT):
                self._fragments.append(bytes(frame.data))
                if frame.fin:
                    messages += unpack(b"".join(self._fragments))
                    self._fragments.clear()
        return messages

    def check_open(self) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionError("the connection was closed")

    def send(self, messages: list[FromBlade]) -> None:
        self._protocol.send_binary(pack(messages))

    def ping(self) -> None:
        self._protocol.send_ping(b"")

    def flush(self) -> None:
        for data in self._protocol.data_to_send():
            self.unsent += data
        try:
            while self.unsent:
                del self.unsent[: self._socket.send(self.unsent)]
        except self._would_block:
            pass

    def close(self) -> None:
        try:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(1000)
            self.flush()
        except OSError:
            pass
        self._socket.close()
