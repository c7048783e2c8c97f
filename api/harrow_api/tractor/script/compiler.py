"""From the bytes of a job script, in Tcl or in JSON, to what the engine runs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from harrow.errors import Invalid, TooLarge
from harrow_api.tractor.script import job
from harrow_api.tractor.script.commands import Defaults
from harrow_api.tractor.script.graph import GraphBuilder
from harrow_api.tractor.script.json_form import read_json
from harrow_api.tractor.script.reader import read_statements
from harrow_api.tractor.script.statements import BODIES, MAX_BYTES, TOO_LONG, Fault, Notes, Options, Statement, decode
from harrow_api.tractor.script.substitution import Substitution
from harrow_api.tractor.script.values import Values
from harrow_engine.graph.nodes import Command, Fragment

EXPANDED_ID = "__TR_EXPAND_CHUNK__"
_JSON = re.compile(r"\s*\{")  # no Tcl script starts with a brace, so the content type need not be trusted


class Script(NamedTuple):
    spec: dict[str, Any]  # fields of a JobSpec
    attributes: dict[str, str]
    notes: Notes
    fragment: Fragment
    environment_keys: list[str]  # that its commands ask for


def compile_job(content: bytes, quoting: str, defaults: Options, overrides: Options) -> Script:
    """`defaults` and `overrides` are options of the Job that came beside the script."""
    with _reading(content, quoting, 1, 1) as (statements, builder):
        jobs = [statement for statement in statements if statement[0] != "Assign"]
        if not jobs:
            raise Fault(0, "the script has no Job")
        if stray := [statement for statement in jobs if statement[0] != "Job"] or jobs[1:]:
            raise Fault(stray[0][1], f"a script is one Job, and this {stray[0][0]} is outside it")
        place = jobs[0][1]
        builder.add_tasks([statement for statement in statements if statement[0] == "Assign"], place, 0, False)
        try:
            return _job(builder, jobs[0], defaults, overrides)
        except Invalid as error:
            raise Fault(place, error) from None


def compile_expansion(
    content: bytes, quoting: str, job_attributes: Mapping[str, str], parent: int, first_tid: int, first_cid: int
) -> Script:
    """Tasks that a command printed, with or without a Job around them, to be shown under the task `parent`."""
    with _reading(content, quoting, first_tid, first_cid) as (statements, builder):
        builder.defaults = _slot_defaults(job_attributes)
        serial = False
        if [statement[0] for statement in statements] == ["Job"]:
            _, place, _, options = statements[0]
            builder.add_tasks(options.get("-init", ""), place, parent, False)
            serial = Values("Job", options, False).flag("-serialsubtasks")
            statements = options.get("-subtasks", [])
        builder.add_tasks(statements, 0, parent, serial)
        fragment = builder.finish([], serial, {"id": EXPANDED_ID})
        if not fragment.nodes:
            raise Fault(0, "it holds no Task")
    return Script({}, {}, builder.notes, fragment, [])


@contextmanager
def _reading(
    content: bytes, quoting: str, first_tid: int, first_cid: int
) -> Iterator[tuple[list[Statement], GraphBuilder]]:
    if len(content) > MAX_BYTES:
        raise TooLarge(TOO_LONG)
    text = decode(content)
    try:
        if _JSON.match(text):
            yield read_json(text), GraphBuilder(first_tid, first_cid, None, has_loops=False)
        else:
            alfred, has_loops = quoting == "alfred", "Iterate" in text
            # Most scripts have nothing to substitute, and are read a third faster without looking.
            needed = alfred or has_loops or any(sign in text for sign in ("$", "[", "\\", "Assign"))
            substitution = Substitution(alfred) if needed else None
            yield read_statements(text), GraphBuilder(first_tid, first_cid, substitution, has_loops)
    except Fault as fault:
        raise fault.located(text) from None


def _job(builder: GraphBuilder, statement: Statement, defaults: Options, overrides: Options) -> Script:
    place, init = statement[1], statement[3].get("-init", [])
    if type(init) is list and (stray := [inner for inner in init if inner[0] != "Assign"]):
        raise Fault(stray[0][1], f"{stray[0][0]} cannot stand in -init, which holds Assign")
    builder.add_tasks(init, place, 0, False)
    _, _, words, written = builder.resolved(statement)
    if len(words) > 1:
        raise Invalid(f"{words[1][:40]!r} is not an option; put a value that has spaces in braces")
    given = {option: value for option, value in job.current_names(written).items() if value}
    options = defaults | ({"-title": words[0]} if words else {}) | given | overrides
    values = Values("Job", options, builder.halve_backslashes)
    spec, attributes = job.spec_fields(values), job.attributes(values, builder.notes)
    serial, builder.defaults = "serialsubtasks" in attributes, _slot_defaults(attributes)
    builder.add_tasks(values.take("-subtasks"), place, 0, serial)
    closing = _closing_commands(builder, values, statement, options)
    for body in set(BODIES) - {"-cmds", "-template"}:
        values.take(body)
    values.note_unread(builder.notes)
    fragment = builder.finish(closing, serial)
    return Script(
        spec, attributes | {"maxcid": str(builder.last_cid)}, builder.notes, fragment, builder.environment_keys
    )


def _closing_commands(builder: GraphBuilder, values: Values, statement: Statement, options: Options) -> list[Command]:
    place = statement[1]
    closing = builder.commands(options, "-postscript", place, builder.defaults)
    for when in "done", "error":
        if launch := values.word(f"-when{when}"):
            closing.append(builder.postscript(("Cmd", place, [launch], {"-when": when})))
    return closing + builder.commands(options, "-cleanup", place, builder.defaults)


def _slot_defaults(attributes: Mapping[str, str]) -> Defaults:
    slots = {"-atleast": attributes.get("minslots", ""), "-atmost": attributes.get("maxslots", "")}
    return Defaults().under(Values("Job", slots, False))
