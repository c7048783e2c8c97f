"""What every request passes through: caps on its size and time, rules for URLs and origins, and a log of slow ones."""

import asyncio
import json
import logging
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harrow.errors import HarrowError, Invalid
from harrow.storable import HOLDS_NUL
from harrow_api.access import identify
from harrow_engine import notices
from harrow_engine.farm.farm import Farm

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 4 * 2**20
MAX_JSON_VALUES = 250_000  # by commas and opening brackets; a wrong one takes a kilobyte to describe
BODY_SECONDS = 20
LEAST_BYTES_PER_SECOND = 128 * 2**10  # each so many that have arrived earn a body another second
SMALL_BYTES = 64 * 2**10  # such a body is let in however many large ones are arriving
SCRIPT_PATHS = ("/Tractor/spool", "/Tractor/jspool", "/api/v1/scripts")  # these admit the caller, then cap the body


@dataclass
class _Room:
    """What the bodies of all requests under way may take together."""

    free: int


class _Body:
    """One request's body, as the application may have it."""

    def __init__(self, scope: Scope, headers: Headers, receive: Receive, room: _Room) -> None:
        self._scope, self._receive, self._room = scope, receive, room
        self._began, self._is_script = time.monotonic(), scope["path"] in SCRIPT_PATHS
        self._declared, self._chunked = int(headers.get("content-length", 0)), "transfer-encoding" in headers
        self._unread = self._chunked or self._declared > 0
        self._values = self.size = 0

    async def receive(self) -> Message:
        if not self._unread:
            return await self._receive()
        is_json = self._scope["path"].startswith("/api/") and not self._is_script
        self._check_size()
        try:
            if is_json:
                await identify(HTTPConnection(self._scope))  # FastAPI would read the body first, for anyone
            async with asyncio.timeout(self._seconds_left()):
                message = await self._receive()
        except HarrowError as error:
            raise HTTPException(error.status, str(error), {"WWW-Authenticate": "Bearer"}) from None
        except TimeoutError:
            pace = f"{BODY_SECONDS} s, and 1 s more for each {LEAST_BYTES_PER_SECOND // 2**10} KiB"
            raise HTTPException(408, f"a request must arrive within {pace}") from None
        self._unread, part = message.get("more_body", False), message.get("body", b"")
        self.size += len(part)
        self._room.free -= len(part)
        self._values += sum(map(part.count, b",[{")) if is_json else 0
        self._check_size()
        return message

    def _seconds_left(self) -> float:
        return self._began + BODY_SECONDS + self.size / LEAST_BYTES_PER_SECOND - time.monotonic()

    def _check_size(self) -> None:
        if not self._is_script and max(self.size, self._declared) > MAX_BODY_BYTES:
            advice = "write frames as ranges, and keep bulky data in files that the tasks read"
            raise HTTPException(413, f"a request may have at most {MAX_BODY_BYTES // 2**20} MiB; {advice}")
        if self._values > MAX_JSON_VALUES:
            raise HTTPException(413, f"a request may have at most {MAX_JSON_VALUES:,} commas and opening brackets")
        if self.size > SMALL_BYTES and self._room.free < 0:
            raise HTTPException(429, "too many large requests are arriving at once; try again", {"Retry-After": "5"})

    def must_close(self, status: int) -> bool:
        """Otherwise uvicorn would go on reading, and discarding, a body that may never end."""
        return self._unread and (status >= 400 or self._chunked or self._declared > SMALL_BYTES)


class Guards:
    def __init__(self, app: ASGIApp, farm: Farm) -> None:
        self.app, self.farm = app, farm
        self._for_scripts, self._for_others = _Room(512 * 2**20), _Room(16 * MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        began, headers = time.monotonic(), Headers(scope=scope)
        room = self._for_scripts if scope["path"] in SCRIPT_PATHS else self._for_others
        body = _Body(scope, headers, receive, room)

        warnings: list[str] = []
        notices.for_caller.set(warnings)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = [(b"warning", f"299 - {json.dumps(text[:500])}".encode()) for text in sorted({*warnings})[:10]]
                if body.must_close(message["status"]):
                    added.append((b"connection", b"close"))
                message = {**message, "headers": [*message.get("headers", ()), *added]}
            await send(message)

        try:
            await self._for_origin(headers, _refusal_of_url(scope) or self.app)(scope, body.receive, send_with_headers)
        finally:
            room.free += body.size
        took, slow = time.monotonic() - began, self.farm.settings.server.slow_request_seconds
        if 0 < slow < took and not scope.get("harrow.waits"):
            log.warning("%s %r took %.1f s", scope["method"], scope["path"], took)

    def _for_origin(self, headers: Headers, app: ASGIApp) -> ASGIApp:
        origins = self.farm.settings.access.origins
        if not origins or "origin" not in headers:
            return app
        # `*` would let any page read what a trusted network may, so it holds only where a token decides.
        announced = headers.get("access-control-request-headers", "").lower()
        if "authorization" not in headers and "authorization" not in announced:
            origins = [origin for origin in origins if origin != "*"]
        return CORSMiddleware(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["Content-Range"])


def _refusal_of_url(scope: Scope) -> ASGIApp | None:
    """Refuse NUL, which is the only text in a decoded URL that cannot be stored."""
    place = "the URL's path" if "\0" in scope["path"] else None
    if b"%00" in scope["query_string"]:
        pairs = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        place = next((name[:100] for name, value in pairs if "\0" in value), "the URL's query")
    return JSONResponse({"detail": f"{place}: {HOLDS_NUL}"}, Invalid.status) if place else None


def waits_on_purpose(scope: Scope) -> None:
    """Keep a long poll or a stream out of the log of slow requests."""
    scope["harrow.waits"] = True
