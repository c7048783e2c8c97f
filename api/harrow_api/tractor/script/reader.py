"""Reads Tcl text into statements, in one pass and without evaluating anything.

Tcl finds the end of a body by counting braces, and reads the body again later. This reader steps into a body when it
gets there. To end it at the same place it counts the braces in comments and in unbraced words too, as `surplus`.
"""

import re
import sys
from itertools import islice

from harrow.errors import Invalid
from harrow.resources.job import MAX_TASKS
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.statements import (
    BODIES,
    COMMANDS,
    MAX_COMMANDS,
    MAX_DEPTH,
    OPERATORS,
    TOO_DEEP,
    TOO_MANY,
    Fault,
    Options,
    Place,
    Statement,
    Unsubstituted,
)
from harrow_api.tractor.script.substitution import BRACKETS

_GAP = r"(?:[ \t\f\v]++|\\\n)++"
_WORD_ENDS = r"(?=[ \t\f\v\n;}]|\\\n|\Z)"
_BRACED = rf"\{{({tcl.SHALLOW})\}}{_WORD_ENDS}"
_HEAD = re.compile(rf"(?:[ \t\f\v\n;]++|\\\n)*+(?:({'|'.join(OPERATORS)}){_WORD_ENDS}(?:{_GAP}{_BRACED})?)?")
# What nearly always comes next in a statement. Anything else is read word by word.
_USUAL = re.compile(
    rf"{_GAP}(?:({'|'.join(BODIES)}){_GAP}\{{|(-[A-Za-z]\w*+){_GAP}(?:{_BRACED}|([\w./:,-]++){_WORD_ENDS}))"
    r"|[ \t]*+(?=[\n;}])"
)
_SPACE = re.compile(_GAP)
_OPTION = re.compile(rf"-[A-Za-z][\w-]*+{_WORD_ENDS}")
_COMMENT = re.compile(r"(?:[^\n{}\\]++|\\[\s\S]?)*+")
_QUOTED = re.compile(rf'(?:[^"{{}}\\\[]++|\\[\s\S]?|{BRACKETS}|\[)*+')
_BARE = re.compile(rf"(?:[^ \t\f\v\n;{{}}\\\[]++|\\[^\n]|\\\Z|{BRACKETS}|\[)*+")
_FIRST_WORD = re.compile(r"\S{1,40}|.", re.ASCII)
_LONGEST_REMEMBERED = 400


def read_statements(text: str, place: Place | None = None) -> list[Statement]:
    """Text that is not part of the script as written has its statements at the `place` that it came from."""
    for operator in OPERATORS:  # counting is many times quicker than reading, and takes no memory
        most = MAX_COMMANDS if operator in COMMANDS else MAX_TASKS
        if len(text) > most * len(operator) and text.count(operator) > most:
            uses = re.finditer(rf"{operator}(?<![^\s;{{]{operator}){_WORD_ENDS}", text)
            if extra := next(islice(uses, most, None), None):
                raise Fault(extra.start(), TOO_MANY)
    return _Reader(text, place).statements()


class _Reader:
    def __init__(self, text: str, place: Place | None) -> None:
        self.text = text
        self.place = place
        self.surplus = sys.maxsize  # no brace closes the top level

    def statements(self) -> list[Statement]:
        text, position = self.text, 0
        body: list[Statement] = []
        enclosing: list[tuple[list[Statement], int, int]] = []  # a body, its surplus, and where the inner one opened
        # Generators end thousands of commands with the same options, so each such line end is read once.
        line_ends: dict[str, tuple[Options, int]] = {}
        while True:
            head = _HEAD.match(text, position)
            assert head
            operator, first = head.groups()
            position = head.end()
            if operator:
                words = [] if first is None else [tcl.join_lines(first)]
                place = head.start(1) if self.place is None else self.place
                if operator in COMMANDS and not self.surplus:
                    position = self._command(body, (operator, place, words, {}), position, line_ends)
                    continue
                body.append((operator, place, words, {}))
            elif position == len(text):
                if enclosing:
                    raise Fault(enclosing[-1][2], "this { is never closed")
                return body
            elif text[position] == "#":
                position = self._scan(_COMMENT, position)
                continue
            elif text[position] == "}" and not self.surplus:
                body, self.surplus, _ = enclosing.pop()
                position += 1
            else:
                raise self._not_an_operator(position)
            position, opened = self._arguments(body[-1], position)
            if opened:
                enclosing.append((body, self.surplus, position - 1))
                if len(enclosing) > MAX_DEPTH + 1:
                    raise Fault(position - 1, TOO_DEEP)
                options, self.surplus = body[-1][3], 0
                if type(options.get(opened)) is not list:
                    options[opened] = []
                body = options[opened]

    def _command(
        self, body: list[Statement], command: Statement, start: int, line_ends: dict[str, tuple[Options, int]]
    ) -> int:
        operator, place, words, options = command
        line_end = self.text[start : self.text.find("\n", start, start + _LONGEST_REMEMBERED) + 1]
        if known := line_ends.get(line_end):
            body.append((operator, place, words, known[0]))
            return start + known[1]
        words_before = len(words)
        end, opened = self._arguments(command, start)
        if opened:
            raise Fault(place, f"{operator} has no option {opened}; is a line end or a }} missing before it?")
        if end - start < len(line_end) and len(words) == words_before and not self.surplus:
            line_ends[line_end] = options, end - start
        body.append(command)
        return end

    def _arguments(self, statement: Statement, position: int) -> tuple[int, str]:
        """Read to the end of the statement, or past the brace that opens a body, whose option is then returned."""
        text, (_, _, words, options) = self.text, statement
        while True:
            if not self.surplus and (usual := _USUAL.match(text, position)):
                opened, option, braced, plain = usual.groups()
                position = usual.end()
                if not option:
                    return position, opened or ""
                options[option] = plain or tcl.join_lines(braced)
                continue
            start = tcl.skip(_SPACE, text, position)
            if self._ends_statement(start):
                return start, ""
            if start == position:
                raise Fault(start, f"a space must come between {text[start - 1]} and {text[start]!r}")
            if not (named := _OPTION.match(text, start)):
                word, position = self._word(start)
                words.append(word)
                continue
            position = tcl.skip(_SPACE, text, named.end())
            if self._ends_statement(position):
                raise Fault(start, f"{named[0]} needs a value on the same line")
            if named[0] in BODIES and text[position] == "{":
                return position + 1, named[0]
            options[named[0]], position = self._word(position)

    def _ends_statement(self, position: int) -> bool:
        character = self.text[position : position + 1]
        return character in "\n;" or (character == "}" and not self.surplus)

    def _word(self, start: int) -> tuple[str, int]:
        text = self.text
        try:
            if text[start] == "{":
                end = tcl.closing_brace(text, start)
                return tcl.join_lines(text[start + 1 : end]), end + 1
            if text[start] == '"':
                end = self._scan(_QUOTED, start + 1)
                if not text.startswith('"', end):
                    raise Invalid('this " is never closed')
                word, end = text[start + 1 : end], end + 1
            else:
                end = self._scan(_BARE, start)
                word = text[start:end]
            return Unsubstituted(word) if "$" in word or "[" in word else tcl.unescape(word), end
        except Invalid as error:
            raise Fault(start, error) from None

    def _scan(self, pattern: re.Pattern[str], position: int) -> int:
        """Pass what `pattern` matches, and the braces in it, unless one of them closes the body."""
        while True:
            position = tcl.skip(pattern, self.text, position)
            character = self.text[position : position + 1]
            if character != "{" and (character != "}" or not self.surplus):
                return position
            self.surplus += 1 if character == "{" else -1
            position += 1

    def _not_an_operator(self, position: int) -> Fault:
        word = self.text[position : tcl.skip(_FIRST_WORD, self.text, position)]
        if word.startswith("}"):
            return Fault(position, "this } closes nothing")
        if _OPTION.match(word):
            return Fault(position, f"{word} starts a line; end the line before it with a backslash")
        return Fault(position, f"{word!r} is none of {', '.join(OPERATORS)}. A script is read as data, and never run")
