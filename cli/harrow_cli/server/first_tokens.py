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
    if given and len(given) < SHORTEST_TOKEN:
        raise Invalid(f"{ADMIN_TOKEN_VARIABLE} needs at least {SHORTEST_TOKEN} characters")
    if given:
        _replace(tokens, "admin", given)
    files: dict[Role, str] = {"blade": "blade-token"} if given else {"admin": "token", "blade": "blade-token"}
    for role, name in files.items():
        if not (data / name).exists():
            with open(data / f"{name}.new", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                print(new_secret(), file=file)
            (data / f"{name}.new").replace(data / name)
        elif not first_start:
            continue
        _replace(tokens, role, (data / name).read_text().strip())


def _replace(tokens: Tokens, role: Role, secret: str) -> None:
    if not tokens.principal(secret):
        if role in tokens:
            tokens.revoke(role)
        tokens.add(role, role, role, secret)
