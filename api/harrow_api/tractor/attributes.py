"""Reads back what a spooled job keeps as text in spec.spooled.attributes."""

from harrow.errors import Invalid
from harrow.resources.job import JobSpec
from harrow_api.tractor.script import tcl


def attribute(spec: JobSpec, name: str) -> str:
    return spec.spooled.attributes.get(name, "") if spec.spooled else ""


def listed(spec: JobSpec, name: str) -> list[str]:
    """projects, crews or envkey."""
    return _split(text) if (text := attribute(spec, name)) else []


def dirmaps(spec: JobSpec) -> list[list[str]]:
    """Each is from, to and zone."""
    return [parts for parts in map(_split, listed(spec, "dirmaps")) if len(parts) == 3]


def _split(text: str) -> list[str]:
    try:
        return tcl.split_list(text)
    except Invalid:  # anyone who edits the Job can write any text here
        return text.split()
