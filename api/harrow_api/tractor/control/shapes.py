"""Jobs, tasks, commands and blades as /Tractor/monitor writes them: the tables' fields, under older names."""

import time
from collections.abc import Callable
from typing import Any

from harrow_api.tractor.control.search.catalogue import BLADES, COMMANDS, JOBS, TASKS
from harrow_api.tractor.control.search.rows import Row
from harrow_api.tractor.control.search.tables import Table
from harrow_api.tractor.control.search.task_fields import task_attributes
from harrow_api.tractor.script.values import present
from harrow_engine import status
from harrow_engine.state.job import Job

Shape = dict[str, Any]

STATE_LETTERS = "BBAEDDD"  # by State
_TYPE_LETTERS = {"regular": "C", "cleanup": "D", "post_always": "P", "post_done": "PD", "post_error": "PE"}


def _picker(table: Table, names: str) -> Callable[[Row], Shape]:
    """Each name is KEY=FIELD, or a field whose name is the key in lower case."""
    getters = {it.partition("=")[0]: table.field(it.partition("=")[2] or it.lower()).get for it in names.split()}
    return lambda row: {key: get(row) for key, get in getters.items()}


_job = _picker(
    JOBS,
    "jid pil user title priority tier comment metadata service editpolicy maxActive minSlots maxSlots dirmaps=dirmap "
    "serialsubtasks projects crews tags envkey afterJids cwd sourcefile=spoolfile spoolhost spooladdr afterTime "
    "elapsedTaskSecs=elapsed estTotalTaskSecs=est lockowner locktime locknote lastnoteid",
)
_task = _picker(TASKS, "tid title cids progress haslog")
_task_extras = _picker(
    TASKS, "id service minSlots maxSlots serialsubtasks preview chaser statetime activetime blade=Blade.name"
)
_command = _picker(
    COMMANDS,
    "cid argv service tags envkey t0=Invocation.starttime t1=Invocation.stoptime elapsedapp elapsedsys rss vsz cpu "
    "numslots=Invocation.numslots minrunsecs maxrunsecs",
)
_command_extras = _picker(COMMANDS, "id refersto minSlots maxSlots metadata")
_command_kind = _picker(COMMANDS, "local expand runtype")
_blade = _picker(
    BLADES,
    "hnm=name bladeid addr=ipaddr lp=port vers=version profile osname osversion gpulabel t=heartbeattime t0=starttime "
    "ncpu=numcpu ns=numslots siu=slotsinuse numcmd=taskcount owners udi cpu=load mem disk nimby note=status",
)


def task_counts(job: Job) -> list[int]:
    counts = status.task_counts(job)
    return [counts["total"], counts["active"], counts["done"], counts["error"]]


def job(row: Row) -> Shape:
    return _job(row) | {
        "tid": 0,
        "paused": int(row.job.spec.paused),
        "tdh": [],
        "spooldate": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row.job.submitted)),
        "nTasks": task_counts(row.job),
        "jtimes": [row.batch.now, row.job.submitted, row.job.started, row.job.ended],
        "state": "-B",
    }


def task(row: Row) -> Shape:
    shape = _task(row)
    logged, progress = shape.pop("haslog"), shape.pop("progress")
    shape["state"] = "-+"[logged] + STATE_LETTERS[row.state] + (f",{progress}" if progress else "")
    if row.invocation and row.invocation.attempt.code is not None:
        shape["rcode"] = row.invocation.attempt.code
    extras = {
        "ants": task_attributes(row.page.graph, row.tid).get("ants"),
        "rcids": [attempt.command.cid] if (attempt := row.page.running.get(row.tid)) else None,
    }
    return shape | present(**_task_extras(row), **extras)


def command(row: Row) -> Shape:
    kind, code = _command_kind(row), row.invocation.attempt.code if row.invocation else None
    return (
        _command(row)
        | {
            "type": "RL"[kind["local"]] + _TYPE_LETTERS[kind["runtype"]] + "X" * kind["expand"],
            "blades": [row.blade_name] if row.blade_name else [],
            "state": row.command_state,
            "exitcode": None if code is None else str(code),
        }
        | present(**_command_extras(row))
    )


def blade(row: Row) -> Shape:
    return _blade(row) | {"as": row.blade.free.slots}
