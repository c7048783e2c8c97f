"""What every request passes through: caps on its size and time, the origin rule, and the log of slow ones."""

import asyncio
import logging
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harrow.errors import HarrowError
from harrow_api.access import identify
from harrow_engine.farm.farm import Farm

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 4 * 2**20
BODY_SECONDS = 20
SCRIPT_PATHS = ("/Tractor/spool", "/Tractor/jspool", "/api/v1/scripts")  # these admit the caller, then cap the body


class Guards:
    def __init__(self, app: ASGIApp, farm: Farm) -> None:
        self.app, self.farm = app, farm

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        began, received, headers = time.monotonic(), 0, Headers(scope=scope)

        complete = False

        async def next_part() -> Message:
            try:
                if scope["path"].startswith("/api/") and (
                    "content-length" in headers or "transfer-encoding" in headers
                ):
                    await identify(HTTPConnection(scope))  # FastAPI would read the body first, for anyone
                return await asyncio.wait_for(receive(), began + BODY_SECONDS - time.monotonic())
            except HarrowError as error:
                raise HTTPException(error.status, str(error), {"WWW-Authenticate": "Bearer"}) from None
            except TimeoutError:
                raise HTTPException(
                    408, f"a request must arrive within {BODY_SECONDS} s", {"Connection": "close"}
                ) from None

        async def receive_within_cap() -> Message:
            nonlocal received, complete
            if max(received, int(headers.get("content-length", 0))) <= MAX_BODY_BYTES:
                message = await (receive() if complete else next_part())
                complete = not message.get("more_body")
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            raise HTTPException(
                413, f"a request may have at most {MAX_BODY_BYTES // 2**20} MiB", {"Connection": "close"}
            )

        app = self._for_origin(headers)
        await app(scope, receive if scope["path"] in SCRIPT_PATHS else receive_within_cap, send)
        took, slow = time.monotonic() - began, self.farm.settings.server.slow_request_seconds
        if 0 < slow < took and not scope.get("harrow.waits"):
            log.warning("%s %r took %.1f s", scope["method"], scope["path"], took)

    def _for_origin(self, headers: Headers) -> ASGIApp:
        origins = self.farm.settings.access.origins
        if not origins or "origin" not in headers:
            return self.app
        # `*` would let any page read what a trusted network may, so it holds only where a token decides.
        if (
            "authorization" not in headers
            and "authorization" not in headers.get("access-control-request-headers", "").lower()
        ):
            origins = [origin for origin in origins if origin != "*"]
        return CORSMiddleware(
            self.app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["Content-Range"]
        )


def waits_on_purpose(scope: Scope) -> None:
    """Keep a long poll or a stream out of the log of slow requests."""
    scope["harrow.waits"] = True
