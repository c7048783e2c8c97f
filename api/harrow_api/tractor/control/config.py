"""The farm's policy in the shape of Tractor's configuration files. Some readers `eval` it: no true, false or null."""

from importlib.metadata import version
from typing import Any

from harrow.errors import NotFound
from harrow.resources.limit import LimitSpec
from harrow_api.tractor import wire
from harrow_api.tractor.control.calls import Answer, Call
from harrow_engine.farm.farm import Farm

ENGINE = f"Tractor 2.4 (Harrow {version('harrow-farm')})"


def _cap(most: int | None) -> int:
    return -1 if most is None else most


def _shares(farm: Farm) -> dict[str, dict[str, float]]:
    """Projects are the branches under the root, and their shares hold for the whole farm."""
    priorities = {path[1:]: spec.priority for path, spec in farm.policy.branches.items() if path.count("/") == 1}
    priorities.setdefault("default", priorities.pop(""))
    highest = max(priorities.values())
    weights = {name: 1.1 ** (priority - highest) for name, priority in priorities.items()}
    total = sum(weights.values())
    return {name: {"nominal": round(weight / total, 4), "cap": 1.0} for name, weight in weights.items()}


def _limit(spec: LimitSpec) -> dict[str, Any]:
    return {
        "SiteMax": _cap(spec.max),
        "OwnerMax": _cap(spec.max_per_owner),
        "JobMax": _cap(spec.max_per_job),
        "BladeMax": _cap(spec.max_per_host),
        "SiteMaxCounting": "perHost" if spec.counting == "perHost" else "perInvocation",
    }


def _limits(farm: Farm) -> dict[str, Any]:
    shares = _shares(farm)
    return {"Limits": {name: _limit(spec) | {"Shares": shares} for name, spec in sorted(farm.policy.limits.items())}}


def _profiles(farm: Farm) -> dict[str, Any]:
    profiles = [
        {"ProfileName": name}
        | ({"Provides": pool.blades.provides, "Capacity": {"MaxSlots": pool.blades.slots}} if pool.blades else {})
        for name, pool in sorted(farm.policy.pools.items())
    ]
    return {"ProfileDefaults": {}, "BladeProfiles": profiles}


def _engine(farm: Farm) -> dict[str, Any]:
    settings = farm.settings
    return {
        "JobSchedulingMode": settings.scheduling.mode,
        "JobScriptQuotingMode": settings.tractor.quoting_mode,
        "MaxConcurrentDispatch": settings.scheduling.max_concurrent_dispatch,
        "SiteCmdLogRetrievalURL": settings.tractor.log_retrieval_url,
        "SiteMaxListReplyCount": settings.tractor.max_list_reply_count,
        "DispatchTiers": {name: {"priority": tier.priority} for name, tier in farm.policy.tiers.items()},
    }


FILES = {
    "limits.config": _limits,
    "blade.config": _profiles,
    "crews.config": lambda farm: {"Crews": farm.settings.tractor.crews},
    "tractor.config": _engine,
}


def parameters(farm: Farm) -> dict[str, str]:
    plain = {name: str(value) for name, value in _engine(farm).items() if not isinstance(value, dict)}
    return {"version": ENGINE, "jidcounter": str(farm.last_jid), **plain}


async def get_file(call: Call) -> Answer:
    """The client runs whatever it is given for trSiteFunctions.py, so that must stay a 404."""
    if (name := call.text("file")) not in FILES:
        raise NotFound(f"the files that are served are {', '.join(FILES)}")
    return wire.reply(FILES[name](call.farm))


async def list_limits(call: Call) -> Answer:
    limits = _limits(call.farm)
    for name, shown in limits["Limits"].items():
        limit = call.farm.index.limit(name)
        shown["InUse"] = limit.used()
        shown["Owners"] = {owner: limit.used(owner) for owner in limit.tallies if isinstance(owner, str)}
    return limits
