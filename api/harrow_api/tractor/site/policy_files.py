"""Translates limits.config and crews.config. Each function adds to `notices` what it cannot carry over."""

import math
import re
from typing import Any

from harrow.errors import Invalid
from harrow.resources.branch import normalise_path
from harrow.resources.common import NAME_PATTERN
from harrow.resources.limit import LimitSpec
from harrow_api.tractor.admission.crews import EVERYONE
from harrow_api.tractor.site.document import Document, folded, mapping, number, text, texts
from harrow_engine.state.limit import limit_name

_CAPS = {"sitemax": "max", "ownermax": "maxPerOwner", "jobmax": "maxPerJob", "blademax": "maxPerHost"}
_COUNTING = {"perinvocation": "perTask", "perhost": "perHost"}
_EVEN_PRIORITY = 99
_SMALLEST_SHARE = 1e-4


def section(document: Document, name: str, notices: list[str], *also_read: str) -> Any:
    known = [key.lower() for key in (name, *also_read)]
    notices += [
        f"{key} has no equivalent" for key, value in document.fields.items() if value and key.lower() not in known
    ]
    return folded(document.fields).get(name.lower())


def _entries(document: Document, name: str, notices: list[str]) -> dict[str, Any]:
    try:
        return mapping(section(document, name, notices) or {})
    except Invalid as error:
        raise document.fault(name, error) from None


def limits(document: Document, notices: list[str]) -> dict[str, dict[str, Any]]:
    """Limit specs by name."""
    specs: dict[str, dict[str, Any]] = {}
    for tag, fields in _entries(document, "Limits", notices).items():
        try:
            spec = _limit(tag, mapping(fields), notices)
            LimitSpec.parse(spec)
        except Invalid as error:
            raise document.fault(tag, error) from None
        if not re.fullmatch(NAME_PATTERN, name := limit_name(tag)):
            notices.append(f"the tag {tag} is not capped: a Limit's name has only letters, digits, '-' and '.'")
        elif name in specs:
            raise document.fault(tag, f"another tag is the Limit {name} too, since letter case and '_' do not count")
        else:
            specs[name] = spec
    return specs


def _limit(tag: str, fields: dict[str, Any], notices: list[str]) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    for key, value in fields.items():
        if key.lower() in _CAPS:
            spec |= {_CAPS[key.lower()]: number(value)} if number(value) >= 0 else {}
        elif key.lower() == "sitemaxcounting":
            spec["counting"] = _COUNTING.get(text(value).lower(), value)
        elif key.lower() == "shares" and value:
            notices.append(f"{tag}: Shares do not apply to one Limit; projects share the whole farm, as Branches")
        elif value:
            notices.append(f"{tag}: {key} has no equivalent")
    return spec


def branches(document: Document, notices: list[str]) -> dict[str, dict[str, Any]]:
    """Branch specs by path, from the tag with the most Shares. Other jobs stay in the root, with the default share."""
    tags = {tag: folded(fields) for tag, fields in _entries(document, "Limits", []).items()}
    shared = [tag for tag in tags if tags[tag].get("shares")]
    if not shared:
        return {}
    tag = max(shared, key=lambda tag: len(mapping(tags[tag]["shares"])))
    try:
        shares = {project: folded(share) for project, share in mapping(tags[tag]["shares"]).items()}
        nominal = {project: max(number(share.get("nominal", 0)), _SMALLEST_SHARE) for project, share in shares.items()}
        capped = [project for project, share in shares.items() if number(share.get("cap", 1)) < 1]
    except Invalid as error:
        raise document.fault(tag, error) from None
    notices.append(f"the Branches' priorities follow the Shares of {tag}")
    notices += [f"{tag}: the cap of {project} is a fraction; give its Branch a maxRunningTasks" for project in capped]
    even = nominal.pop("default", None) or min(nominal.values())
    return {
        normalise_path(project): {"priority": round(_EVEN_PRIORITY + math.log(share / even, 1.1), 2), "solveJobs": True}
        for project, share in nominal.items()
    }


def crews(document: Document, notices: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    wrapped = "crews" in folded(document.fields)
    if folded(document.fields).get("sitepasswordvalidator"):
        notices.append("passwords are off until tractor.passwordFile names a file of them")
    for crew, names in (_entries(document, "Crews", notices) if wrapped else document.fields).items():
        try:
            listed = texts(names)
        except Invalid as error:
            raise document.fault(crew, error) from None
        found[crew] = []
        for name in listed:
            if name.startswith(("@", "-")) and name not in EVERYONE:
                notices.append(f"{crew}: {name} is not read; list the members by name")
            else:
                found[crew].append(name.removeprefix("$"))
    return found
