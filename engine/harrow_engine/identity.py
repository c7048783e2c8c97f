"""Who is asking. The API checks roles; the operator can vouch for Kubernetes tokens."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

Role = Literal["user", "wrangler", "admin", "blade"]


class Placement(NamedTuple):
    """What a credential proves about a blade. It overrides whatever the blade says of itself."""

    name: str
    host: str
    pool: str
    size: str


class Principal(NamedTuple):
    name: str
    role: Role
    credential: str = ""  # a blade's name is bound to this
    placement: Placement | None = None

    @property
    def wrangles(self) -> bool:
        return self.role in ("wrangler", "admin")


Authenticator = Callable[[str], Awaitable[Principal | None]]  # from a bearer token
