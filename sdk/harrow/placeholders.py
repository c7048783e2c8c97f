"""`$(FRAME)` and its kin."""

import re
from collections.abc import Iterable
from functools import lru_cache

_PLACEHOLDER = re.compile(r"\$\((FRAME|FRAME_START|FRAME_END|FRAME_STEP|FRAMES)(?::([0-9]{1,2}))?\)")


def placeholders_in(texts: Iterable[str]) -> set[str]:
    return {found[1] for text in texts for found in _PLACEHOLDER.finditer(text)}


def filled_size(text: str, frames: int) -> int:
    """Roughly the most bytes that it can take in a task of so many frames."""
    size = len(text.encode())
    for found in _PLACEHOLDER.finditer(text):
        width = int(found[2] or 0)
        size += frames * (max(width, 11) + 1) if found[1] == "FRAMES" else max(0, width - len(found[0]))
    return size


def frame_variables(frames: range, chunked: bool) -> dict[str, str]:
    """The value of each name for one task. FRAME is unset in a chunked step, where using it would skip frames."""
    variables = {
        "FRAME_START": str(frames[0]),
        "FRAME_END": str(frames[-1]),
        "FRAME_STEP": str(frames.step),
        "FRAMES": ",".join(map(str, frames)),
    }
    if not chunked:
        variables["FRAME"] = variables["FRAME_START"]
    return variables


def for_each_frame(texts: Iterable[str], frames: range) -> list[list[str]]:
    """Fill in each text once for each of a task's frames, for which `$(FRAME)` then stands."""
    variables = frame_variables(frames, chunked=True)

    def field(found: re.Match[str]) -> str:
        return f"{{0:0{int(found[2] or 0)}d}}" if found[1] == "FRAME" else substitute(found[0], variables)

    forms = (_PLACEHOLDER.sub(field, text.replace("{", "{{").replace("}", "}}")) for text in texts)
    return [list(map(form.format, frames)) for form in forms]


def substitute(text: str, variables: dict[str, str]) -> str:
    if "$(" not in text:
        return text

    def value(found: re.Match[str]) -> str:
        if not found[2]:
            return variables[found[1]]
        return _padded(variables[found[1]], int(found[2]))

    return _PLACEHOLDER.sub(value, text)


@lru_cache(maxsize=8)  # one task may name its thousands of frames many times
def _padded(numbers: str, width: int) -> str:
    return ",".join([number.zfill(width) for number in numbers.split(",")])
