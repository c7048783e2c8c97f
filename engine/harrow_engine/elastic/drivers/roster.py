"""The taskers that this server, or one before it, has launched, and the token of each."""

import hashlib
import secrets
from typing import Any, NamedTuple

from harrow_engine.elastic.sizes import Bucket
from harrow_engine.farm.farm import Farm
from harrow_engine.identity import Placement, Principal

_KIND = "tasker"


class Entry(NamedTuple):
    name: str
    launcher: str
    pool: str
    size: str
    requested: float
    flags: list[str]  # those that came from its pool's spec
    log_folder: str
    digest: str  # of its token
    job: str = ""  # empty until its launcher has answered
    joined: bool = False
    leaving: bool = False

    @property
    def bucket(self) -> Bucket:
        return Bucket(self.pool, self.size)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Roster:
    def __init__(self, farm: Farm) -> None:
        self.farm = farm
        self.entries = {name: Entry(**fields) for name, fields in farm.documents[_KIND].items()}
        self._names = {entry.digest: name for name, entry in self.entries.items()}

    def add(self, launcher: str, bucket: Bucket, flags: list[str], log_folder: str) -> tuple[Entry, str]:
        """Returns its token too, of which only a hash is kept."""
        name = "-".join(filter(None, [bucket.pool[:60], bucket.size, secrets.token_hex(5)]))
        token = secrets.token_hex(32)
        entry = Entry(name, launcher, *bucket, self.farm.steady(), flags, log_folder, _digest(token))
        self.entries[name], self._names[entry.digest] = entry, name
        self.update(name)
        return entry, token

    def update(self, name: str, **fields: Any) -> None:
        self.entries[name] = self.entries[name]._replace(**fields)
        self.farm.remember(_KIND, name, self.entries[name]._asdict())

    def forget(self, name: str) -> None:
        del self._names[self.entries.pop(name).digest]
        self.farm.remember(_KIND, name, None)

    async def authenticate(self, token: str) -> Principal | None:
        """A tasker that was given up on is turned away if it starts after all, and so it exits."""
        entry = self.entries.get(self._names.get(_digest(token), ""))
        if entry is None or ((entry.leaving or entry.joined) and entry.name not in self.farm.blades):
            return None
        return Principal(entry.name, "blade", f"tasker {entry.name}", Placement(entry.name, entry.name, *entry.bucket))
