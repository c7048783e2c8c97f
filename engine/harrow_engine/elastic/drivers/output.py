"""What launchers and their blades printed: kept in files named after the blade, and removed when old."""

import logging
import os
import re
import time
from collections.abc import Container
from pathlib import Path

log = logging.getLogger(__name__)

LAST_WORDS_BYTES = 1000
_OURS = re.compile(r"(.+-[0-9a-f]{10})\.(launcher|blade)\.log")


def launcher_log(folder: Path, name: str) -> Path:
    return folder / f"{name}.launcher.log"


def blade_log(folder: Path, name: str) -> Path:
    return folder / f"{name}.blade.log"


def last_words(output: bytes) -> str:
    """The end of it, on one line."""
    return " ".join(output[-LAST_WORDS_BYTES:].decode(errors="replace").replace("\0", " ").split())


def last_words_in(file: Path) -> str:
    try:
        with file.open("rb") as output:
            output.seek(max(0, os.fstat(output.fileno()).st_size - LAST_WORDS_BYTES))
            return last_words(output.read(LAST_WORDS_BYTES))
    except OSError:
        return ""  # the job never began, or wrote on a disk that this machine does not see


def clean(folder: Path, living: Container[str], keep_seconds: float) -> None:
    try:
        files = list(folder.iterdir())
    except FileNotFoundError:  # it may exist only on the queue's nodes
        return
    except OSError as error:
        log.warning("cannot clean %s: %s", folder, error.strerror)
        return
    for file in files:
        try:
            ours = _OURS.fullmatch(file.name)
            if ours and ours[1] not in living and file.stat().st_mtime < time.time() - keep_seconds:
                file.unlink()
        except OSError as error:
            log.warning("cannot remove %s: %s", file, error.strerror)
