"""Named bearer tokens. Only their hashes are kept; they are random, so one round of SHA-256 is enough."""

import hashlib
import secrets

from harrow import replies
from harrow.errors import Conflict, NotFound
from harrow_engine.farm.changes import Order
from harrow_engine.farm.farm import Farm
from harrow_engine.identity import Principal, Role

PREFIX = "hrw_"


def new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Tokens:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._stored = farm.documents["token"]
        self._names = {token["digest"]: name for name, token in self._stored.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def principal(self, secret: str) -> Principal | None:
        if not secret or (name := self._names.get(_digest(secret))) is None:
            return None
        return Principal(self._stored[name]["user"], self._stored[name]["role"], f"token {name}")

    def describe(self, name: str) -> replies.Token:
        token = self._stored[name]
        return {"name": name, "user": token["user"], "role": token["role"], "created": token["created"]}

    def all(self) -> list[replies.Token]:
        return [self.describe(name) for name in sorted(self._stored)]

    def add(self, name: str, user: str, role: Role, secret: str) -> None:
        if name in self:
            raise Conflict(f"there is already a token named {name}; revoke it, or choose another name")
        token = {"user": user, "role": role, "created": self._farm.now(), "digest": _digest(secret)}
        self._farm.remember("token", name, token)
        self._names[_digest(secret)] = name

    def revoke(self, name: str) -> None:
        if name not in self:
            raise NotFound(f"there is no token named {name}")
        del self._names[self._stored[name]["digest"]]
        self._farm.remember("token", name, None)
        for blade in self._farm.blades.values():
            if blade.facts.credential == f"token {name}":
                self._farm.tell(blade, Order("hang up"))
