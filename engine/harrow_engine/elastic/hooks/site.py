"""The six hooks. Whatever goes wrong in the site's file is reported, and what last worked stays in force."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harrow.errors import Invalid
from harrow_engine.elastic.hooks.answers import ANSWERS, BucketOptions, LaunchCount
from harrow_engine.elastic.hooks.version import Version
from harrow_engine.engine import Engine
from harrow_engine.farm.farm import HARROW
from harrow_engine.settings import Settings
from harrow_engine.settings.elastic import JobState

log = logging.getLogger(__name__)

CHECK_SECONDS = 1
LARGEST_FILE_BYTES = 2**20


class Hooks:
    def __init__(self, engine: Engine, changed: Callable[[], None]) -> None:
        self.engine, self.farm, self.changed = engine, engine.farm, changed
        self.generation = 0  # rises when earlier answers may no longer hold
        self._current: Version | None = None
        self._proven: dict[str, Version] = {}  # for each hook, the version in which it last worked
        self._seen: tuple[Settings, tuple[str, str] | str] | None = None  # the file's path and text, or its trouble
        self._reported: dict[str, str] = {}

    async def process_bucket(self, bucket: dict[str, Any]) -> BucketOptions:
        return await self._call("process_bucket", bucket) or BucketOptions()

    async def adjust_launch_count(self, bucket: dict[str, Any], count: int) -> LaunchCount:
        answer = await self._call("adjust_launch_count", bucket, count)
        return answer if isinstance(answer, LaunchCount) else LaunchCount(count=count if answer is None else answer)

    async def parse_launcher_output(self, output: str) -> str | None:
        job: str | None = await self._call("parse_launcher_output", output)
        return job

    async def on_launch_error(self, bucket: dict[str, Any], error: dict[str, Any]) -> None:
        await self._call("on_launch_error", bucket, error)

    async def status_of_jobs(self, jobs: list[str]) -> dict[str, JobState] | None:
        states: dict[str, JobState] | None = await self._call("status_of_jobs", jobs)
        return states

    async def follow(self) -> None:
        """Polled like the settings, since Kubernetes swaps a ConfigMap's files behind links."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await self.reload()

    def close(self) -> None:
        self._adopt(None)
        self._seen = None

    async def reload(self) -> None:
        """Take up a change to the file or to the settings, if there is one."""
        settings = self.farm.settings
        file = await asyncio.to_thread(_read, settings.elastic.hooks) if settings.elastic.hooks else ""
        if self._seen and self._seen[0] is settings and self._seen[1] == file:
            return
        self._seen = settings, file
        trouble = await self._load(*file) if isinstance(file, tuple) else file
        if not file:
            self._adopt(None)
            self.farm.remember("hooks", "last good", None)
        elif not trouble:
            self._reported.clear()
        else:
            self._report(settings.elastic.hooks, trouble)
            if last_good := self.farm.documents["hooks"].get("last good"):
                await self._load(*last_good)
        self.generation += 1
        self.engine.wake()
        self.changed()

    async def _load(self, path: str, source: str) -> str:
        """Returns what went wrong."""
        settings, version = self.farm.settings, self._current
        if version is None or (version.path, version.source) != (path, source):
            version = Version(path, source)
        try:
            await version.configure(settings.model_dump(mode="json"), settings.elastic.hook_timeout_seconds)
            if not version.hooks:  # as when an editor has emptied the file and not written it yet
                raise Invalid(f"it defines none of {', '.join(ANSWERS)}")
        except Invalid as error:
            version.close()
            return str(error)
        if version is not self._current:
            self._adopt(version)
            self.farm.remember("hooks", "last good", [path, source])
            self.farm.record(None, HARROW, "reload", f"hooks from {path}")
        return ""

    def _adopt(self, version: Version | None) -> None:
        before = self._in_use()
        self._current = version
        self._proven = {hook: old for hook, old in self._proven.items() if version and hook in version.hooks}
        for unused in before - self._in_use():
            unused.close()

    def _in_use(self) -> set[Version]:
        return set(filter(None, [self._current, *self._proven.values()]))

    async def _call(self, hook: str, *arguments: Any) -> Any:
        """None if no version has an answer."""
        settings = self.farm.settings.elastic
        for version in dict.fromkeys(filter(None, [self._current, self._proven.get(hook)])):
            if hook in version.hooks and self.farm.steady() >= version.resting.get(hook, 0):
                began, before = self.farm.steady(), self._in_use()
                try:
                    answer = await version.call(hook, list(arguments), settings.hook_timeout_seconds)
                except Invalid as error:
                    # Waiting for a hook that hangs takes a tenth of the time at most.
                    version.resting[hook] = began + 10 * (self.farm.steady() - began)
                    if version not in self._in_use():  # a reload ended it in the middle of the call
                        return await self._call(hook, *arguments)
                    self._report(f"{hook} in {version.path}", str(error))
                else:
                    if version is self._current:
                        self._proven[hook] = version
                    return answer
                finally:
                    for unused in (before | {version}) - self._in_use():
                        unused.close()
        return None

    def _report(self, what: str, trouble: str) -> None:
        if self._reported.get(what) != trouble:
            self._reported[what] = trouble
            log.error("the last good hooks stay in force: %s: %s", what, trouble)
            self.farm.record(None, HARROW, "refuse", f"{what}: {trouble}")
            self.engine.wake()


def _read(path: str) -> tuple[str, str] | str:
    """Its full path and its text, or else what is wrong."""
    file = Path(path).absolute()
    try:
        if file.stat().st_size > LARGEST_FILE_BYTES:
            return f"it is larger than {LARGEST_FILE_BYTES:,} bytes"
        return str(file), file.read_bytes().decode("latin-1")
    except OSError as error:
        return f"it cannot be read: {error.strerror}"
