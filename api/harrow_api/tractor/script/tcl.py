"""Tcl's rules for braces, backslashes and lists."""

import re
from collections.abc import Iterable

from harrow.errors import Invalid
from harrow_api.tractor.script.statements import MAX_DEPTH, TOO_DEEP

SPACE = r" \t\n\r\f\v"


def balanced(opening: str, closing: str, levels: int, excluded: str = "") -> str:
    """A pattern for text in which the brackets pair up, to a fixed depth. It never backtracks."""
    plain = rf"[^\{opening}\{closing}\\{excluded}]++|\\[\s\S]"
    pattern = f"(?:{plain})*+"
    for _ in range(levels):
        pattern = rf"(?:{plain}|\{opening}{pattern}\{closing})*+"
    return pattern


SHALLOW = balanced("{", "}", 3)
ESCAPE = (
    r"\\(?:[0-3][0-7]{0,2}|[4-7][0-7]?|x[0-9a-fA-F]{1,2}|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|\n[ \t]*|[\s\S])"
)

_SHALLOW = re.compile(SHALLOW)
_ESCAPE = re.compile(ESCAPE)
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\n": " "}
_CONTINUATION = re.compile(r"(\\\\)|\\\n[ \t]*")
_ELEMENT = re.compile(
    rf'[{SPACE}]*+(?:(\{{)|"((?:[^"\\]++|\\[\s\S])*+)"|(?!")((?:[^{SPACE}\\]++|\\\n[ \t]*+|\\[\s\S]?)++)|("))'
)
_NOT_PLAIN = re.compile(r'[{"\\]|[^ -~\t\n]')
_SPECIAL = re.compile(rf'[{SPACE}{{}}"\\]')
_SPELLED = {control: "\\" + letter for letter, control in _CONTROLS.items() if letter in "fnrtv"}


def skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    """The end of what `pattern` matches at `start`."""
    found = pattern.match(text, start)
    return found.end() if found else start


def closing_brace(text: str, opening: int) -> int:
    depth, position = 1, opening
    while depth:
        position = skip(_SHALLOW, text, position + 1)
        if not text.startswith(("{", "}"), position):
            raise Invalid("this { is never closed")
        depth += 1 if text[position] == "{" else -1
        if depth > MAX_DEPTH:
            raise Invalid(TOO_DEEP)
    return position


def join_lines(text: str) -> str:
    """The one substitution that Tcl makes inside braces."""
    return _CONTINUATION.sub(lambda found: found[1] or " ", text) if "\\\n" in text else text


def escaped(escape: str) -> str:
    """The character that a match of `ESCAPE` stands for."""
    kind = escape[1]
    if kind in "01234567":
        code = int(escape[1:], 8)
    elif kind == "u" and len(escape) == 12:
        code = 0x10000 + ((int(escape[2:6], 16) & 0x3FF) << 10 | int(escape[8:], 16) & 0x3FF)
    elif kind in "xuU" and len(escape) > 2:
        code = int(escape[2:], 16)
    else:
        return _CONTROLS.get(kind, kind)
    if not code or 0xD800 <= code < 0xE000 or code > 0x10FFFF:
        raise Invalid(f"{escape} is no character that text can hold; double the backslash, or put the word in braces")
    return chr(code)


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: escaped(found[0]), text) if "\\" in text else text


def split_list(text: str, *, halve_backslashes: bool = False) -> list[str]:
    """Tractor's authoring API doubles the backslashes of an element that it braces; Tcl itself would keep both."""
    if not _NOT_PLAIN.search(text):
        return text.split()
    if text[0] == "{" and text[-1] == "}" and "\\" not in text:
        elements = text[1:-1].split("} {")
        if len(elements) == text.count("{") == text.count("}"):
            return elements
    elements, position = [], 0
    while found := _ELEMENT.match(text, position):
        brace, quoted, bare, lone_quote = found.groups()
        position = found.end()
        if lone_quote:
            raise Invalid(f'a " is never closed in the list {text[:60]!r}')
        if brace:
            end = closing_brace(text, position - 1)
            elements.append(text[position:end].replace("\\\\", "\\") if halve_backslashes else text[position:end])
            position = end + 1
        else:
            elements.append(unescape(bare or quoted))
        if text[position : position + 1] not in " \t\n\r\f\v":
            raise Invalid(f"a space must follow {text[position - 1]} in the list {text[:60]!r}")
    return elements


def join_list(elements: Iterable[str]) -> str:
    """The reverse of `split_list`."""

    def quoted(element: str) -> str:
        if element and not _SPECIAL.search(element):
            return element
        if "\\" not in element and _SHALLOW.fullmatch(element):
            return f"{{{element}}}"
        return _SPECIAL.sub(lambda found: _SPELLED.get(found[0], "\\" + found[0]), element)

    return " ".join(map(quoted, elements))
