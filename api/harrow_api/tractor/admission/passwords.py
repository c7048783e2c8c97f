"""The password file: one USER:HASH a line. Everything here blocks, so the server calls it on a thread."""

import hashlib
import hmac
import os
import re
import secrets
import shutil
from pathlib import Path

from harrow.errors import Invalid
from harrow.resources.job import check_owner

MAX_LENGTH = 128  # of a challenge; Tractor's clients cut a longer password to it

_LINE = re.compile(r"(.+?)\s*:\s*(scrypt\$[0-9a-f]{32}\$[0-9a-f]{64})")


def _hashed(password: str, salt: str) -> str:
    key = hashlib.scrypt(password.encode(), salt=bytes.fromhex(salt), n=2**14, r=8, p=5, dklen=32)
    return f"scrypt${salt}${key.hex()}"


def matches(password: str, stored: str) -> bool:
    """It takes as long for a user who has no password, so that the time tells nothing."""
    return hmac.compare_digest(_hashed(password, stored.split("$")[1] if stored else ""), stored)


def _lines(file: Path) -> list[tuple[str, str, str]]:
    """Each with its user and hash, which are empty for a comment."""
    try:
        text = file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Invalid(f"cannot read the password file {file}: {error}") from None
    lines = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            lines.append((line, "", ""))
        elif found := _LINE.fullmatch(line):
            lines.append((line, found[1], found[2]))
        else:
            raise Invalid(f"{file}, line {number}: this is not USER:HASH as `harrow password` writes it")
    return lines


def stored_hash(file: Path, user: str) -> str:
    return {name: hashed for _, name, hashed in _lines(file)}.get(user, "")


def set_password(file: Path, user: str, password: str) -> None:
    check_owner(user)
    if user != user.strip() or user.startswith("#"):
        raise Invalid("a user's name cannot start with # or a space, or end with a space")
    if not (0 < len(password) <= MAX_LENGTH and password.isascii() and password.isprintable()):
        raise Invalid(f"Tractor's clients can only send a password of 1 to {MAX_LENGTH} printable ASCII characters")
    others = [line for line, name, _ in _lines(file) if name != user] if file.exists() else []
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        draft.touch(0o600, exist_ok=False)
        draft.write_text("\n".join([*others, f"{user}:{_hashed(password, secrets.token_hex(16))}", ""]), "utf-8")
        if file.exists():  # the server must still be able to read it
            shutil.copymode(file, draft)
            os.chown(draft, file.stat().st_uid, file.stat().st_gid)
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise Invalid(f"cannot write {file}: {error.strerror}") from None
