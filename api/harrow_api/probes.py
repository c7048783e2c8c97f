"""Liveness and readiness."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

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
