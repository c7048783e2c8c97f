"""Logins that outlive a restart, since a running script never renews its `tsid`. Only hashes of them are stored."""

import hashlib
import heapq
import secrets
from typing import Literal, TypedDict

from harrow_engine.farm.farm import Farm

KIND = "tractor session"
IDLE_SECONDS = 30 * 86400
MAX_SESSIONS = 10_000  # for each way of logging in, so that logins without a password cannot push out the others
_NOTE_USE_SECONDS = 600

Proof = Literal["none", "password", "token"]


class Session(TypedDict):
    user: str
    proof: Proof
    basis: str  # what must stay as it is for the session to hold: a digest of the password's hash, or the token's name
    began: float
    used: float


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def begin(farm: Farm, user: str, proof: Proof, basis: str) -> str:
    stored, now = farm.documents[KIND], farm.now()
    expired = [key for key, session in stored.items() if session["used"] < now - IDLE_SECONDS]
    alike = [key for key, session in stored.items() if session["proof"] == proof]
    for key in expired or heapq.nsmallest(len(alike) + 1 - MAX_SESSIONS, alike, lambda key: stored[key]["used"]):
        farm.remember(KIND, key, None)
    tsid = secrets.token_hex(16)
    farm.remember(KIND, digest(tsid), Session(user=user, proof=proof, basis=basis, began=now, used=now))
    return tsid


def find(farm: Farm, tsid: str) -> Session | None:
    session: Session | None = farm.documents[KIND].get(digest(tsid))
    if session is None or session["used"] < farm.now() - IDLE_SECONDS:
        return None
    if session["used"] < farm.now() - _NOTE_USE_SECONDS:
        farm.remember(KIND, digest(tsid), {**session, "used": farm.now()})
    return session


def end(farm: Farm, tsid: str) -> None:
    farm.remember(KIND, digest(tsid), None)
