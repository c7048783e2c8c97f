"""Compiles RemoteCmd and Cmd. Commands that differ only in their arguments share one `NodeOptions`."""

from typing import Any, NamedTuple

from harrow.errors import Invalid
from harrow.service import Services
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.statements import (
    MAX_COMMANDS,
    MAX_KINDS,
    TOO_MANY,
    TOO_MANY_KINDS,
    Notes,
    Options,
    Statement,
)
from harrow_api.tractor.script.values import TRUTHS, Values, present
from harrow_engine.graph.nodes import Command, NodeOptions

_LABELS = ("-id", "-msg", "-metadata")


class Defaults(NamedTuple):
    """What a command takes from its task or its job, unless it says otherwise."""

    service: str = ""
    least_slots: int = 0
    most_slots: int = 0

    def under(self, values: Values) -> "Defaults":
        return Defaults(
            values.service() or self.service,
            values.count("-atleast") or self.least_slots,
            values.count("-atmost") or self.most_slots,
        )


class Commands:
    def __init__(self, first_cid: int, halve_backslashes: bool, notes: Notes) -> None:
        self.options: list[NodeOptions] = []
        self.followed: set[str] = set()  # the ids that -refersto names
        self.task_services: dict[str, str] = {}  # by id
        self.environment_keys: dict[str, None] = {}
        self.last_cid = first_cid - 1
        self._halve_backslashes = halve_backslashes
        self._notes = notes
        self._kinds: set[tuple[Any, ...]] = set()
        self._services = Services()
        self._known: dict[tuple[Any, ...], int] = {}
        self._unlabelled: dict[tuple[Any, ...], NodeOptions] = {}

    def compile(self, statement: Statement, body: str, defaults: Defaults) -> Command:
        operator, _, words, options = statement
        argv: list[str] = []
        for word in words:
            if type(word) is str:
                argv += tcl.split_list(word, halve_backslashes=self._halve_backslashes)
            elif tuple in map(type, word):
                raise Invalid('"argv" must be a flat list')
            else:
                argv += word
        if not argv or not argv[0].strip():
            raise Invalid(f"{operator} names no program to run")
        key = (operator, body, argv[0], defaults, *options.items())
        index = self._known.get(key)
        if index is None:
            index = self._known[key] = len(self.options)
            self.options.append(self._labelled(operator, body, argv[0], defaults, options))
        self.last_cid += 1
        if self.last_cid > MAX_COMMANDS:
            raise Invalid(TOO_MANY)
        return self.last_cid, tuple(argv), index

    def marked(self, command: Command, mark: str) -> Command:
        """The same command, which now leaves its blade's name under `mark`."""
        cid, argv, index = command
        options = self.options[index]
        self.options.append(options.model_copy(update={"marks": [*options.marks, mark]}))
        return cid, argv, len(self.options) - 1

    def _labelled(self, operator: str, body: str, program: str, defaults: Defaults, options: Options) -> NodeOptions:
        """Labels often differ for every command, so the other options are read only once without them."""
        rest = {option: value for option, value in options.items() if option not in _LABELS}
        key = (operator, body, program, defaults, *rest.items())
        if (shared := self._unlabelled.get(key)) is None:
            values = Values(operator, rest, self._halve_backslashes)
            shared = self._unlabelled[key] = self._read_options(values, body, program, defaults)
        if len(rest) == len(options):
            return shared
        values = Values(operator, options, self._halve_backslashes)
        name = values.word("-id").strip('"')
        labels = present(id=name, msg=values.text("-msg"), metadata=values.text("-metadata"))
        changes = present(attributes=shared.attributes | labels, marks=name and [*shared.marks, name])
        return shared.model_copy(update=changes)

    def _read_options(self, values: Values, body: str, program: str, defaults: Defaults) -> NodeOptions:
        if follows := values.word("-refersto").strip('"'):
            self.followed.add(follows)
        service, least, most = defaults.under(values)
        tags, expand, resume_while = values.names("-tags"), values.word("-expand"), values.words("-resumewhile")
        local = values.operator != "RemoteCmd"
        if local:
            self._notes.add("Cmd runs on any matching blade, as RemoteCmd does, and not on the spooling host")
        if values.word("-metrics"):
            self._notes.add(f"{values.operator} -metrics has no effect")
        values.flag("-samehost")  # a command's slots are always on one blade
        fields = present(
            service=service or self.task_services.get(follows),
            slots=least,
            max_slots=most > max(least, 1) and most,
            optional_limits=counted_against(tags, program),
            # Whichever command runs first picks the blade for a task that only lends its id.
            marks=follows and [follows],
            follows=follows,
            retry_codes=values.integers("-retryrc") + values.integers("-retryc"),  # as the manual spells it once
            min_run_seconds=max(0, values.number("-minrunsecs")),
            max_run_seconds=max(0, values.number("-maxrunsecs")),
            resume_codes=self._resume_codes(resume_while),
            resume_on_same_blade=values.flag("-resumepin"),
            when=self._when(values.word("-when"), body),
            attributes=present(
                refersto=follows,
                local=local,
                tags=tags,
                envkey=values.environment_keys(),
                expand=TRUTHS.get(expand.lower(), True) and ("1" if expand.lower() in TRUTHS else expand),
                resumewhile=resume_while,
            ),
        )
        values.note_unread(self._notes)
        options = NodeOptions.parse(fields)
        self.environment_keys |= dict.fromkeys(options.attributes.get("envkey", ()))
        self._count_kind(options)
        return options

    def _count_kind(self, options: NodeOptions) -> None:
        self._kinds.add((options.service, options.slots, *options.optional_limits))
        if len(self._kinds) > MAX_KINDS:
            raise Invalid(TOO_MANY_KINDS)
        self._services.add(options.service)

    def _resume_codes(self, condition: list[str]) -> list[int]:
        if condition[:1] == ["exitcode"]:
            return Values("", {"-resumewhile": tuple(condition[1:])}, False).integers("-resumewhile")
        if condition:
            self._notes.add(f"-resumewhile {condition[0]} has no effect: only exitcode resumes a command")
        return []

    def _when(self, when: str, body: str) -> str:
        if when not in ("", "always", "done", "error"):
            raise Invalid(f"-when is always, done or error, not {when[:40]!r}")
        if body == "-postscript":
            return when or "always"
        if when:
            self._notes.add("-when has no effect outside -postscript")
        return "cleanup" if body == "-cleanup" else ""


def counted_against(tags: list[str], program: str) -> list[str]:
    """The program's name is a tag too."""
    path = program.split(" -")[0].strip()
    return list(dict.fromkeys([*tags, path.removesuffix(")").replace("\\", "/").rpartition("/")[2] or path]))
