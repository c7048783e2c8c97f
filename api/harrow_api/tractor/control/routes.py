"""Which `q` on which path does what."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from starlette.requests import HTTPConnection

from harrow.errors import Invalid, Unauthenticated
from harrow_api.services import Services, services_of
from harrow_api.tractor import wire
from harrow_api.tractor.admission import trust
from harrow_api.tractor.admission.access import NETWORK, Admission
from harrow_api.tractor.control import config, db, edits, monitor, operations, upkeep
from harrow_api.tractor.control.calls import Call, Handler
from harrow_api.tractor.control.login import Logins
from harrow_api.tractor.control.mailboxes import Mailboxes
from harrow_engine.identity import Principal

PATHS = ("queue", "ctrl", "btrack", "monitor", "config", "db")
_LOGIN_STEPS = ("loginscheme", "gentoken", "login", "logout")

router = APIRouter(prefix="/Tractor", include_in_schema=False)


def _handlers(services: Services) -> dict[str, dict[str, Handler]]:
    logins, mailboxes = Logins(), Mailboxes(services.engine)
    return {
        "queue": {
            "jattr": edits.edit_jobs,
            "cattr": edits.edit_commands,
            "jinterrupt": operations.interrupt,
            "jrestart": operations.restart,
            "jretry": operations.retry_subset,
            "tretry": operations.retry_tasks,
            "tskip": operations.skip_tasks,
            "jretire": operations.delete,
            "jdelete": operations.delete,
            "jrestore": operations.restore,
            "ejectall": upkeep.eject,
            "limits": config.list_limits,
        },
        "ctrl": {
            "status": upkeep.status,
            "battribute": upkeep.set_nimby,
            "tracer": upkeep.trace,
            "reconfigure": upkeep.reconfigure,
            "dbreconnect": upkeep.check_store,
            "loglevel": upkeep.set_log_level,
        },
        "btrack": {"delist": upkeep.delist},
        "monitor": {
            "loginscheme": logins.scheme,
            "gentoken": logins.challenge,
            "login": logins.login,
            "logout": logins.logout,
            "jobs": monitor.list_jobs,
            "jtree": monitor.job_tree,
            "jdetails": monitor.job_details,
            "taskdetails": monitor.task_details,
            "tasklogs": monitor.task_logs,
            "blades": monitor.list_blades,
            "bladedetails": monitor.blade_details,
            "subscribe": mailboxes.subscribe,
            "mboxes": mailboxes.describe,
            "version": monitor.version,
            "users": monitor.list_users,
            "crews": monitor.list_crews,
            "tiers": monitor.list_tiers,
        },
        "config": {"get": config.get_file, "": config.get_file},
    }


class _Control(Admission):
    """Parameters may come as a form. Someone who is about to give a password may come from any network."""

    async def parameters(self, request: Request) -> dict[str, str]:
        given = await wire.parameters(request)
        return given | {"tsid": ""} if _logs_in(request, given) else given  # an ended session is no bar to a new one

    async def __call__(self, connection: HTTPConnection) -> Principal:
        assert isinstance(connection, Request)
        settings = services_of(connection).farm.settings
        if not (settings.tractor.password_file and _logs_in(connection, await wire.parameters(connection))):
            return await super().__call__(connection)
        if cause := trust.from_a_page(connection, settings):
            raise Unauthenticated(cause)
        return Principal("", "user", NETWORK)


def _logs_in(request: Request, given: dict[str, str]) -> bool:
    if request.scope["path"] == "/Tractor/config":
        return given.get("file") == "trSiteFunctions.py"
    return request.scope["path"] == "/Tractor/monitor" and given.get("q") in _LOGIN_STEPS


async def control(request: Request, who: Annotated[Principal, Depends(_Control())]) -> Response:
    state, path = request.app.state, request.scope["path"].removeprefix("/Tractor/")
    if not hasattr(state, "tractor_handlers"):
        state.tractor_handlers = _handlers(services_of(request))
    call = Call(request, who, await wire.parameters(request))
    verb = call.given.get("q", "")
    if not (handler := db.query if path == "db" else state.tractor_handlers[path].get(verb)):
        known = ", ".join(filter(None, state.tractor_handlers[path]))
        raise Invalid(f"/Tractor/{path} has no q={verb[:40]}; it has {known}")
    answer = await handler(call)
    return answer if isinstance(answer, Response) else wire.reply({"rc": 0} | answer)


for _path in PATHS:
    router.add_api_route(f"/{_path}", control, methods=["GET", "POST"])
