"""A spooled command: Tractor's substitutions and variables going in, its directives and expansions coming out."""

import os
import re
import sys
import time
from pathlib import Path

from harrow_blade.attempt import Attempt
from harrow_blade.command import Command
from harrow_blade.directives import DirectiveReader
from harrow_blade.machine import INSTALL_FOLDER, LOADER
from harrow_blade.messages import EXPANSION_FAILED, MAX_FRAME_BYTES, Cause
from harrow_blade.settings import Settings
from harrow_blade.spawn import as_account
from harrow_blade.tractor.environment import add_variables
from harrow_blade.tractor.substitution import Substitutions

LARGEST_SCRIPT = MAX_FRAME_BYTES - 2 * 2**20  # it shares a frame with other messages
MOST_SCRIPT_BYTES = 256 * 2**20  # of one attempt, since all are kept until its result is acknowledged
LINGER_SECONDS = 2


class TractorCommand(Command):
    runs_without_folder = True
    interrupt_first = True

    def __init__(self, attempt: Attempt, settings: Settings, devices: str | None) -> None:
        super().__init__(attempt, settings, devices)
        self._launch = launch = attempt.run["tractor"]
        visible = add_variables(self.variables, attempt.run, settings)
        substitutions = Substitutions(attempt.run, settings.name, visible)
        if devices is not None:
            self.variables["CUDA_VISIBLE_DEVICES"] = devices  # an environment key cannot take another task's
        self.argv = _resolve(substitutions.in_argv(attempt.run["argv"]), settings.wrapper)
        if message := launch.get("stdin"):
            self.stdin = os.fsencode(message.removesuffix("\n") + "\n")
        self.reader = DirectiveReader(self._obey)
        self._expand = substitutions.in_text(launch.get("expand", ""))
        self.separate_stdout = self._expand == "1"
        self._script_reader = DirectiveReader(self._obey)
        self._script = bytearray()
        self._script_bytes = 0
        self._declared_code: int | None = None
        self._failure = ""

    def on_stdout(self, data: bytes) -> None:
        kept = self._script_reader.feed(data)
        if len(self._script) <= LARGEST_SCRIPT:
            self._script += kept
        if self._script_reader.percent is not None:
            self.reader.percent, self._script_reader.percent = self._script_reader.percent, None

    def _obey(self, directive: re.Match[bytes]) -> None:
        if directive["status"]:
            self._declared_code = int(directive["status"])
            if self._launch.get("exit_status_terminates"):
                self.kill_at = min(self.kill_at, time.monotonic() + LINGER_SECONDS)
        elif directive["chunk"]:
            self._expand_file(os.fsdecode(directive["chunk"]), siblings=True)

    def conclude(self, code: int) -> tuple[int, Cause | None, str]:
        code, cause, message = super().conclude(code if self._declared_code is None else self._declared_code)
        if code == 0 and not self._failure:
            if self.separate_stdout:
                self._add_tasks(bytes(self._script), "the command's output", siblings=False)
            elif self._expand:
                self._expand_file(self._expand, siblings=False)
        if code == 0 and self._failure:
            code = EXPANSION_FAILED
        return code, cause, message or self._failure

    def _expand_file(self, name: str, siblings: bool) -> None:
        try:
            script = self._take(os.path.join(self.folder or ".", name))
        except (OSError, ValueError) as error:
            self._failure = f"Cannot expand {name}: {error}"
        else:
            self._add_tasks(script if siblings else _without_directives(script), name, siblings)

    def _take(self, path: str) -> bytes:
        """Read and delete a file, with no more rights than the command has."""
        if not self.account:
            with open(path, "rb") as file:
                script = file.read(LARGEST_SCRIPT + 1)
            os.unlink(path)
            return script
        import subprocess  # most blades never need it

        argv = ["/bin/sh", "-c", f'head -c {LARGEST_SCRIPT + 1} -- "$0" && rm -f -- "$0"', path]
        taken = subprocess.run(argv, env={"PATH": os.defpath}, capture_output=True, **as_account(self.account))
        if taken.returncode:
            raise OSError(taken.stderr.decode(errors="replace").strip())
        return bytes(taken.stdout)

    def _add_tasks(self, script: bytes, source: str, siblings: bool) -> None:
        self._script_bytes += len(script)
        if not script.strip():
            self._failure = f"Cannot expand {source}: it is empty"
        elif len(script) > LARGEST_SCRIPT or self._script_bytes > MOST_SCRIPT_BYTES:
            self._failure = (
                f"Cannot expand {source}: the limits are {LARGEST_SCRIPT >> 20} MiB for one script"
                f" and {MOST_SCRIPT_BYTES >> 20} MiB for all of a command's"
            )
        else:
            self.attempt.expand(script, siblings)


def _without_directives(script: bytes) -> bytes:
    if len(script) > LARGEST_SCRIPT:  # it was cut short, and must stay too large to be accepted
        return script
    reader = DirectiveReader(lambda _: None)
    return reader.feed(script) + reader.feed(b"")


def _resolve(argv: list[str], wrapper: list[str]) -> list[str]:
    if argv[0] != "TractorBuiltIn":
        return [*wrapper, *argv]
    if len(argv) > 2 and argv[1].lower() == "system":
        return [*wrapper, "bash", "-c", " ".join(argv[2:])]
    loader = Path(INSTALL_FOLDER, LOADER)  # the self-contained runtime's Python starts only through its own loader
    prefix = [str(loader), "--library-path", f"{INSTALL_FOLDER}/lib"] if loader.exists() else []
    return [*prefix, sys.executable, "-I", "-S", "-X", "utf8", str(Path(__file__).with_name("builtin.py")), *argv[1:]]
