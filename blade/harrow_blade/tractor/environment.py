"""The variables that Tractor gives a command, and those that its environment keys choose."""

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from fnmatch import fnmatchcase

from harrow_blade.machine import INSTALL_FOLDER
from harrow_blade.messages import Run, TractorLaunch
from harrow_blade.settings import Settings
from harrow_blade.tractor.substitution import expand_variables


def add_variables(variables: dict[str, str], run: Run, settings: Settings) -> Mapping[str, str]:
    """Add to the command's own variables. Returns all that it will see, the inherited ones too."""
    launch, url = run["tractor"], settings.url
    inherited = {os.fsdecode(name): os.fsdecode(value) for name, value in settings.environment.items()}
    visible = ChainMap(variables, inherited)
    port = "" if url.port else ":443" if url.scheme == "https" else ":80"
    visible.setdefault("TRACTOR_ENGINE", url.netloc.rpartition("@")[2] + port)
    variables.update(
        TR_ENV_JID=str(run["jid"]),
        TR_ENV_TID=str(run["key"][1]),
        TR_ENV_CID=str(launch.get("cid", 0)),
        TR_ENV_JOB_PROJECT=" ".join(launch.get("projects", ())),
        TR_SPOOLHOST=launch.get("spool_host", ""),
        TR_SPOOLADDR=launch.get("spool_address", ""),
        TR_SPOOLUUID=launch.get("spool_uuid", ""),
        REMOTEHOST=launch.get("spool_host", ""),
        TR_ENV_TRACTOR_ROOT=INSTALL_FOLDER,
        TRACTOR_JOB_OWNER=run["owner"],
    )
    variables["TR_ENV_KEY"] = ",".join(_apply_keys(visible, launch))
    return visible


def _apply_keys(visible: MutableMapping[str, str], launch: TractorLaunch) -> list[str]:
    """Returns the keys that matched."""
    matched = []
    for key in dict.fromkeys(["default", *_keys(launch.get("env_keys", ()))]):
        if key.split()[:1] == ["setenv"]:
            sets = [dict(_assignments(key.split()[1:]))]
        else:
            rules = launch.get("env_key_rules", ())
            sets = [values for patterns, values in rules if any(fnmatchcase(key, each) for each in patterns)]
        for values in sets:
            for name, value in values.items():
                text = expand_variables(value, visible)
                if text.startswith("@+:"):
                    text = ":".join(filter(None, (visible.get(name), text[3:])))
                visible[name] = text
        if sets:
            matched.append(key)
    return matched


def _keys(keys: Sequence[str]) -> Sequence[str]:
    """The flat form, `-envkey {setenv A=1}`, arrives as separate words."""
    if "setenv" not in keys:
        return keys
    start = keys.index("setenv")
    return [*keys[:start], " ".join(keys[start:])]


def _assignments(words: list[str]) -> Iterator[tuple[str, str]]:
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        yield name, value if equals else next(remaining, "1")
