"""The rule for /Tractor and /tractor: a bearer token, a login, or failing those a trusted network."""

import asyncio
from pathlib import Path
from typing import Annotated, cast

from fastapi import Depends
from starlette.requests import HTTPConnection, Request

from harrow.errors import Forbidden, Unauthenticated
from harrow.resources.job import check_owner
from harrow_api.access import Rule
from harrow_api.services import Services, services_of
from harrow_api.tractor import wire
from harrow_api.tractor.admission import passwords, sessions, trust
from harrow_api.tractor.admission.crews import role_of
from harrow_api.tractor.attributes import attribute
from harrow_engine.identity import Principal, Role
from harrow_engine.settings.tractor import TractorSettings
from harrow_engine.state.job import Job

NETWORK = "network"  # the credential of someone whose name nothing proves
LOGIN = "tractor login"
_MORE = "log in with a password (the setting tractor.passwordFile turns them on), or send a bearer token"


class Admission(Rule):
    def __init__(self) -> None:
        super().__init__("user", "wrangler", "admin")

    async def parameters(self, request: Request) -> dict[str, str]:
        return wire.query_parameters(request)  # the body may be a script, and is not read before its sender is admitted

    async def __call__(self, connection: HTTPConnection) -> Principal:
        assert isinstance(connection, Request)
        services = services_of(connection)
        settings = services.farm.settings
        if "authorization" in connection.headers or settings.access.sign_on.user_header in connection.headers:
            who = await super().__call__(connection)
            if who.credential == "sign-on" and connection.scope["path"].startswith("/Tractor/"):
                # A GET changes state here, and any page can make a browser send one with the proxy's cookie.
                raise Forbidden("single sign-on does not hold on /Tractor; use a Harrow token")
            return who
        given = await self.parameters(connection)
        name = given.get("login") or given.get("user") or connection.cookies.get("TractorUser", "")
        if (tsid := given.get("tsid", "")) not in ("", "None"):  # tractor-spool writes None when it has not logged in
            who = await _logged_in(services, tsid)
            if who.credential != NETWORK:
                return who
            name = who.name
        if cause := trust.distrust(connection, settings):
            raise Unauthenticated(cause)
        return Principal(name, "user", NETWORK)


async def _logged_in(services: Services, tsid: str) -> Principal:
    """The role, the password and the token are looked up each time, so that taking one away holds at once."""
    settings, tokens = services.farm.settings.tractor, services.tokens
    if session := sessions.find(services.farm, tsid):
        user, basis = session["user"], session["basis"]
        if session["proof"] == "none" and not settings.password_file:
            return submitter(settings, Principal(user, "user", NETWORK), user)
        if session["proof"] == "token" and basis in tokens and tokens.describe(basis)["created"] <= session["began"]:
            return Principal(user, cast(Role, tokens.describe(basis)["role"]), LOGIN)
        if session["proof"] == "password" and settings.password_file:
            stored = await asyncio.to_thread(passwords.stored_hash, Path(settings.password_file), user)
            if sessions.digest(stored) == basis:
                return Principal(user, role_of(settings.crews, user), LOGIN)
    raise Unauthenticated("this tsid is unknown, or its session has ended; log in again")


def submitter(settings: TractorSettings, who: Principal, owner: str) -> Principal:
    """Someone without credentials is whoever they say, unless the crews keep that user out."""
    if who.credential != NETWORK:
        return who
    if not (name := owner or who.name):
        raise Forbidden("the request names no user; send jobOwner when spooling, and otherwise the tsid of a login")
    check_owner(name)
    role_of(settings.crews, name)
    return who._replace(name=name)


def marks(who: Principal) -> dict[str, str]:
    """The attributes by which a job is known to have been spooled without credentials."""
    return {"admitted": NETWORK} if who.credential == NETWORK else {}


def may_change(services: Services, who: Principal, job: Job) -> Principal:
    """Who to act as on a job, if the change is allowed."""
    if who.credential == NETWORK:
        if attribute(job.spec, "admitted") != NETWORK:
            raise Forbidden(f"job {job.jid} was not spooled without credentials; to change it, {_MORE}")
        settings = services.farm.settings.tractor
        who = submitter(settings, who, who.name)
        role = role_of(settings.crews, who.name)
        # Without passwords anyone can give the owner's name, so believing the crews gives nothing away.
        if role != "user" and not settings.password_file:
            who = who._replace(role="wrangler")
    services.desk.check_may_change(job, who)
    return who


def need_role(who: Principal, *roles: str) -> None:
    if who.role not in roles:
        remedy = _MORE if who.credential == NETWORK else f"{who.name} is a {who.role}"
        raise Forbidden(f"this takes the role {' or '.join(roles)}; {remedy}")


SPOOLERS = Depends(Admission())
Spooler = Annotated[Principal, SPOOLERS]
