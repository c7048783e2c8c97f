"""What every request passes through: a cap on its size, the origin rule, and the log of slow ones."""

import logging
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harrow_engine.farm.farm import Farm

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 4 * 2**20
SCRIPT_PATHS = ("/Tractor/spool", "/Tractor/jspool", "/api/v1/scripts")  # these admit the caller, then cap the body


class Guards:
    def __init__(self, app: ASGIApp, farm: Farm) -> None:
        self.app, self.farm = app, farm

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        began, received, headers = time.monotonic(), 0, Headers(scope=scope)

        async def receive_within_cap() -> Message:
            nonlocal received
            if max(received, int(headers.get("content-length", 0))) <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            raise HTTPException(413, f"a request may have at most {MAX_BODY_BYTES // 2**20} MiB")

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
