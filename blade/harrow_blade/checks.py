"""Exit code 0 is not proof of a good render. A step can name files to expect, and lines to fail on."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress

OUTPUT_MISSING, PATTERN_MATCHED = 10113, 10114
LONGEST_LINE = 2**16  # a longer one is searched in overlapping pieces
MOST_NAMED = 10


class OutputFiles:
    """Compares each file with how it was before the command, and never with the clock: a file server's differs."""

    def __init__(self, paths: Sequence[str], folder: str | None) -> None:
        self._folder = folder or "."
        self._before = {path: self._state(path) for path in paths}

    def _state(self, path: str) -> tuple[int, ...] | str:
        """Its size and whatever else a write changes, or what is wrong with it."""
        full_path = os.path.join(self._folder, path)
        try:
            found = os.stat(full_path)
            if stat.S_ISREG(found.st_mode):
                # Opening makes an NFS client ask the server, where stat alone may answer from its cache.
                with suppress(PermissionError), open(full_path, "rb", buffering=0) as file:
                    found = os.fstat(file.fileno())
            size = len(os.listdir(full_path)) if stat.S_ISDIR(found.st_mode) else found.st_size
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return "is missing"
        except OSError as error:
            return f"cannot be checked ({error.strerror})"
        return (size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns) if size else "is empty"

    def complaint(self) -> str:
        faults = []
        for path, before in self._before.items():
            after = self._state(path)
            if isinstance(after, str):
                faults.append(f"{path} {after}")
            elif after == before:
                faults.append(f"{path} was not written by this attempt")
        more = f"; and {len(faults) - MOST_NAMED} more" if len(faults) > MOST_NAMED else ""
        return f"It exited 0, but its output {'; '.join(faults[:MOST_NAMED])}{more}" if faults else ""


class ErrorPatterns:
    """Finds the first line of a stream that matches any of the patterns."""

    def __init__(self, patterns: Sequence[str]) -> None:
        import re2  # a native library, which most blades never need

        options = re2.Options()
        options.log_errors, options.never_nl, options.never_capture = False, True, True
        self._patterns = {}
        for pattern in patterns:
            try:
                # With these options one search of many lines is the same as a search of each.
                self._patterns[pattern] = re2.compile(b"(?m)" + _line_anchors(pattern).encode(), options)
            except re2.error as error:
                raise ValueError(f"{pattern!r} is not in RE2 syntax: {error.args[0].decode()}") from None
        self._line = b""
        self.complaint = ""

    def feed(self, data: bytes) -> None:
        """Empty data is the end of the stream."""
        if self.complaint:
            return
        lines, _, self._line = (self._line + (data or b"\n")).replace(b"\r", b"\n").rpartition(b"\n")
        self._search(lines)
        if len(self._line) > LONGEST_LINE:
            self._search(self._line + b"\0")  # the NULs keep ^ and $ from matching at the cuts
            self._line = b"\0" + self._line[-LONGEST_LINE // 2 :]

    def _search(self, lines: bytes) -> None:
        for pattern, compiled in self._patterns.items():
            position = 0
            while not self.complaint and position < len(lines) and (found := compiled.search(lines, position)):
                start = lines.rfind(b"\n", 0, found.start()) + 1
                position = lines.find(b"\n", found.end()) + 1 or len(lines) + 1
                if position - 1 > start:  # not an empty line, such as the one inside CRLF
                    line = lines[max(start, found.start() - 200) : position - 1][:500].decode(errors="replace")
                    self.complaint = f'Its output matched the pattern "{pattern}": {line}'


def _line_anchors(pattern: str) -> str:
    r"""\A and \z mean a line's ends too."""
    return re.sub(r"(?s)\\Q.*?(?:\\E|\Z)|\\.", lambda found: {r"\A": "^", r"\z": "$"}.get(found[0], found[0]), pattern)
