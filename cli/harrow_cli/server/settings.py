"""Where the settings come from, and reloading them. Flags beat the settings file, which beats tractor.config."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from harrow.errors import HarrowError, Invalid
from harrow.manifests import read_documents
from harrow.resources.common import merge_patch
from harrow_api.tractor.site.folder import LIVE_SIBLINGS, Site
from harrow_cli.documents import named
from harrow_cli.server.process import configure_logging
from harrow_engine.engine import Engine
from harrow_engine.farm import resources
from harrow_engine.farm.farm import HARROW
from harrow_engine.settings import Settings

log = logging.getLogger(__name__)

CHECK_SECONDS = 1
SETTLE_SECONDS = 0.2  # while an editor saves limits.config it is gone, and every cap would go with it


@dataclass
class SettingsSource:
    file: Path | None = None
    tractor_config: Path | None = None
    flags: dict[str, Any] = field(default_factory=dict)  # in the shape of the settings file
    in_cluster: bool = False
    notices: list[str] = field(default_factory=list, init=False)  # what the last reading passed over

    def read(self) -> Settings:
        given = merge_patch(_checked_file(self.file) if self.file else {}, self.flags)
        with named("settings"):
            settings = Settings.parse(given)
        if not self.tractor_config:
            return settings
        site = Site(self.tractor_config.parent)
        translated = site.live_settings(self.tractor_config.name, settings.storage.data, self.in_cluster)
        self.notices = site.notices
        return Settings.parse(merge_patch(translated, given))

    def _log_notices(self) -> None:
        for notice in self.notices:
            log.warning("%s", notice)

    async def reload(self, engine: Engine) -> None:
        settings = await asyncio.to_thread(self.read)
        configure_logging(settings.server)
        try:
            resources.configure(engine.farm, settings)
        except HarrowError:
            configure_logging(engine.farm.settings.server)
            raise
        self._log_notices()
        engine.farm.record(None, HARROW, "reload", "settings")
        await engine.commit()

    async def follow(self, engine: Engine) -> None:
        """Polled, since Kubernetes swaps a ConfigMap's files behind links, where a watch on the file sees nothing."""
        seen = self._versions()
        self._log_notices()
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if (found := await asyncio.to_thread(self._versions)) == seen:
                continue
            await asyncio.sleep(SETTLE_SECONDS)
            if found != await asyncio.to_thread(self._versions):
                continue
            seen = found
            try:
                await self.reload(engine)
            except HarrowError as error:
                log.error("the last good settings stay in force: %s", error)
                engine.farm.record(None, HARROW, "refuse", f"settings: {error}")
                engine.wake()

    def _versions(self) -> list[tuple[int, int]]:
        siblings = [self.tractor_config.with_name(name) for name in LIVE_SIBLINGS if self.tractor_config]
        versions = []
        for file in filter(None, (self.file, self.tractor_config, *siblings)):
            with suppress(OSError):  # reading it will say what is wrong
                versions.append(((stat := file.stat()).st_ino, stat.st_mtime_ns))
        return versions


def _checked_file(file: Path) -> Any:
    """Checked by itself, since merging the flags into it would drop whatever should be a mapping and is not."""
    try:
        documents = read_documents(file.read_bytes(), str(file))
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}") from None
    with named(str(file)):
        if not all(isinstance(document, dict) for document in documents):
            raise Invalid("settings are a mapping, such as `server: {logLevel: debug}`")
        fields: Any = reduce(merge_patch, documents, {})
        Settings.parse(fields)
    return fields
