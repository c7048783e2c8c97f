"""Kubernetes tokens as credentials for people and programs. RBAC decides their role."""

import hashlib
import time

from harrow.errors import Forbidden
from harrow.resources.common import GROUP
from harrow_engine.identity import Principal, Role
from harrow_operator.kubernetes import Body, Kubernetes

REMEMBER_SECONDS = 10  # and so a right that is taken away lasts no longer
MOST_REMEMBERED = 10_000
_RIGHTS: dict[Role, tuple[str, str]] = {
    "admin": ("administer", "pools"),
    "wrangler": ("wrangle", "jobs"),
    "user": ("create", "jobs"),
}


class People:
    def __init__(self, kubernetes: Kubernetes) -> None:
        self.kubernetes = kubernetes
        self._known: dict[bytes, tuple[str, Role | None]] = {}  # by a token's hash; no name if it is not valid
        self._known_until = 0.0

    async def authenticate(self, token: str) -> Principal | None:
        if time.monotonic() > self._known_until or len(self._known) > MOST_REMEMBERED:
            self._known, self._known_until = {}, time.monotonic() + REMEMBER_SECONDS
        known, digest = self._known, hashlib.sha256(token.encode()).digest()
        if digest not in known:
            user = await self.kubernetes.user_of(token)
            known[digest] = (user["username"], await self._role(user)) if user else ("", None)
        name, role = known[digest]
        if name and not role:
            namespace = self.kubernetes.namespace
            raise Forbidden(f"{name} has no role here; an admin binds harrow-user to it in namespace {namespace}")
        return Principal(name, role) if role else None

    async def _role(self, user: Body) -> Role | None:
        who = {"user": user["username"], **{field: user.get(field) for field in ("uid", "groups", "extra")}}
        for role, (verb, resource) in _RIGHTS.items():
            right = {"namespace": self.kubernetes.namespace, "group": GROUP, "resource": resource, "verb": verb}
            review = {"spec": who | {"resourceAttributes": right}}
            answer = await self.kubernetes.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
            if answer["status"]["allowed"]:
                return role
        return None
