"""The admin's map from a job's owner to the account that runs its commands."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    umask: int
    home: str


def read_owners(path: Path) -> dict[str, Account]:
    entries = json.loads(path.read_bytes())
    if not isinstance(entries, dict):
        raise ValueError('expected an object such as {"alice": {"uid": 1001, "gid": 100}}')
    return {owner: _account(owner, entry) for owner, entry in entries.items()}


def _account(owner: str, entry: Any) -> Account:
    if not isinstance(entry, dict) or not {"uid", "gid"} <= entry.keys():
        raise ValueError(f"{owner} needs a uid and a gid")
    if unknown := entry.keys() - Account._fields:
        raise ValueError(f"{owner} has the unknown field {min(unknown)!r}; known are {', '.join(Account._fields)}")
    groups, umask, home = entry.get("groups", []), entry.get("umask", "022"), entry.get("home", "/")
    if not isinstance(groups, list):
        raise ValueError(f"{owner}: groups must be a list of numbers")
    for number in (entry["uid"], entry["gid"], *groups):
        if type(number) is not int or not 0 < number < 2**32 - 1:
            raise ValueError(f"{owner}: {number!r} is not a whole number above 0 (commands never run as root)")
    if not isinstance(umask, str) or not re.fullmatch("0?[0-7]{1,3}", umask):
        raise ValueError(f'{owner}: umask must be octal text such as "002", not {umask!r}')
    if not isinstance(home, str) or not home.startswith("/"):
        raise ValueError(f"{owner}: home must be an absolute path, not {home!r}")
    return Account(entry["uid"], entry["gid"], groups, int(umask, 8), home)
