"""Translates the profiles of blade.config into pools."""

import re
from typing import Any

from harrow.errors import Invalid
from harrow.resources.common import merge_patch
from harrow.resources.pool import PoolSpec
from harrow_api.tractor.script.values import resource_name
from harrow_api.tractor.site.document import Document, folded, mapping, number, sequence, text, texts
from harrow_api.tractor.site.policy_files import section

_CARRIED = ("profilename", "provides", "capacity", "dirmapzone", "envkeys")


def pools(document: Document, notices: list[str]) -> dict[str, dict[str, Any]]:
    """Pool specs by name. `default` gets what ProfileDefaults says about the environment."""
    specs: dict[str, dict[str, Any]] = {}
    name = "ProfileDefaults"
    try:
        defaults = mapping(folded(document.fields).get("profiledefaults") or {})
        common = {key: value for key, value in _pool(name, defaults, defaults, notices).items() if key != "blades"}
        specs |= {"default": common} if common else {}
        name = "BladeProfiles"
        for profile in sequence(section(document, name, notices, "ProfileDefaults") or []):
            name = text(folded(profile).get("profilename", ""))
            if not resource_name(name):
                raise Invalid("each profile needs a ProfileName with a letter or a digit in it")
            if re.search("windows", str(folded(profile).get("hosts")), re.IGNORECASE):
                notices.append(f"{name} is left out: there are no Windows blades")
            elif "blades" in specs.get(resource_name(name), {}):
                notices.append(f"{name} is left out: an earlier profile has the same name")
            else:
                specs[resource_name(name)] = _pool(name, merge_patch(defaults, profile), profile, notices)
                notices.append(f"{name}: give Pool {resource_name(name)} a blades.template, then raise blades.max")
    except Invalid as error:
        raise document.fault(name, error) from None
    return specs


def _pool(name: str, merged: dict[str, Any], own: dict[str, Any], notices: list[str]) -> dict[str, Any]:
    fields, own_capacity = folded(merged), mapping(folded(own).get("capacity") or {})
    unread = [key for key, value in own.items() if value and key.lower() not in _CARRIED]
    unread += [f"Capacity.{key}" for key in own_capacity if key.lower() != "maxslots"]
    slots = number(folded(fields.get("capacity") or {}).get("maxslots", 1))
    provides = texts(fields.get("provides") or [])
    unread += [f"the count in {key}" for key in provides if "(" in key]
    if slots < 1:
        unread.append("a MaxSlots that goes by the cores")
    # No blade starts until someone has said which image has the profile's software.
    blades = {"max": 0, "slots": max(1, slots), "provides": [key.partition("(")[0].strip() for key in provides]}
    spec: dict[str, Any] = {"blades": blades}
    if zone := text(fields.get("dirmapzone") or ""):
        spec["dirmapZone"] = zone
    for entry in sequence(fields.get("envkeys") or []):
        rule = folded(entry) if isinstance(entry, dict) else {}
        keys = texts(rule.get("keys") or [])
        if not keys:
            unread.append(f"the EnvKeys entry {str(entry)[:60]}")
            continue
        if (handler := text(rule.get("envhandler") or "default")) not in ("default", "setenvhandler"):
            unread.append(f"the envhandler {handler}")
        env = {variable: text(value) for variable, value in mapping(rule.get("environment") or {}).items()}
        spec.setdefault("envKeys", []).append({"keys": keys, "env": env})
    notices += [f"{name}: {key} has no equivalent" for key in unread]
    PoolSpec.parse(spec)
    return spec
