"""Creating, listing and revoking tokens."""

from fastapi import APIRouter, Request
from pydantic import Field

from harrow import replies
from harrow.resources.common import Model
from harrow.resources.job import Owner
from harrow_api.access import ADMINS, Admin, User
from harrow_api.services import services_of
from harrow_api.tokens import new_secret
from harrow_engine.identity import Role

router = APIRouter(tags=["tokens"])


class NewToken(Model):
    name: Owner = Field(description="What it is listed and revoked by.")
    role: Role = Field("user", description="What it may do.")
    user: Owner | None = Field(None, description="Whose jobs it submits. Its name by default.")


@router.get("/whoami")
async def who_am_i(who: User) -> replies.Identity:
    return {"name": who.name, "role": who.role}


@router.get("/tokens", dependencies=[ADMINS])
async def list_tokens(request: Request) -> replies.Page[replies.Token]:
    return {"items": services_of(request).tokens.all(), "next": None}


@router.post("/tokens", status_code=201)
async def create_token(request: Request, new: NewToken, who: Admin) -> replies.Token:
    """The reply is the only place where the token itself is ever shown."""
    services, secret = services_of(request), new_secret()
    services.engine.check_store()
    services.tokens.add(new.name, new.user or new.name, new.role, secret)
    services.farm.record(None, who.name, "create", f"token {new.name} with the role {new.role}")
    created: replies.Token = {**services.tokens.describe(new.name), "token": secret}
    await services.engine.commit()
    return created


@router.delete("/tokens/{name}", status_code=204)
async def revoke_token(request: Request, name: str, who: Admin) -> None:
    services = services_of(request)
    services.tokens.revoke(name)
    services.farm.record(None, who.name, "revoke", f"token {name}")
    await services.engine.commit()
