"""Who may use which route. Every route depends on a `Rule`; a test fails for one that does not."""

from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from harrow.errors import Forbidden, Unauthenticated
from harrow_api.services import services_of
from harrow_api.sign_on import signed_on
from harrow_engine.identity import Principal, Role


async def identify(connection: HTTPConnection) -> Principal:
    if "harrow.principal" not in connection.scope:
        connection.scope["harrow.principal"] = await _identify(connection)
    principal: Principal = connection.scope["harrow.principal"]
    return principal


async def _identify(connection: HTTPConnection) -> Principal:
    services = services_of(connection)
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    secret = secret.strip() if scheme.lower() == "bearer" else ""
    if principal := services.tokens.principal(secret) or signed_on(connection, services.farm.settings.access):
        return principal
    if not secret:
        raise Unauthenticated("this needs a bearer token; clients read it from HARROW_TOKEN")
    for authenticate in services.authenticators:
        if principal := await authenticate(secret):
            return principal
    raise Unauthenticated("the token is unknown, or has been revoked")


class Rule:
    def __init__(self, *roles: Role) -> None:
        self.roles = roles

    async def __call__(self, connection: HTTPConnection) -> Principal:
        principal = await identify(connection)
        if principal.role not in self.roles:
            raise Forbidden(f"this takes the role {' or '.join(self.roles)}; {principal.name} is a {principal.role}")
        return principal


class Open(Rule):
    """For what holds nothing of the farm's, such as a probe."""

    async def __call__(self, connection: HTTPConnection) -> Principal:
        return Principal("anyone", "user")


ANYONE = Depends(Open())
USERS = Depends(Rule("user", "wrangler", "admin"))
WRANGLERS = Depends(Rule("wrangler", "admin"))
ADMINS = Depends(Rule("admin"))
BLADES = Depends(Rule("blade"))

User = Annotated[Principal, USERS]
Wrangler = Annotated[Principal, WRANGLERS]
Admin = Annotated[Principal, ADMINS]
