"""Starting a process, in a group of its own, without holding up the other threads.

The usual way is the C library's posix_spawn, called directly: `os.posix_spawn` cannot change folder and keeps the
interpreter's lock while a dead mount hangs it, and `subprocess` costs several times the CPU. `subprocess` does what
posix_spawn cannot: switching user, and changing folder before glibc 2.29.
"""

import ctypes
import errno
import os
import resource
import signal
from contextlib import suppress
from functools import partial
from typing import Any

from harrow_blade.command import Command, FolderError, LaunchError
from harrow_blade.owners import Account

_libc = ctypes.CDLL(None)
_quick = ctypes.PyDLL(None)  # keeps the interpreter's lock, for calls that cannot block
_CAN_CHANGE_FOLDER = hasattr(_quick, "posix_spawn_file_actions_addchdir_np")
_POSIX_SPAWN_SETPGROUP, _POSIX_SPAWN_SETSIGDEF = 2, 4
_Opaque = ctypes.c_uint64 * 64  # larger than any system's posix_spawnattr_t or posix_spawn_file_actions_t


def prepare_inheritance() -> None:
    """Make sure that commands inherit no ignored signal and no open file from whatever started the blade."""
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike ignoring, a handler does not outlast exec
    for fd in range(3, min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1024)):
        with suppress(OSError):
            os.set_inheritable(fd, False)


def as_account(account: Account | None) -> dict[str, Any]:
    """Arguments for `subprocess`."""
    if not account:
        return {}
    return {"user": account.uid, "group": account.gid, "extra_groups": account.groups, "umask": account.umask}


class Spawner:
    """One for each worker. It keeps what successive commands have in common."""

    def __init__(self, inherited: dict[bytes, bytes]) -> None:
        self._inherited = inherited
        self._attributes = _Opaque()
        _quick.posix_spawnattr_init(self._attributes)
        _quick.sigfillset(every_signal := _Opaque())
        _quick.posix_spawnattr_setsigdefault(self._attributes, every_signal)  # or the child would ask about each first
        _quick.posix_spawnattr_setflags(self._attributes, _POSIX_SPAWN_SETPGROUP | _POSIX_SPAWN_SETSIGDEF)
        self._null = -1
        self._names: list[str] | None = None
        self._environment: Any = None  # the command's variables, then the inherited ones that they leave

    def spawn(self, command: Command, stdin: int | None, stdout: int, stderr: int) -> int:
        if self._null < 0:
            self._null = os.open(os.devnull, os.O_RDONLY)
        streams = (self._null if stdin is None else stdin, stdout, stderr)
        try:
            return self._spawn(command, streams)
        except FolderError as error:
            if not command.runs_without_folder:
                raise
            command.attempt.note(f"{error}. The command runs in the blade's own folder.")
            command.folder = None
            command.variables.pop("PWD", None)
            return self._spawn(command, streams)

    def _spawn(self, command: Command, streams: tuple[int, int, int]) -> int:
        folder = command.folder
        try:
            if "\0" in "".join((*command.argv, *command.variables, *command.variables.values(), folder or "")):
                raise ValueError("an argument, a variable or the folder holds a NUL character")
            if command.account or (folder and not _CAN_CHANGE_FOLDER):
                return self._fork(command, streams)
            return self._posix_spawn(command, streams)
        except ValueError as error:
            raise LaunchError(f"Cannot start {command.argv[0]!r}: {error}") from None
        except OSError as error:
            if folder and not command.account:
                try:
                    os.stat(folder + "/.")
                except OSError as trouble:
                    raise FolderError(f"Cannot enter the working folder {folder}: {trouble.strerror}") from None
            raise LaunchError(f"Cannot start {command.argv[0]!r}: {self._explain(command, error)}") from None

    def _posix_spawn(self, command: Command, streams: tuple[int, int, int]) -> int:
        program = os.fsencode(self._find(command))
        argv = (ctypes.c_char_p * (len(command.argv) + 1))(*map(os.fsencode, command.argv))
        environment = self._environment_for(command.variables)
        pid, actions = (ctypes.c_int * 1)(), _Opaque()
        _quick.posix_spawn_file_actions_init(actions)
        for target, fd in enumerate(streams):
            _quick.posix_spawn_file_actions_adddup2(actions, fd, target)
        if command.folder:
            _quick.posix_spawn_file_actions_addchdir_np(actions, os.fsencode(command.folder))
        failure = _libc.posix_spawn(pid, program, actions, self._attributes, argv, environment)
        _quick.posix_spawn_file_actions_destroy(actions)
        if failure:
            raise OSError(failure, os.strerror(failure))
        return int(pid[0])

    def _environment_for(self, variables: dict[str, str]) -> Any:
        names = list(variables)
        if names != self._names:
            if bad := [name for name in names if not name or "=" in name]:
                raise ValueError(f"{bad[0]!r} cannot be the name of a variable")
            replaced = set(map(os.fsencode, names))
            rest = [name + b"=" + value for name, value in self._inherited.items() if name not in replaced]
            self._environment = (ctypes.c_char_p * (len(names) + len(rest) + 1))(*[None] * len(names), *rest)
            self._names = names
        self._environment[: len(names)] = os.fsencode("\0".join(map("=".join, variables.items()))).split(b"\0")
        return self._environment

    def _fork(self, command: Command, streams: tuple[int, int, int]) -> int:
        import subprocess  # most blades never need it

        own = {os.fsencode(name): os.fsencode(value) for name, value in command.variables.items()}
        try:
            process = subprocess.Popen(
                command.argv,
                env=self._inherited | own,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                process_group=0,
                # `cwd` would be entered before the user is switched, with root's rights and not the owner's.
                preexec_fn=partial(os.chdir, command.folder) if command.folder else None,
                **as_account(command.account),
            )
        except subprocess.SubprocessError:
            raise FolderError(f"Cannot enter the working folder {command.folder}: missing, or not allowed") from None
        process.returncode = 0  # the worker waits for it, so Popen must not
        return process.pid

    def _search_path(self, command: Command) -> str:
        return command.variables.get("PATH") or os.fsdecode(self._inherited.get(b"PATH", os.defpath))

    def _find(self, command: Command) -> str:
        name = command.argv[0]
        if "/" in name:
            return name
        for entry in self._search_path(command).split(":"):
            path = f"{entry or '.'}/{name}"
            seen_from_here = path if path[0] == "/" else os.path.join(command.folder or ".", path)
            if os.access(seen_from_here, os.X_OK) and not os.path.isdir(seen_from_here):
                return path
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))

    def _explain(self, command: Command, error: OSError) -> str:
        if error.errno == errno.ENOEXEC:
            return "it is not a program for this machine, nor a script that starts with #!"
        if error.errno == errno.ENOENT:
            try:
                program = self._find(command)
            except FileNotFoundError:
                return f"no such program in PATH ({self._search_path(command)})"
            if os.path.exists(os.path.join(command.folder or ".", program)):
                return "the interpreter or loader that it names is missing (a #! line must not end in CRLF)"
        return error.strerror or str(error)
