"""A site's files taken together."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harrow.resources import Resource, parse_resource
from harrow.resources.common import merge_patch
from harrow_api.tractor.site import blade_config, policy_files
from harrow_api.tractor.site.document import Document
from harrow_api.tractor.site.engine_config import EngineConfig, Patch
from harrow_engine.policy import branch_name

LIVE_SIBLINGS = ("limits.config", "crews.config")
_DATA = "/${TractorDataDirectory}"  # stands in for wherever the chart keeps the data

T = TypeVar("T")


class Site:
    """`notices` gathers whatever has no effect as written, each with its file's name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notices: list[str] = []

    def _read(self, name: str, translate: Callable[[Document, list[str]], dict[str, T]]) -> dict[str, T]:
        notices: list[str] = []
        path = self.folder / name
        translated = translate(Document(path), notices) if os.path.exists(path) else {}
        self.notices += [f"{name}: {notice}" for notice in notices]
        return translated

    def _engine_settings(self, name: str, data: str, in_cluster: bool) -> Patch:
        config = EngineConfig(self.folder / name, data, in_cluster)
        self.notices += [f"{name}: {notice}" for notice in config.notices]
        return config.settings

    def live_settings(self, name: str, data: str, in_cluster: bool) -> Any:
        """What a server takes from tractor.config, and from the limits and crews beside it."""
        beside = {
            "limits": self._read("limits.config", policy_files.limits),
            "branches": self._read("limits.config", policy_files.branches),
            "tractor": {"crews": self._read("crews.config", policy_files.crews)},
        }
        return merge_patch(self._engine_settings(name, data, in_cluster), beside)

    def for_cluster(self) -> tuple[Patch, list[Resource]]:
        """Settings for the chart, and resources to apply."""
        settings = {}
        if (self.folder / "tractor.config").exists():
            settings = self._engine_settings("tractor.config", _DATA, in_cluster=True)
            self._leave_data_to_chart(settings)
        if crews := self._read("crews.config", policy_files.crews):
            settings = merge_patch(settings, {"tractor": {"crews": crews}})
        branches = self._read("limits.config", policy_files.branches)
        specs = {
            "Tier": settings.pop("tiers", {}),
            "Limit": self._read("limits.config", policy_files.limits),
            "Branch": {branch_name(path): {"path": path} | spec for path, spec in branches.items()},
            "Pool": self._read("blade.config", blade_config.pools),
        }
        self.notices.append("spoolers are refused until tractor.trustedNetworks lists their networks")
        return settings, [
            parse_resource({"kind": kind, "metadata": {"name": name}, "spec": spec})
            for kind, named in specs.items()
            for name, spec in named.items()
        ]

    def _leave_data_to_chart(self, settings: Patch) -> None:
        """The old host's paths mean nothing in a pod."""
        if settings.get("server", {}).pop("logFile", ""):
            self.notices.append("tractor.config: EngineLogFile is left out, so that kubectl logs shows the log")
        if template := settings.get("storage", {}).get("logTemplate"):
            settings["storage"]["logTemplate"] = template.removeprefix(_DATA + "/")
            if not template.startswith(_DATA):
                self.notices.append(f"tractor.config: logs go to {template}; mount that in the server's pod")
        for mapping in settings.get("tractor", {}).get("urlMap", ()):
            if mapping["folder"].startswith(_DATA):
                mapping["folder"] = mapping["folder"].removeprefix(_DATA).lstrip("/") or "."
            else:
                self.notices.append(f"tractor.config: to serve {mapping['folder']}, mount it in the server's pod")
