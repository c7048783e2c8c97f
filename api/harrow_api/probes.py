"""Liveness and readiness."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from harrow_api.access import ANYONE
from harrow_api.services import services_of

router = APIRouter(dependencies=[ANYONE], tags=["probes"], default_response_class=PlainTextResponse)


@router.get("/healthz")
async def alive() -> str:
    """An answer means that the event loop turns."""
    return "ok\n"


@router.get("/readyz")
async def ready(request: Request) -> PlainTextResponse:
    """The chart's Services go by who leads and not by this, so blades and readers still reach a server in trouble."""
    services = services_of(request)
    store = services.engine.store_trouble and f"the store cannot be written: {services.engine.store_trouble}"
    troubles = list(filter(None, [store, *(check() for check in services.checks)]))
    return PlainTextResponse("\n".join(troubles or ["ok"]) + "\n", 503 if troubles else 200)


def standby_app(ready: Callable[[], bool]) -> ASGIApp:
    """For a server that waits for the lead. It is ready if it could take over, so that a rollout can complete."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        response: Response = JSONResponse({"detail": "this server is a standby, or cannot reach its database"}, 503)
        if scope["path"] == "/healthz" or (scope["path"] == "/readyz" and ready()):
            response = PlainTextResponse("standby\n")
        await response(scope, receive, send)

    return app
