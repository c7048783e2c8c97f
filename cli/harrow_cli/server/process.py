"""The server as a process: its port, its account, its data folder and its own log."""

import fcntl
import json
import logging
import logging.handlers
import os
import pwd
import re
import resource
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

from harrow.errors import Conflict, Invalid
from harrow_engine.settings.server import ServerSettings

MOST_BACKLOG = 65535  # the system lowers it to its own limit


def listen(settings: ServerSettings) -> socket.socket:
    host, colon, port = settings.listen.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise Invalid(f"cannot listen on {settings.listen!r}: write HOST:PORT, such as 0.0.0.0:8080")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=backlog(settings))
    except OSError as error:
        raise Conflict(f"cannot listen on {settings.listen}: {error.strerror}") from None


def backlog(settings: ServerSettings) -> int:
    return settings.listen_backlog or MOST_BACKLOG


def allow_many_sockets() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # macOS states no hard limit, yet has one
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2**20) if hard > 0 else 10240, hard))


def become(user: str, data: Path) -> None:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise Invalid(f"there is no account {user} for the server to run as") from None
    if account.pw_uid == 0:
        raise Invalid(f"the server may not be told to run as {user}; name an account without root's rights")
    if os.getuid() != account.pw_uid:
        if os.getuid():
            raise Invalid(f"the server is to run as {user}, so start it as {user} or as root")
        with suppress(OSError):  # a folder that is there keeps its owner, and claim_folder names any other trouble
            data.mkdir(mode=0o700, parents=True)
            os.chown(data, account.pw_uid, account.pw_gid, follow_symlinks=False)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        os.environ.update(HOME=account.pw_dir, USER=user, LOGNAME=user)
        for path in os.__file__, __file__, sys.executable:
            if not os.access(path, os.R_OK):
                remedy = f"install Harrow and its Python where {user} can"
                raise Invalid(f"the server is to run as {user}, who cannot read {path}; {remedy}")


def claim_folder(data: Path, database: str) -> IO[bytes]:
    """Held until the file is closed or the process ends. Only servers of one PostgreSQL database may share it."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (data / "lock").open("a+b", buffering=0)
    except OSError as error:
        raise Invalid(f"cannot use {data} as the data folder: {error.strerror}") from None
    farm = re.sub(r"^\w+://([^/]*@)?|\?.*", "", database).encode()  # its host and name, without any password
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock.truncate(0)
        lock.write(farm)
    except BlockingIOError:
        if not database or os.pread(lock.fileno(), 4096, 0) != farm:
            lock.close()
            raise Conflict(f"another server is using {data}") from None
    except OSError as error:
        lock.close()
        raise Invalid(f"cannot use {data} as the data folder: {error.strerror}") from None
    if database:
        fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def exit_deposed(cause: str) -> NoReturn:
    """At once and from any thread: another server may be leading already."""
    logging.getLogger(__name__).critical("lost the database, and with it the lead: %s", cause)
    os._exit(1)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"time": record.created, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(fields | {"message": super().format(record)} | getattr(record, "fields", {}))


def configure_logging(settings: ServerSettings) -> None:
    try:
        handler = (
            logging.handlers.WatchedFileHandler(settings.log_file) if settings.log_file else logging.StreamHandler()
        )
    except OSError as error:
        raise Invalid(f"cannot write the server's log to {settings.log_file}: {error.strerror}") from None
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else plain)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in "harrow_engine", "harrow_api", "harrow_operator", "harrow_cli":
        logging.getLogger(package).setLevel(settings.log_level.upper())
