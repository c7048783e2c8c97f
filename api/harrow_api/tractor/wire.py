"""Where Tractor's clients depart from HTTP, and what they need in a reply. Nothing outside this module knows.

`Protocol` mends requests before uvicorn's parser sees them, and only HTTP/1.0 requests for /Tractor/ that open a
connection. Every other byte goes to the parser untouched. `Wire` wraps the whole application and shapes the replies.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import parse_qsl, quote_from_bytes

import h11
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from harrow_api.tractor.script.statements import MAX_BYTES

# The client looks for "Server:" in this letter case. Without it, or at versions 1.0 to 1.5, it evals the reply.
SERVER = (b"Server", b"Harrow/2.4")
MAX_HEAD_BYTES = 2**16  # a sign-on proxy's cookies and groups can pass h11's default of 16 KiB
MAX_TRACTOR_HEAD_BYTES = 2**20  # a list of jids can be long
MOST_LONG_HEADS = 32  # arriving at once, since nobody has been admitted yet
HEAD_SECONDS = 20  # for any request, native ones too: uvicorn would wait for ever
STALL_SECONDS = 55  # the client's own time-out for sending
LINGER_SECONDS = 1

_FORM = "application/x-www-form-urlencoded"
_STATUSES = {401: 403, 422: 400}
_STARTS = (b"POST /Tractor/", b"GET /Tractor/")
_HEAD_END = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*([0-9]{1,12})[ \t]*(?=\r\n)", re.IGNORECASE)
_PRINTABLE = bytes(range(0x21, 0x7F))
_FIRST_BYTES = bytes(set(range(256)) - set(range(0x80, 0xC0)))  # those that start a UTF-8 character


def reply(payload: object, status: int = 200) -> Response:
    """ASCII only, since one client decodes each read by itself. Scripts scrape the text, so the spacing is fixed."""
    return encoded_reply(json.dumps(payload, ensure_ascii=True), status=status)


def encoded_reply(*pieces: str, status: int = 200) -> Response:
    """A long reply is encoded a row at a time on a thread, since one call to the encoder would hold up dispatch."""
    return Response("".join(pieces), status, media_type="application/json; charset=utf-8")


def _refusal(status: int, message: str) -> Response:
    """The client goes by the status alone, and shows `msg`."""
    return reply({"rc": 1, "msg": message}, status)


def query_parameters(request: Request) -> dict[str, str]:
    return _pairs(request.scope["query_string"])


async def parameters(request: Request) -> dict[str, str]:
    """Those of the URL and of a form together, for GET and POST alike. The last of a name wins."""
    is_form = request.headers.get("content-type", _FORM).lower().startswith(_FORM)
    return query_parameters(request) | (_pairs((await request.body()).strip()) if is_form else {})


def _pairs(encoded: bytes) -> dict[str, str]:
    return dict(parse_qsl(encoded.decode(errors="replace"), keep_blank_values=True))


class _Connection(h11.Connection):
    """h11 limits only a head that is still incomplete, so by itself it takes any that arrives in one read."""

    head_is_measured = False  # the next one, by Tractor's limit
    refusal = ""

    def next_event(self) -> Any:
        if self.their_state is h11.IDLE and not self.head_is_measured:
            unread = self.trailing_data[0]
            if len(unread) >= MAX_HEAD_BYTES and not _HEAD_END.search(unread, 0, MAX_HEAD_BYTES):
                self.refusal = _too_long(f"{MAX_HEAD_BYTES // 2**10} KiB")
                raise h11.RemoteProtocolError(self.refusal)
        self.head_is_measured = False
        return super().next_event()


def _too_long(limit: str) -> str:
    return f"A request's URL and headers may have at most {limit}."


class Protocol(H11Protocol):
    """For uvicorn's `http` option. It builds on h11 because httptools would lower-case the Server header."""

    _long_heads: ClassVar[set["Protocol"]] = set()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.conn: _Connection = _Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._receive: Callable[[bytes], None] = self._receive_head
        self._timer: asyncio.TimerHandle | None = None
        self._head = bytearray()
        self._head_deadline: asyncio.TimerHandle | None = self.loop.call_later(HEAD_SECONDS, self._drop)
        self._bytes_due = self._characters_due = 0

    def data_received(self, data: bytes) -> None:
        self._cancel_timer()
        self._receive(data)
        if self.conn.their_state is not h11.IDLE:
            self._cancel_head_deadline()
        elif not self._head_deadline:
            self._head_deadline = self.loop.call_later(HEAD_SECONDS, self._drop)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self._cancel_head_deadline()
        self._long_heads.discard(self)
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(self.conn.refusal or msg)

    def _drop(self) -> None:
        if self.transport:  # there is none if the TLS handshake failed
            self.transport.close()

    def _parse(self, data: bytes) -> None:
        if not self.transport.is_closing():
            super().data_received(data)

    def _receive_head(self, data: bytes) -> None:
        searched = max(0, len(self._head) - 2)
        self._head += data
        if not any(start.startswith(self._head[: len(start)]) for start in _STARTS):
            self._pass_on(bytes(self._head))
        elif end := _HEAD_END.search(self._head, searched, MAX_TRACTOR_HEAD_BYTES):
            self.conn.head_is_measured = True
            self._mend(bytes(self._head[: end.end()]), bytes(self._head[end.end() :]))
        elif len(self._head) >= MAX_TRACTOR_HEAD_BYTES:
            self.send_400_response(_too_long(f"{MAX_TRACTOR_HEAD_BYTES // 2**20} MiB"))
        elif len(self._head) > MAX_HEAD_BYTES:
            self._long_heads.add(self)
            if len(self._long_heads) > MOST_LONG_HEADS:
                self.send_400_response("Too many requests with very long URLs are arriving at once; try again.")

    def _pass_on(self, data: bytes) -> None:
        self._receive = self._parse
        self._head.clear()
        self._long_heads.discard(self)
        self._parse(data)

    def _mend(self, head: bytes, body: bytes) -> None:
        line, line_end, headers = head.partition(b"\r\n")
        if not line.endswith(b" HTTP/1.0"):
            self._pass_on(head + body)
            return
        # tractor-spool leaves the line feed of /etc/machine-id in the URL, and login does not encode the user's name.
        method, _, target = line.removesuffix(b" HTTP/1.0").replace(b"\n", b"").partition(b" ")
        head = b"%s %s HTTP/1.0%s%s" % (method, quote_from_bytes(target, _PRINTABLE).encode(), line_end, headers)
        lengths = _LENGTH.findall(head)
        if len(lengths) != 1 or not 0 < int(lengths[0]) <= MAX_BYTES or b"\ntransfer-encoding" in head.lower():
            self._pass_on(head + body)
            return
        # The length may count bytes or characters, so the body's end is found here, and the parser is given chunks.
        self._bytes_due = self._characters_due = int(lengths[0])
        self._pass_on(_LENGTH.sub(b"\r\nTransfer-Encoding: chunked", head))
        self._receive = self._receive_body
        self._receive_body(body)

    def _receive_body(self, data: bytes) -> None:
        if data[: self._characters_due].isascii():
            data = data[: self._characters_due]
        self._bytes_due -= len(data)
        self._characters_due -= len(data) - len(data.translate(None, _FIRST_BYTES))
        if data:
            self._parse(b"%x\r\n%s\r\n" % (len(data), data))
        if self._characters_due <= 0:
            self._end_body()
        elif self._bytes_due:
            self._after(STALL_SECONDS, self._drop)
        else:  # a client that counts bytes has finished; one that counts characters is about to go on
            self._after(LINGER_SECONDS / 10 if data.endswith(b"\r\n") else LINGER_SECONDS, self._end_body)

    def _end_body(self) -> None:
        self._receive = lambda data: None
        self._parse(b"0\r\n\r\n")

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        def expire() -> None:
            if self.flow.read_paused:  # the silence is ours
                self._after(seconds, action)
            else:
                action()

        self._timer = self.loop.call_later(seconds, expire)

    def _cancel_head_deadline(self) -> None:
        if self._head_deadline:
            self._head_deadline.cancel()
            self._head_deadline = None

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Wire:
    """The outermost layer of the application, since Starlette's header helpers lower-case names."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(("/Tractor/", "/tractor/")):
            await self.app(scope, receive, send)
            return
        refused = 0
        unread = any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in scope["headers"]
        )

        async def receive_and_note() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_reworded(message: Message) -> None:
            """The application refuses with {"detail": ...}, and with statuses that these clients misread."""
            nonlocal refused
            if message["type"] == "http.response.start" and message["status"] >= 400:
                refused = message["status"]
            elif refused:
                cause = message["body"].decode(errors="replace")
                with contextlib.suppress(ValueError, KeyError):
                    cause = json.loads(cause)["detail"]
                await _refusal(_STATUSES.get(refused, refused), str(cause))(scope, receive, send_shaped)
            else:
                await send_shaped(message)

        async def send_shaped(message: Message) -> None:
            if message["type"] == "http.response.start":
                address = scope["client"][0].encode() if scope.get("client") else b""
                added = [SERVER, (b"Connection", b"close"), (b"X-Tractor-STUN", address)]
                message = {**message, "headers": [*added, *message.get("headers", ())]}
            elif unread and not message.get("more_body"):
                # Closing on a client that is still sending resets the connection, and it would never see why.
                await send({**message, "more_body": True})
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(STALL_SECONDS):
                        while unread:
                            await asyncio.wait_for(receive_and_note(), LINGER_SECONDS)
                message = {"type": "http.response.body"}
            await send(message)

        headers = [header for header in scope["headers"] if header[0] != b"accept-encoding"]
        sender = send_reworded if scope["path"].startswith("/Tractor/") else send_shaped
        await self.app({**scope, "headers": headers}, receive_and_note, sender)
