"""Lines of output that say something to the farm, such as how far a render has got."""

import re
from collections.abc import Callable

LONGEST_LINE = 8192

# Each pattern starts at the line break before it, which is far quicker to search for than a line's start.
_DIRECTIVE = re.compile(
    rb"""[\r\n](?:
        (?P<hidden>
            (?:TR|ALF)_PROGRESS[ \t]+(?P<plain>\d{1,9})
          | (?:\[[^\]\r\n]{0,80}\][ ])?R90000[ \t]+(?P<prman>\d{1,9})%
          | (?P<done>\d{1,9})%[ ]done
          | (?:TR|ALF)_EXIT_STATUS[ \t]+(?P<status>-?\d{1,9})(?!\d)
          | TR_EXPAND_CHUNK[ \t]+"(?P<chunk>[^"\r\n]+)"
        )
      | PROGRESS:[ \t]*(?P<labelled>\d{1,9})(?:\.\d+)?[ ]?%
      | \d+:\d\d:\d\d\S*[ ]+\S+[ ]+PROG[ ]*\|[ ]*(?P<timed>\d{1,9})%
      | Frame[ ]-?\d+[ ]\((?P<frame>\d{1,9})[ ]of[ ](?P<frames>\d{1,9})\)
    )[^\r\n]*""",
    re.VERBOSE,
)
# The start of a line that may yet turn out to be hidden.
_UNDECIDED = re.compile(rb"(?:TR?|AL?F?|R9?0*|\d+(?:%(?: d?o?n?)?)?|\[[^\]]*\]? ?R?9?0*)\Z|TR_|ALF_|\d+% done|.*R90000")


class DirectiveReader:
    """Follows one stream, however it is cut into pieces. A line ends at a line feed or a carriage return."""

    def __init__(self, obey: Callable[[re.Match[bytes]], None] | None = None) -> None:
        """With `obey`, Tractor's own lines are passed to it and taken out of the stream."""
        self.percent: int | None = None
        self._obey = obey
        self._line = b"\n"  # the unfinished line, after its line break
        self._passed = 1  # how much of that has been returned already

    def feed(self, data: bytes) -> bytes:
        """Returns what belongs in the log. Empty data is the end of the stream."""
        text = self._line + data
        if text == b"\n":
            return b""
        last_break = max(text.rfind(b"\n"), text.rfind(b"\r")) if data else len(text)
        kept, position = [], self._passed
        for found in _DIRECTIVE.finditer(text):
            whole = found.start() < last_break
            if whole or not found["plain"] or b"%" in found[0]:
                self._read_progress(found)
            if self._obey and whole and found["hidden"]:
                self._obey(found)
                if found.start() + 1 >= position:
                    kept.append(text[position : found.start() + 1])
                    position = found.end() + (2 if text.startswith(b"\r\n", found.end()) else 1)
        line = text[last_break:]
        if len(line) > LONGEST_LINE:
            line = b"\n\0"  # the rest of it cannot be taken for a line's start
        elif self._obey and position <= last_break + 1 and _UNDECIDED.match(line, 1):
            self._line, self._passed = line, 1
            return b"".join((*kept, text[position : last_break + 1]))
        self._line, self._passed = line, len(line)
        return b"".join((*kept, text[position:]))

    def _read_progress(self, found: re.Match[bytes]) -> None:
        if digits := found["plain"] or found["prman"] or found["done"] or found["labelled"] or found["timed"]:
            self.percent = min(int(digits), 100)
        elif found["frames"] and int(found["frames"]):
            self.percent = min(100 * int(found["frame"]) // int(found["frames"]), 100)
