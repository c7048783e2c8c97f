"""The tokens with which a new farm is first reached."""

import os
from pathlib import Path

from harrow.errors import Invalid
from harrow_api.tokens import Tokens, new_secret
from harrow_engine.identity import Role

ADMIN_TOKEN_VARIABLE = "HARROW_ADMIN_TOKEN"
SHORTEST_TOKEN = 16


def provide_first_tokens(tokens: Tokens, data: Path, first_start: bool) -> None:
    """A revoked one stays revoked. Removing its file makes a new one at the next start, for an admin locked out."""
    given = os.environ.pop(ADMIN_TOKEN_VARIABLE, "").strip()  # popped, so that no child inherits it
    if given:
        _adopt(tokens, "admin", given, ADMIN_TOKEN_VARIABLE)
    files: dict[Role, str] = {"blade": "blade-token"} if given else {"admin": "token", "blade": "blade-token"}
    for role, name in files.items():
        if not (data / name).exists():
            with open(data / f"{name}.new", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                print(new_secret(), file=file)
            (data / f"{name}.new").replace(data / name)
        elif not first_start:
            continue
        _adopt(tokens, role, (data / name).read_text("utf-8-sig", errors="replace").strip(), str(data / name))


def _adopt(tokens: Tokens, role: Role, secret: str, source: str) -> None:
    remedy = "change it, or remove it to have one made"
    if len(secret) < SHORTEST_TOKEN or not (secret.isascii() and secret.isprintable()):
        raise Invalid(f"{source} needs at least {SHORTEST_TOKEN} characters, in one line of ASCII; {remedy}")
    if (holder := tokens.principal(secret)) is None:
        if role in tokens:
            tokens.revoke(role)
        tokens.add(role, role, role, secret)
    elif holder.role != role:
        raise Invalid(f"{source} is meant for the role {role}, but holds a token with the role {holder.role}; {remedy}")
