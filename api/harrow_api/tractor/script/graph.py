"""Walks a script's tasks, numbers them as Tractor does, and works out what waits for what."""

from dataclasses import dataclass, field
from typing import Any

from harrow.errors import Invalid, TooLarge
from harrow.resources.job import MAX_LAUNCH_BYTES, MAX_TASKS
from harrow_api.tractor.script.census import check_size
from harrow_api.tractor.script.commands import Commands, Defaults
from harrow_api.tractor.script.instances import Instance, link_instances
from harrow_api.tractor.script.loops import progression
from harrow_api.tractor.script.reader import read_statements
from harrow_api.tractor.script.statements import (
    COMMANDS,
    MAX_COMMANDS,
    MAX_COMPILED_BYTES,
    MAX_DEPTH,
    MAX_TASK_COMMANDS,
    MAX_WAITS,
    TASK_TOO_LONG,
    TOO_DEEP,
    TOO_LONG_COMPILED,
    TOO_MANY,
    TOO_MANY_IN_TASK,
    TOO_MANY_WAITS,
    Fault,
    Notes,
    Options,
    Place,
    Statement,
    Walk,
    walk_through,
)
from harrow_api.tractor.script.substitution import Substitution
from harrow_api.tractor.script.values import Values, present
from harrow_engine.graph.nodes import Command, Fragment, Node

_STRUCTURE = frozenset({"-title", "-subtasks", "-cmds"})

Need = int | str  # a tid, or the name that an Instance gave


@dataclass(slots=True)
class _Parent:
    tid: int
    serial: bool
    gate: tuple[Need, ...]  # what its next child, and all beneath that, must wait for
    children: list[Need] = field(default_factory=list)


class GraphBuilder:
    def __init__(self, first_tid: int, first_cid: int, substitution: Substitution | None, has_loops: bool) -> None:
        self.notes = Notes()
        self.substitution = substitution
        self.halve_backslashes = not (substitution and substitution.alfred)
        self.defaults = Defaults()
        self._commands = Commands(first_cid, self.halve_backslashes, self.notes)
        self._first_tid = first_tid
        self._nodes: list[Node] = []
        self._ids: dict[str, int] = {}
        self._instances: list[Instance] = []
        self._has_loops = has_loops
        self._waits = self._passes = 0

    @property
    def last_cid(self) -> int:
        return self._commands.last_cid

    @property
    def environment_keys(self) -> list[str]:
        return list(self._commands.environment_keys)

    def resolved(self, statement: Statement) -> Statement:
        return self.substitution.apply(statement) if self.substitution else statement

    def add_tasks(self, body: Any, place: Place, parent: int, serial: bool) -> None:
        statements = self._statements(body, place)
        if self.substitution and self._has_loops:
            check_size(statements, serial, self.substitution, self._first_tid + len(self._nodes) - 1, self.last_cid)
        walk_through(self._walk(statements, _Parent(parent, serial, ())))

    def commands(self, options: Options, body: str, place: Place, defaults: Defaults) -> list[Command]:
        compiled, statements = [], self._statements(options.get(body, ""), place)
        if len(statements) > MAX_TASK_COMMANDS:
            raise Fault(place, TOO_MANY_IN_TASK)
        for statement in statements:
            try:
                if statement[0] not in COMMANDS:
                    raise Invalid(f"{statement[0]} cannot stand in {body}, which holds RemoteCmd and Cmd")
                compiled.append(self._commands.compile(self.resolved(statement), body, defaults))
            except Invalid as error:
                raise Fault(statement[1], error) from None
        return compiled

    def postscript(self, resolved: Statement) -> Command:
        return self._commands.compile(resolved, "-postscript", self.defaults)

    def finish(self, closing: list[Command], serial: bool, of_all: dict[str, Any] | None = None) -> Fragment:
        """`of_all` holds attributes that every task gets."""
        if self._instances:
            link_instances(self._nodes, self._first_tid, self._ids, self._instances, self.notes, regroup=not serial)
        for name in self._commands.followed & self._ids.keys():
            index = self._ids[name] - self._first_tid
            title, parent, needs, commands, attributes = self._nodes[index]
            marked = tuple(self._commands.marked(command, name) for command in commands)
            self._nodes[index] = title, parent, needs, marked, attributes
        if of_all:
            self._nodes = [(*node[:4], node[4] | of_all if node[4] else of_all) for node in self._nodes]
        fragment = Fragment(self._nodes, self._commands.options, tuple(closing))
        if (size := len(fragment.pack())) > MAX_COMPILED_BYTES:
            raise TooLarge(TOO_LONG_COMPILED)
        if size > MAX_LAUNCH_BYTES and fragment.largest_part() > MAX_LAUNCH_BYTES:
            raise TooLarge(TASK_TOO_LONG)
        return fragment

    def _statements(self, body: str | list[Statement], place: Place) -> list[Statement]:
        """A body that was not in braces is still text."""
        if isinstance(body, list):
            return body
        try:
            return read_statements(body, place) if body else []
        except Fault as fault:
            raise Fault(place, fault) from None

    def _walk(self, statements: list[Statement], parent: _Parent, depth: int = 1) -> Walk:
        for statement in statements:
            operator, place = statement[:2]
            try:
                if depth > MAX_DEPTH:
                    raise Invalid(TOO_DEEP)
                if operator == "Task":
                    if inner := self._task(self.resolved(statement), parent, depth):
                        yield inner
                elif operator == "Iterate":
                    yield from self._iterate(statement, parent, depth)
                elif operator == "Instance":
                    self._instance(self.resolved(statement), parent)
                elif operator == "Assign":
                    self._assign(self.resolved(statement))
                else:
                    home = "the -cmds of a Task" if operator in COMMANDS else "a script of its own"
                    raise Invalid(f"{operator} cannot stand among tasks; it belongs in {home}")
            except Invalid as error:
                raise Fault(place, error) from None

    def _task(self, statement: Statement, parent: _Parent, depth: int) -> Walk | None:
        _, place, words, options = statement
        tid, gate = self._first_tid + len(self._nodes), parent.gate
        self._waits += len(gate)
        if tid > MAX_TASKS or self._waits > MAX_WAITS:
            raise Invalid(TOO_MANY if tid > MAX_TASKS else TOO_MANY_WAITS)
        if len(words) > 1:
            raise Invalid(f"a Task has one title, but {words[1][:40]!r} follows it; put the title in braces")
        title = options.get("-title", words[0] if words else "")
        plain = options.keys() <= _STRUCTURE
        attributes, defaults = (None, self.defaults) if plain else self._task_options(options, tid)
        commands = self.commands(options, "-cmds", place, defaults)
        if not plain:
            commands += self.commands(options, "-cleanup", place, defaults)
        self._nodes.append((title, parent.tid, gate, tuple(commands), attributes))  # type: ignore[arg-type]
        parent.children.append(tid)
        if parent.serial:
            parent.gate = (tid,)
        if subtasks := options.get("-subtasks"):
            serial = bool(attributes and attributes.get("serialsubtasks"))
            return self._subtasks(self._statements(subtasks, place), _Parent(tid, serial, gate), depth + 1)
        return None

    def _task_options(self, options: Options, tid: int) -> tuple[dict[str, Any] | None, Defaults]:
        values = Values("Task", options, self.halve_backslashes)
        for option in (*_STRUCTURE, "-cleanup"):
            values.take(option)
        own = Defaults().under(values)
        attributes = present(
            id=values.word("-id").strip('"'),
            service=own.service,
            minslots=own.least_slots,
            maxslots=own.most_slots,
            serialsubtasks=values.flag("-serialsubtasks"),
            resumeblock=values.flag("-resumeblock"),
            chaser=values.words("-chaser"),
            preview=values.words("-preview"),
            metadata=values.text("-metadata"),
        )
        values.note_unread(self.notes)
        for option in "resumeblock", "chaser", "preview":
            if option in attributes:
                self.notes.add(f"Task -{option} is stored, and has no effect")
        if name := attributes.get("id"):
            self._ids[name], self._commands.task_services[name] = tid, own.service
        _, least, most = self.defaults
        return attributes or None, Defaults(own.service, own.least_slots or least, own.most_slots or most)

    def _subtasks(self, statements: list[Statement], task: _Parent, depth: int) -> Walk:
        yield from self._walk(statements, task, depth)
        title, parent, gate, commands, attributes = self._nodes[task.tid - self._first_tid]
        needs: Any = (*task.children, *gate)
        self._nodes[task.tid - self._first_tid] = title, parent, needs, commands, attributes

    def _iterate(self, statement: Statement, parent: _Parent, depth: int) -> Walk:
        assert self.substitution
        _, place, words, options = self.resolved(statement)
        values = Values("Iterate", options, self.halve_backslashes)
        if len(words) != 1 or "-template" not in options:
            raise Invalid("write Iterate NAME -from N -to M -template {...}")
        (count, numbers), variables = progression(values), self.substitution.variables
        self._passes += count
        if self._passes > MAX_COMMANDS:
            raise Invalid(TOO_MANY)
        template, first = (self._statements(values.take(body), place) for body in ("-template", "-subtasks"))
        values.note_unread(self.notes)
        gate, known, hidden = parent.gate, len(parent.children), variables.get(words[0])
        yield self._walk(first, parent, depth + 1)
        if not parent.serial:
            parent.gate += tuple(parent.children[known:])
        for variables[words[0]] in numbers:
            yield self._walk(template, parent, depth + 1)
        variables.pop(words[0], None)
        if hidden is not None:
            variables[words[0]] = hidden
        if not parent.serial:
            parent.gate = gate

    def _instance(self, statement: Statement, parent: _Parent) -> None:
        _, place, words, options = statement
        names = [*words, options["-title"]] if "-title" in options else words
        if len(names) != 1:
            raise Invalid("write Instance {the id or title of a task}")
        self._instances.append((parent.tid, names[0], place))
        parent.children.append(names[0])
        if parent.serial:
            parent.gate += (names[0],)
        self._waits += len(parent.gate) + 1
        if self._waits > MAX_WAITS:
            raise Invalid(TOO_MANY_WAITS)

    def _assign(self, statement: Statement) -> None:
        assert self.substitution
        if len(statement[2]) != 2 or statement[3]:
            raise Invalid("write Assign NAME {value}")
        name, value = statement[2]
        self.substitution.variables[name] = value
