"""One text of the site's file, and the process that runs it."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from subprocess import PIPE
from typing import Any

from pydantic import ValidationError

from harrow.errors import Invalid
from harrow.resources.common import describe_errors
from harrow_engine.elastic.hooks import worker
from harrow_engine.elastic.hooks.answers import ANSWERS

LONGEST_ANSWER_BYTES = 2**24


class Version:
    def __init__(self, path: str, source: str) -> None:
        """`source` has one character for each byte, since Python decodes a file by its own rules."""
        self.path, self.source = path, source
        self.hooks: set[str] = set()  # those that it defines
        self.resting: dict[str, float] = {}  # hooks that failed, and until when they are not called
        self._settings: dict[str, Any] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def configure(self, settings: dict[str, Any], seconds: float) -> None:
        """Load it if need be, and let it see the settings."""
        async with self._turn:
            await self._prepare(settings, seconds)
            self._settings = settings

    async def call(self, hook: str, arguments: list[Any], seconds: float) -> Any:
        """Raises Invalid if it raises, hangs, dies or gives an answer that it may not give."""
        async with self._turn:
            if self._process is None:
                await self._prepare(self._settings, seconds)
            value = await self._ask(hook, arguments, seconds)
        try:
            return None if value is None else ANSWERS[hook].validate_python(value)
        except ValidationError as error:
            raise Invalid(f"it returned {value!r:.200}: {describe_errors(error.errors())}") from None

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    async def _prepare(self, settings: dict[str, Any], seconds: float) -> None:
        try:
            if self._process is None:
                command = sys.executable, "-P", "-u", worker.__file__
                self._process = await asyncio.create_subprocess_exec(
                    *command, stdin=PIPE, stdout=PIPE, limit=LONGEST_ANSWER_BYTES, start_new_session=True
                )
                self.hooks = ANSWERS.keys() & await self._ask("", [self.path, self.source], seconds)
            if "on_config_loaded" in self.hooks:
                await self._ask("on_config_loaded", [settings], seconds)
        except (Invalid, OSError) as error:
            self.close()
            raise Invalid(str(error)) from None

    async def _ask(self, hook: str, arguments: list[Any], seconds: float) -> Any:
        process = self._process
        if not (process and process.stdin and process.stdout):
            raise Invalid("its process was ended")
        try:
            async with asyncio.timeout(seconds):
                process.stdin.write(json.dumps([hook, arguments]).encode() + b"\n")
                reply = json.loads(await process.stdout.readline())
        except (OSError, RuntimeError, ValueError) as error:  # uvloop's word for a closed pipe is RuntimeError
            self.close()
            late = isinstance(error, TimeoutError)
            raise Invalid(f"it took more than {seconds:g} s" if late else "its process gave no answer") from None
        if "error" in reply:
            raise Invalid(reply["error"][:1000].encode(errors="replace").decode().replace("\0", " "))
        return reply["value"]
