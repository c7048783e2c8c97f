"""Blades as jobs of another queue, such as Slurm, which is driven by three commands from the settings."""

import asyncio
import os
import re
import shlex
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from harrow_engine.elastic.drivers.launcher import Launch, LauncherError
from harrow_engine.elastic.drivers.output import blade_log, last_words, launcher_log
from harrow_engine.elastic.hooks.site import Hooks
from harrow_engine.farm.farm import Farm
from harrow_engine.settings.elastic import BaseQueueSettings, JobState

COMMANDS_AT_ONCE = 8
MOST_OUTPUT_BYTES = 2**26
_PLACEHOLDER = re.compile(r"\$\(([A-Z_]+)\)")
_JOB_ID = re.compile(r"\w[^\s,\0]{0,252}")  # it becomes an argument, where it must not pass for an option


class BaseQueue:
    def __init__(self, farm: Farm, hooks: Hooks, folder: Path) -> None:
        self.farm, self.hooks, self.folder = farm, hooks, folder
        self._turn = asyncio.Semaphore(COMMANDS_AT_ONCE)

    @property
    def settings(self) -> BaseQueueSettings:
        if settings := self.farm.settings.elastic.base_queue:
            return settings
        raise LauncherError("elastic.baseQueue is no longer in the settings")

    @property
    def check_seconds(self) -> float:
        return settings.check_seconds if (settings := self.farm.settings.elastic.base_queue) else 1

    async def submit(self, launch: Launch) -> str:
        settings, options, (slots, millicores, memory, gpus) = self.settings, launch.options, launch.capacity
        values = {
            "NAME": launch.name,
            "JOB_NAME": options.job_name or f"harrow-{launch.name}",
            "POOL": launch.bucket.pool,
            "SIZE": launch.bucket.size,
            "SLOTS": slots,
            "CPUS": -(-millicores // 1000),
            "MEMORY_MB": -(-memory // 2**20),
            "GPUS": gpus,
            "LOG": blade_log(Path(options.log_folder or settings.log_folder or self.folder), launch.name),
        }
        command = _filled([*(options.submit or settings.submit), *options.submit_args], values)
        # The token travels in the script, since any user of a machine can read its command lines.
        script = (
            "#!/bin/sh\n"
            f"export HARROW_URL={shlex.quote(launch.url)} HARROW_TOKEN={launch.token}\n"
            f"exec {shlex.join([*settings.blade, *launch.flags])}\n"
        )
        output = await self._run(command, script, launcher_log(self.folder, launch.name))
        found = re.search(settings.job_id_pattern, output, re.MULTILINE)
        job = await self.hooks.parse_launcher_output(output) or (found and found[1])
        if not (job and _JOB_ID.fullmatch(job)):
            raise LauncherError(f"{command[0]} printed no job id: {last_words(output.encode()) or 'nothing at all'}")
        return job

    async def states(self, jobs: dict[str, str]) -> dict[str, JobState]:
        states = await self.hooks.status_of_jobs(list(jobs.values()))
        if states is None:
            settings = self.settings
            output = await self._run(_filled(settings.status, {"JOBS": ",".join(jobs.values())}))
            meanings = {word.casefold(): state for word, state in settings.states.items()}
            lines = [words for line in output.splitlines() if len(words := line.split()) > 1]
            states = {words[0]: meanings.get(words[1].casefold(), "running") for words in lines}
        return {name: states.get(job, "ended") for name, job in jobs.items()}

    async def cancel(self, name: str, job: str) -> None:
        await self._run(_filled(self.settings.cancel, {"JOB": job, "NAME": name}))

    async def _run(self, command: list[str], script: str = "", keep: Path | None = None) -> str:
        """Returns its standard output. Files stand in for pipes, which a child left behind would hold open."""
        seconds = self.settings.timeout_seconds
        async with self._turn:
            try:
                with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
                    code = await _exit_code(command, script, stdout, stderr, seconds)
                    output, errors = (os.pread(file.fileno(), MOST_OUTPUT_BYTES, 0) for file in (stdout, stderr))
                if keep:
                    with suppress(OSError):  # a full disk must not make us forget a job that is queued
                        keep.write_bytes(output + errors)
            except OSError as error:
                raise LauncherError(f"cannot run {command[0]}: {error.strerror}") from None
        if code != 0:
            how = f"took more than {seconds:g} s" if code is None else f"ended with exit code {code}"
            raise LauncherError(f"{command[0]} {how}: {last_words(errors or output)}".removesuffix(": "))
        return output.decode(errors="replace")


async def _exit_code(
    command: list[str], script: str, stdout: IO[bytes], stderr: IO[bytes], seconds: float
) -> int | None:
    """None if it ran out of time."""
    with tempfile.TemporaryFile() as stdin:
        os.pwrite(stdin.fileno(), script.encode(), 0)
        process = await asyncio.create_subprocess_exec(
            *command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        return await asyncio.wait_for(process.wait(), seconds)
    except TimeoutError:
        return None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _filled(command: list[str], values: dict[str, object]) -> list[str]:
    """An argument that asks for something which the bucket does not state is left out."""
    return [
        _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), argument)
        for place, argument in enumerate(command)
        if not place or all(values.get(name, True) for name in _PLACEHOLDER.findall(argument))
    ]
