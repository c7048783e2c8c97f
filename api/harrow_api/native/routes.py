"""All of /api/v1 that people and their programs use."""

from fastapi import FastAPI

from harrow_api.native import (
    archive,
    blades,
    board,
    causes,
    costs,
    farm,
    filters,
    forecast,
    jobs,
    overview,
    policy,
    tasks,
    thumbnails,
    tokens,
)
from harrow_api.native.usage import Usage
from harrow_api.services import Services


def mount(app: FastAPI, services: Services) -> None:
    app.state.usage, app.state.pace = Usage(services.engine), farm.Pace()
    app.state.thumbnails = thumbnails.Thumbnails()
    of_jobs = jobs, tasks, board, archive, overview, causes, costs, thumbnails, forecast, filters
    for module in *of_jobs, farm, blades, tokens, policy:
        app.include_router(module.router, prefix="/api/v1")
