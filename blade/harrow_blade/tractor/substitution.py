"""What Tractor replaces in a command's arguments: mapped paths, then variables, then percent codes."""

import re
from collections.abc import Mapping, Sequence

from harrow_blade.messages import Run

_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})", re.ASCII)
_PERCENT = re.compile("%(.)")
_PROGRAM_END = re.compile(" (?=[-/])")


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: found[1] or variables.get(found[2] or found[3], found[0]), text)


def map_path(text: str, dirmaps: Sequence[tuple[str, str]]) -> str:
    before, opened, rest = text.partition("%D(")
    path, closed, after = rest.rpartition(")")
    if not (opened and closed):
        return text
    mapped = next((to + path[len(prefix) :] for prefix, to in dirmaps if path.startswith(prefix)), path)
    return before + mapped + after


class Substitutions:
    def __init__(self, run: Run, host: str, variables: Mapping[str, str]) -> None:
        launch, jid, tid = run["tractor"], run["jid"], run["key"][1]
        cid, resumes = launch.get("cid", 0), launch.get("resumes", 0)
        self._variables = variables
        self._dirmaps = launch.get("dirmaps", ())
        self._host_arguments = [f"-T=/J{jid}/T{tid}/C{cid}", "-h", host]
        self._codes = {
            "j": jid,
            "J": jid,
            "t": tid,
            "c": cid,
            "n": run["slots"],
            "h": host,
            "s": host,
            "H": " ".join(self._host_arguments),
            "r": resumes,
            "R": resumes,
            "i": int(launch.get("retried", False)),
            "q": 1.0,
            "Y": 0,
            "x": "Active",
            "%": "%",
        }

    def in_text(self, text: str) -> str:
        text = expand_variables(map_path(text, self._dirmaps), self._variables)
        return _PERCENT.sub(lambda found: str(self._codes.get(found[1], found[0])), text)

    def in_argv(self, argv: Sequence[str]) -> list[str]:
        words: list[str] = []
        for word in argv:
            words += self._host_arguments if word == "%H" else [self.in_text(word)]
        return [*_PROGRAM_END.split(words[0], maxsplit=1), *words[1:]]
