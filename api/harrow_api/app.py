"""The HTTP application."""

from importlib.metadata import version
from traceback import walk_tb
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import HTTPConnection

from harrow.errors import HarrowError, Invalid
from harrow.resources.common import describe_errors
from harrow.storable import MAX_NESTING
from harrow_api import logs, metrics, probes
from harrow_api.access import USERS
from harrow_api.blades import socket
from harrow_api.dashboard import files as dashboard
from harrow_api.guards import Guards
from harrow_api.native import routes as native
from harrow_api.services import Services, services_of
from harrow_api.tractor import routes as tractor
from harrow_engine.farm import faults
from harrow_engine.supervision import contain_anything

_FARM_MODULES = "harrow_engine.farm.", "harrow_engine.scheduler."


def create_app(services: Services) -> FastAPI:
    app = FastAPI(title="Harrow", version=version("harrow-farm"), openapi_url=None, redirect_slashes=False)
    app.state.services = services
    app.add_exception_handler(HarrowError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(400, _refuse_unreadable)
    app.add_exception_handler(Exception, _fail)
    app.add_middleware(Guards, farm=services.farm)
    native.mount(app, services)
    metrics.mount(app, services)
    # Tractor's comes last, since it ends with a catch-all.
    for router in socket.router, logs.router, probes.router, dashboard.router, tractor.router:
        app.include_router(router)

    @app.get("/api/v1/openapi.json", dependencies=[USERS], include_in_schema=False)
    def describe_api() -> dict[str, Any]:
        return app.openapi()

    return app


async def _refuse_unreadable(connection: HTTPConnection, error: Exception) -> Response:
    """FastAPI's own message names no cause."""
    cause: object = error.__cause__ or error
    if isinstance(cause, RecursionError):
        cause = f"it is nested too deeply; a field may have at most {MAX_NESTING} levels"
    return JSONResponse({"detail": f"the body cannot be read as JSON: {cause}"}, 400)


async def _fail(connection: HTTPConnection, error: Exception) -> Response:
    """An error that struck inside the farm is contained like any other. uvicorn then logs it."""
    inside = any(
        frame.f_globals.get("__name__", "").startswith(_FARM_MODULES) for frame, _ in walk_tb(error.__traceback__)
    )
    if inside:
        contain_anything(services_of(connection).farm, error)
    return JSONResponse({"detail": f"that failed: {faults.describe(error)}"}, 500)


async def _refuse(connection: HTTPConnection, error: Exception) -> Response:
    """Every refusal is `{"detail": MESSAGE}`."""
    if isinstance(error, RequestValidationError):
        error = Invalid(describe_errors({**fault, "loc": fault["loc"][1:] or fault["loc"]} for fault in error.errors()))
    assert isinstance(error, HarrowError)
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, error.status, headers)
