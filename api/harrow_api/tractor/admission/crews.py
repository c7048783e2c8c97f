"""Tractor's crews: named lists of users and other crews. Four of them decide who may log in, and in which role."""

from collections.abc import Mapping, Sequence

from harrow.errors import Forbidden
from harrow_engine.identity import Role

Crews = Mapping[str, Sequence[str]]

EVERYONE = {"@syslogins", "@externlogins"}  # the server has no accounts but those that log in


def members(crews: Crews, crew: str) -> set[str]:
    seen, pending = {crew}, [crew]
    while pending:
        fresh = set(crews.get(pending.pop(), ())) - seen
        seen |= fresh
        pending += fresh
    return seen - crews.keys() - {crew}


def _belongs(crews: Crews, crew: str, user: str) -> bool:
    return not members(crews, crew).isdisjoint({user, *EVERYONE})


def crews_of(crews: Crews, user: str) -> list[str]:
    return sorted({"ValidLogins", *(crew for crew in crews if _belongs(crews, crew, user))})


def role_of(crews: Crews, user: str) -> Role:
    """Refuses a user whom the crews keep out."""
    if _belongs(crews, "BannedLogins", user):
        raise Forbidden(f"{user} is in the crew BannedLogins of tractor.crews")
    if _belongs(crews, "Administrators", user):
        return "admin"
    if _belongs(crews, "Wranglers", user):
        return "wrangler"
    if "ValidLogins" in crews and not _belongs(crews, "ValidLogins", user):
        raise Forbidden(f"{user} is not in the crew ValidLogins of tractor.crews")
    return "user"
