"""The tables that can be searched, each with what it joins and its aliases."""

from harrow_api.tractor.control.search.blade_fields import BLADE, BLADE_USE
from harrow_api.tractor.control.search.job_fields import JOB, JOB_LOCK
from harrow_api.tractor.control.search.tables import Kind, Table, define
from harrow_api.tractor.control.search.task_fields import COMMAND, INVOCATION, STATE_WORDS, TASK

_NOTE = define(
    "Note",
    "",
    {
        "noteid": (Kind.NUMBER, lambda row: row.item.number),
        "notetype": (Kind.TEXT, lambda row: row.item.action),
        "noteuser": (Kind.TEXT, lambda row: row.item.who),
        "notetime": (Kind.TIME, lambda row: row.item.time),
        "notetext": (Kind.TEXT, lambda row: row.item.detail),
        "itemtype": (Kind.TEXT, lambda row: "job"),
        "itemid": (Kind.NUMBERS, lambda row: [row.item.jid]),
    },
)
_PARAM = define(
    "Param", "", {"name": (Kind.TEXT, lambda row: row.item[0]), "value": (Kind.TEXT, lambda row: row.item[1])}
)

_BY_COUNT = {word: f"num{word} > 0" for word in STATE_WORDS} | {"done": "numdone = numtasks"}
_BY_STATE = {word: f"Task.state = '{word}'" for word in STATE_WORDS}
_BY_HEARTBEAT = {"up": "heartbeattime > -6m", "registered": "heartbeattime"}  # a delisted blade has no row

JOBS = Table(JOB, JOB_LOCK, aliases=_BY_COUNT)
TASKS = Table(TASK, JOB, JOB_LOCK, COMMAND, INVOCATION, BLADE, BLADE_USE, aliases=_BY_STATE)
COMMANDS = Table(COMMAND, TASK, JOB, JOB_LOCK, INVOCATION, BLADE, BLADE_USE, aliases=_BY_STATE)
INVOCATIONS = Table(INVOCATION, COMMAND, TASK, JOB, JOB_LOCK, BLADE, BLADE_USE, aliases=_BY_STATE)
BLADES = Table(BLADE, BLADE_USE, INVOCATION, COMMAND, TASK, JOB, JOB_LOCK, aliases=_BY_HEARTBEAT)
NOTES = Table(_NOTE)
PARAMS = Table(_PARAM)

TABLES = {table.name.lower(): table for table in (JOBS, TASKS, COMMANDS, INVOCATIONS, BLADES, NOTES, PARAMS)}
