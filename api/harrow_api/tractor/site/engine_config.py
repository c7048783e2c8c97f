"""Translates tractor.config into Harrow's settings."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harrow.errors import Invalid
from harrow.resources.common import merge_patch
from harrow_api.tractor.script.values import resource_name
from harrow_api.tractor.site.document import Document, folded, mapping, number, sequence, text, texts
from harrow_engine.settings import Settings

DEFAULT_DATA = "/var/spool/tractor"

Patch = dict[str, Any]  # in the shape of the settings file

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LEVELS = {"SEVERE": "error", "NOTICE": "warning", "INFO": "info", "DEBUG": "debug", "TRACE": "debug"}
_LOGS = "/tractor/cmd-logs/"
_LEFT_TO_KUBERNETES = ("listenerport", "engineowner", "tractordatadirectory")
_EQUIVALENTS = {
    "enginediscovery": "there is no multicast; give the server the name tractor-engine and port 80, as the chart does",
    "licenselocation": "Harrow needs no licence",
}


class _Unset(Invalid):
    """A `${...}` that has no value."""


def _at(path: str, value: object) -> Patch:
    section, _, rest = path.partition(".")
    return {section: _at(rest, value) if rest else value}


def _mode(value: object) -> str:
    mode = text(value).upper().replace(" ", "").replace("ACTL", "ATCL")  # Tractor's manual spells it both ways
    return "Weighted" if mode == "WEIGHTED" else mode


def log_level(value: object) -> str:
    if text(value).upper() not in _LEVELS:
        raise Invalid(f"expected one of {', '.join(_LEVELS)}")
    return _LEVELS[text(value).upper()]


def _listener(value: object) -> str:
    if not (found := re.fullmatch(r"(?:(.+):)?([0-9]{1,5})", text(value))) or int(found[2]) > 65535:
        raise Invalid('expected a port, or "HOST:PORT"')
    return f"{found[1] or '0.0.0.0'}:{found[2]}"


def _owner(value: object) -> str:
    if text(value) == "root":
        raise Invalid("the server may not be told to run as root")
    return text(value)


def _tiers(value: object) -> Patch:
    tiers: Patch = {}
    for name, fields in mapping(value).items():
        tier, spec = folded(fields), tiers.setdefault(resource_name(name), {})
        if "priority" in tier:
            spec["priority"] = number(tier["priority"])
        if tier.get("scheduling"):
            spec["schedulingMode"] = _mode(tier["scheduling"])
    return tiers


def _thresholds(value: object) -> Patch:
    if len(sequence(value)) != 2:
        raise Invalid("expected [WAIT, RUN]")
    return dict(zip(("slowWaitSeconds", "slowRequestSeconds"), map(number, sequence(value)), strict=True))


# For each key, the setting that it becomes, and how its value is read.
_SETTINGS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "engineowner": ("server.user", _owner),
    "listenerport": ("server.listen", _listener),
    "listenbacklog": ("server.listenBacklog", number),
    "engineworkerthreads": ("server.workerThreads", number),
    "enginelogfile": ("server.logFile", text),
    "enginelogverbosity": ("server.logLevel", log_level),
    "initialjobloadprogresslog": ("server.loadProgressJobs", number),
    "loglongrunningrequests": ("server", _thresholds),
    "tractordatadirectory": ("storage.data", text),
    "maxconcurrentdispatch": ("scheduling.maxConcurrentDispatch", number),
    "jobschedulingmode": ("scheduling.mode", _mode),
    "dispatchtiers": ("tiers", _tiers),
    "cmdautoretryattempts": ("failures.retries", number),
    "cmdretryrcretryattempts": ("failures.retryCodeRetries", number),
    "cmdautoretrystopcodes": ("failures.fatalCodes", lambda codes: list(map(number, texts(codes)))),
    "sitehttporiginaccess": ("access.origins", lambda origins: " ".join(texts(origins)).replace(",", " ").split()),
    "sitecmdlogretrievalurl": ("tractor.logRetrievalUrl", lambda url: text(url) or None),
    "sitecontenttypemap": ("tractor.contentTypes", mapping),
    "sitemaxlistreplycount": ("tractor.maxListReplyCount", number),
    "jobscriptquotingmode": ("tractor.quotingMode", lambda mode: text(mode).lower()),
    **dict.fromkeys(("sitesmtpserver", "sitesmptserver"), ("tractor.mail.server", text)),
    **dict.fromkeys(("sitedefaultmaildomain", "sitedefaultmaindomain"), ("tractor.mail.domain", text)),
}


class EngineConfig:
    """`data` is the data folder, if something else has decided it. `notices` names what has no effect as written."""

    def __init__(self, path: Path, data: str, in_cluster: bool) -> None:
        self._document = Document(path)
        self._fields = folded(self._document.fields)
        self._in_cluster = in_cluster
        self._variables = {"tractorconfigdirectory": str(path.absolute().parent)}
        self._variables |= {"tractordatadirectory": os.path.abspath(data)} if data else {}
        self._fields.setdefault("tractordatadirectory", DEFAULT_DATA)
        self.notices: list[str] = []
        self.settings: Patch = {}
        defaults = {"ListenerPort": 80, "EngineLogFile": "${TractorDataDirectory}/engine.log"}
        if not in_cluster:
            self.settings["storage"] = {"data": DEFAULT_DATA}
        for key, value in (({} if in_cluster else defaults) | self._document.fields).items():
            try:
                patch = merge_patch({}, self._translate(key, value))
                Settings.parse(patch)  # now, while the key at fault is known
            except ValueError as error:
                raise self._document.fault(key, error) from None
            self.settings = merge_patch(self.settings, patch)

    def _translate(self, key: str, value: object) -> Patch:
        name = key.strip().lower()
        if self._in_cluster and name in _LEFT_TO_KUBERNETES:
            self.notices.append(f"{key} is ignored: in a cluster that is up to Kubernetes")
        elif name in _SETTINGS:
            path, read = _SETTINGS[name]
            return _at(path, read(self._expanded(value) if isinstance(value, str) else value))
        elif name == "siteurlmap":
            return self._url_map(key, sequence(value))
        elif name == "sitecmdlogserverstartup":
            if text(value):
                self.notices.append(f"{key} starts nothing: the log server is built in")
            if template := self._log_template():
                return _at("storage.logTemplate", self._expanded(template))
        elif name not in _EQUIVALENTS:
            self.notices.append(f"{key} is not a known setting, and is ignored")
        elif value:
            self.notices.append(f"{key} is ignored: {_EQUIVALENTS[name]}")
        return {}

    def _log_template(self) -> str:
        words = shlex.split(text(self._fields.get("sitecmdlogserverstartup", "")))
        found = re.search(r"\0--filetemplate[=\0]([^\0]*)", "\0" + "\0".join(words))
        return found[1] if found else ""

    def _url_map(self, key: str, items: list[Any]) -> Patch:
        flat = [text(part) for item in items for part in (item if isinstance(item, list) else [item])]
        if len(flat) % 2:
            raise Invalid("expected pairs of a prefix and a folder")
        mappings = []
        logs: Patch = {}
        for written, folder in zip(flat[::2], flat[1::2], strict=True):
            prefix = written if written.startswith("/tractor/") else "/tractor/" + written.lstrip("/")
            try:
                mappings.append({"prefix": prefix, "folder": (folder := self._expanded(folder))})
            except _Unset as error:
                self.notices.append(f"{key}: {written} is not served, since {error}")
                continue
            if prefix != written:
                self.notices.append(f"{key}: {written} is served at {prefix}")
            if prefix == _LOGS and not logs and not self._log_template():  # logs go where the site looks for them
                url = text(self._fields.get("sitecmdlogretrievalurl", ""))
                layout = url.removeprefix(_LOGS) if url.startswith(_LOGS) else "%u/J%j/T%t.log"
                logs = _at("storage.logTemplate", os.path.join(folder, layout))
        return _at("tractor.urlMap", mappings) | logs

    def _expanded(self, value: str, depth: int = 0) -> str:
        """A variable is another key of the file, or else from the environment."""

        def replacement(found: re.Match[str]) -> str:
            name = found[1].lower()
            if name in self._variables:
                return self._variables[name]
            if name in self._fields and depth < 4:
                return self._expanded(text(self._fields[name]), depth + 1)
            if found[1] not in os.environ:
                raise _Unset(f"{found[0]} has no value; set it in the environment")
            return os.environ[found[1]]

        return _VARIABLE.sub(replacement, value)
