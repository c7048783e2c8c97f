"""Every route of the facade. Mount it after the route for task logs, which the URL map would otherwise hide."""

from fastapi import APIRouter

from harrow_api.tractor import files, spooling, submitting
from harrow_api.tractor.control import routes as control

router = APIRouter()
for part in spooling.router, submitting.router, control.router, files.router:
    router.include_router(part)
