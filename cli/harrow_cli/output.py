"""What the commands print. Text from users and servers is made harmless to a terminal here."""

import json
import re
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import click

MAX_CELL = 60  # but for the last column, which no other has to follow

_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_LOG = re.compile(rb"\x1b(?!\[[0-9;]*m)|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f]|\xc2[\x80-\x9f]")
_COLOURS = {
    **dict.fromkeys(["Succeeded", "succeeded", "done"], "green"),
    **dict.fromkeys(["Failed", "failed", "error", "lost", "sick"], "red"),
    **dict.fromkeys(["Running", "running", "active", "busy"], "cyan"),
    **dict.fromkeys(["Paused", "paused", "closed", "benched", "draining"], "yellow"),
}


def clean(text: object) -> str:
    """One line, with each control character spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: str) -> None:
    click.echo(clean(text))


def note(text: str) -> None:
    """On standard error, which leaves standard output to results."""
    click.echo(clean(text), err=True)


def write_log(piece: bytes, err: bool = False) -> None:
    """A file or a pipe gets the bytes as they are. A terminal gets the text and its colours, and no other control."""
    on_terminal = (sys.stderr if err else sys.stdout).isatty()
    click.echo(_UNSAFE_IN_LOG.sub(b"?", piece) if on_terminal else piece, nl=False, err=err)


def as_data(value: Any, form: str) -> str:
    if form == "json":
        return json.dumps(value, indent=2)
    import yaml

    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True).rstrip("\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [["-" if cell in (None, "") else clean(cell) for cell in row] for row in (headings, *rows)]
    for row in cells:
        row[:-1] = [cell if len(cell) <= MAX_CELL else cell[: MAX_CELL - 3] + "..." for cell in row[:-1]]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    coloured = [heading in ("PHASE", "STATE", "OUTCOME") for heading in headings]

    def line(row: list[str]) -> str:
        return "  ".join(
            (click.style(cell, _COLOURS[cell]) if colour and cell in _COLOURS else cell) + " " * (width - _width(cell))
            for cell, width, colour in zip(row, widths, coloured, strict=True)
        ).rstrip()

    return "\n".join(map(line, cells))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(it) in "WF") for it in text if not unicodedata.combining(it))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.{int(seconds < 10)}f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if minutes < 60:
        return f"{minutes}m{int(seconds % 60):02}s"
    return f"{hours}h{minutes % 60:02}m" if hours < 48 else f"{hours // 24}d{hours % 24:02}h"


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
