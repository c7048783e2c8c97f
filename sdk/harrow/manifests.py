"""Reading YAML and JSON files so that YAML's habits change no meaning.

YAML would make `010` eight, `1:30` ninety and `no` false. Here a bare word stays the text that was typed, and each
field of a model converts it to that field's own type.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from harrow.errors import Invalid, TooLarge

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # with aliases expanded

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_BOOLEANS = {spelling(word): word == "true" for word in ("true", "false") for spelling in (str, str.title, str.upper)}
_FREE_FORM = ("template", "tolerations")  # fields that belong to Kubernetes, and have no model to convert them
_TEXT_FIELDS = ("name", "value", "image", "command", "args", "labels", "annotations", "nodeSelector", "values", "env")
_FILE_MODES = ("mode", "defaultMode")
_ESCAPE = re.compile(rb"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})")
_SLIPS = {
    rb"^ *\t": "YAML is indented with spaces, not tabs",
    rb"\xc2\xa0": "there is a no-break space near it; type the spaces again",
    rb"^```": "remove the ``` lines",
    rb"(^|\s)//": "a comment starts with #",
}


class _Bare(str):
    """A scalar without quotes."""


def read_documents(content: bytes, source: str) -> list[Any]:
    """Each document of a file that is not empty. `source` names the file in errors."""
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{source}: a manifest may have at most {MAX_BYTES // 2**20} MiB")
    try:
        return [_finished(document) for document in _Reader(content, source).documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{source}:{mark.line + 1}:{mark.column + 1}" if mark else source
        hint = _hint(content, mark.line) if mark else ""
        raise Invalid(f"{place}: {' '.join(filter(None, [error.problem, error.context]))}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise Invalid(f"{source}: byte {error.position}: {error.reason}; save the file as UTF-8") from None


def _hint(content: bytes, line: int) -> str:
    nearby = b"\n".join(content.splitlines()[max(0, line - 1) : line + 1])
    return next((f" ({hint})" for slip, hint in _SLIPS.items() if re.search(slip, nearby, re.MULTILINE)), "")


def _as_yaml(content: bytes) -> bytes:
    """JSON is YAML, but for its way of escaping a character such as an emoji: as two halves."""
    if not _ESCAPE.search(content):
        return content
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return content
    return _ESCAPE.sub(lambda found: json.loads(b'"%s"' % found[1]).encode() if found[1] else found[0], content)


class _Reader:
    def __init__(self, content: bytes, source: str) -> None:
        self.events: Iterator[Any] = yaml.parse(_as_yaml(content), yaml.CSafeLoader)
        self.source = source
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # each value with its size and its height
        self.values = self.deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self.value(next(self.events), 0)

    def fail(self, event: Any, cause: str) -> Invalid:
        return Invalid(f"{self.source}:{event.start_mark.line + 1}:{event.start_mark.column + 1}: {cause}")

    def count(self, event: Any, values: int, depth: int) -> None:
        self.values, self.deepest = self.values + values, max(self.deepest, depth)
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise self.fail(event, f"more than {MAX_DEPTH} levels of nesting or {MAX_VALUES:,} values")

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fail(event, f"*{event.anchor} names no anchor; put text that starts with * in quotes")
            value, size, height = self.anchors[event.anchor]
            self.count(event, size, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.fail(event, f"{event.tag} is read as a YAML tag; put text that starts with ! in quotes")
        before, outer_deepest, self.deepest = self.values, self.deepest, depth
        self.count(event, 1, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self.until(yaml.SequenceEndEvent)]
        elif isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(depth + 1)
        elif event.style or event.tag:
            value = event.value
        elif event.anchor and not event.value:
            raise self.fail(event, f"&{event.anchor} is read as a YAML anchor; put text that starts with & in quotes")
        else:
            value = _Bare(event.value) if event.value else None
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before, self.deepest - depth
        self.deepest = max(self.deepest, outer_deepest)
        return value

    def until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self.events), end):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self.until(yaml.MappingEndEvent):
            key, value = self.value(event, depth), self.value(next(self.events), depth)
            if not isinstance(key, str):
                raise self.fail(event, "a key must be text; put text that starts with { or [ in quotes")
            if key in own:
                raise self.fail(event, f"{key} is given twice; documents are split by a line of ---")
            sources = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(source, dict) for source in sources):
                for defaults in sources:
                    merged = defaults | merged
            else:
                own[str(key)] = value
        return merged | own


def _finished(value: Any, field: str = "", typed: bool = False) -> Any:
    """Plain data. Only where `typed`, in Kubernetes' own fields, do bare words become numbers and booleans."""
    if isinstance(value, dict):
        textual = field in _TEXT_FIELDS and not (typed and field == "env")
        fields = {}
        for key, item in value.items():
            is_null = isinstance(item, _Bare) and item == "null" and field != "env"
            fields[key] = None if is_null else _finished(item, key, not textual and (typed or key in _FREE_FORM))
        return fields
    if isinstance(value, list):
        return [_finished(item, field, typed) for item in value]
    if typed and isinstance(value, _Bare) and field not in _TEXT_FIELDS:
        if field in _FILE_MODES and re.fullmatch("0o?[0-7]{1,4}", value):
            return int(value, 8)
        return int(value) if _INTEGER.fullmatch(value) else _BOOLEANS.get(value, str(value))
    return value if value is None else str(value)
