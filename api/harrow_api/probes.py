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
    """The process exits when one of its loops ends, so an answer means that all of them run."""
    return "ok\n"


@router.get("/readyz")
async def ready(request: Request) -> PlainTextResponse:
    troubles = [trouble for check in services_of(request).checks if (trouble := check())]
    return PlainTextResponse("\n".join(troubles or ["ok"]) + "\n", 503 if troubles else 200)


def standby_app(ready: Callable[[], bool]) -> ASGIApp:
    """For a server that waits for the lead. It is ready if it could take over, so that a rollout can complete."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        response: Response = JSONResponse({"detail": "this server is a standby, or cannot reach its database"}, 503)
        if scope["path"] == "/healthz" or (scope["path"] == "/readyz" and ready()):
            response = PlainTextResponse("standby\n")
        await response(scope, receive, send)

    return app
