"""/Tractor/db. Its `q` is SQL to the real engine; here just the two calls that clients make are recognised."""

import ast
import asyncio
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from harrow.errors import Invalid, NotFound
from harrow_api.tractor.control.calls import Answer, Call
from harrow_api.tractor.control.search import literals, scan
from harrow_api.tractor.control.search.catalogue import BLADES, COMMANDS, INVOCATIONS, JOBS, TABLES, TASKS
from harrow_api.tractor.control.search.clause import fields_in, of_job, parse_clause
from harrow_api.tractor.control.search.rows import Row
from harrow_api.tractor.control.search.scan import Search, Sort
from harrow_api.tractor.control.search.tables import Field, Kind, Table
from harrow_api.tractor.wire import encoded_reply

MAX_ALIAS_CHARACTERS = 2**16

_TEXT = r"\s*+'((?:[^']|'')*+)'\s*+"
_SELECT = re.compile(
    rf"tractorselect\s*\({_TEXT},{_TEXT},{_TEXT},{_TEXT},\s*([0-9]{{1,18}}|null)\s*,{_TEXT}(?:,{_TEXT})?\)", re.I | re.A
)
_DUMP = re.compile(r"TractorJobDump\s*\(\s*([0-9]{1,18})\s*,\s*'JSON'\s*\)", re.I | re.A)


async def query(call: Call) -> Answer:
    """The client takes a fault from a 200, and shows the last line of its text."""
    try:
        text = call.text("q")
        if dump := _DUMP.fullmatch(text):
            return await _dump(call, int(dump[1]))
        search = await asyncio.to_thread(read_select, text, call.farm.settings.tractor.max_list_reply_count)
        return encoded_reply('{"rc": 0, "rows": [', ", ".join(await scan.run(call.services.engine, search)), "]}")
    except (Invalid, NotFound) as error:
        return {"rc": 1, "msg": " ".join(str(error).splitlines())}


def read_select(text: str, site_limit: int) -> Search[str]:
    if not (found := _SELECT.fullmatch(text)):
        raise Invalid(
            "q must be tractorselect(table, search, columns, sort, limit, archive, aliases) or TractorJobDump"
        )
    name, where, columns, sort, limit, archive, aliases = (it.replace("''", "'") for it in found.groups("None"))
    if not (table := TABLES.get(name.lower())):
        raise Invalid(f"there is no table {name[:40]}; there are {', '.join(TABLES)}")
    clause = parse_clause(where, table, _aliases(aliases))
    shown = [table.field(column) for column in _names(columns)]
    if not any(field.table == table.name for field in shown):
        shown = table.own + shown
    order = [Sort(table.field(column.lstrip("+-")), column.startswith("-")) for column in _names(sort)]
    used = {field.table for field in (*shown, *fields_in(clause), *(it.field for it in order))}
    return Search(
        table,
        _as_json(table, shown),
        clause,
        order,
        site_limit if limit.lower() == "null" else int(limit),
        with_deleted=archive.lower() in ("t", "true"),
        with_tasks=table is BLADES and not used <= {"Blade", "BladeUse"},
    )


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(text.replace(",", " ").split()))


def _aliases(text: str) -> dict[str, str]:
    try:
        aliases = (ast.literal_eval(text.strip() or "None") or {}) if len(text) <= MAX_ALIAS_CHARACTERS else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        aliases = None
    if not (isinstance(aliases, dict) and all(isinstance(it, str) for it in (*aliases, *aliases.values()))):
        raise Invalid(f"the aliases must be None, or a dictionary of texts in {MAX_ALIAS_CHARACTERS:,} characters")
    return {name: clause.encode(errors="replace").decode() for name, clause in aliases.items()}


def _as_json(table: Table, fields: Iterable[Field]) -> Callable[[Row], str]:
    def written(field: Field) -> Callable[[Row], Any]:
        if field.kind is not Kind.TIME:
            return field.get
        return lambda row: None if (seconds := field.get(row)) is None else literals.time_text(seconds)

    getters = {table.key(field): written(field) for field in fields}.items()
    return lambda row: json.dumps({key: get(row) for key, get in getters})


async def _dump(call: Call, jid: int) -> Answer:
    async def rows(table: Table) -> str:
        search = Search(table, _as_json(table, table.own), of_job(table, jid), with_deleted=True)
        return ", ".join(await scan.run(call.services.engine, search))

    if not (job := await rows(JOBS)):
        raise NotFound(f"there is no job {jid}")
    lists = [f'"{table.name.lower()}s": [{await rows(table)}]' for table in (TASKS, COMMANDS, INVOCATIONS)]
    return encoded_reply('{"rc": 0, "rows": {"job": ', ", ".join([job, *lists]), "}}")
