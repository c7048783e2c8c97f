"""`jattr` and `cattr`: each `set_KEY=VALUE` becomes an edit of the Job, or of one command."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from harrow.errors import Conflict, Invalid, NotFound
from harrow.quantities import counted
from harrow_api.tractor import placement
from harrow_api.tractor.control import locks
from harrow_api.tractor.control.calls import Answer, Call
from harrow_api.tractor.control.operations import changeable
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.commands import counted_against
from harrow_api.tractor.script.statements import Notes
from harrow_api.tractor.script.values import Values
from harrow_engine.farm import actions, faults
from harrow_engine.graph.nodes import COMMANDS, NodeOptions
from harrow_engine.graph.tasks import Tasks
from harrow_engine.identity import Principal
from harrow_engine.state.job import Job

Reader = Callable[[Values, str], Any]


def _listed(values: Values, key: str) -> list[str]:
    return [word for part in values.text(key).split(",") if (word := part.strip())]


def _name(values: Values, key: str) -> str:
    return values.resource(key) or "default"


def _service(values: Values, key: str) -> str:
    return Values("", {"-service": values.take(key)}, False).service()


def _jids(values: Values, key: str) -> list[str]:
    return [str(jid) for jid in values.integers(key) if jid > 0]


# By Tractor's key: the field, and how its value is read.
_JOB_FIELDS: dict[str, tuple[str, Reader]] = {
    **dict.fromkeys(("priority", "pri"), ("priority", Values.number)),
    **dict.fromkeys(("pause", "paused"), ("paused", Values.flag)),
    **dict.fromkeys(("afterjid", "afterjids"), ("afterJobs", _jids)),
    **dict.fromkeys(("cwd", "spoolcwd"), ("workingDir", lambda values, key: values.word(key) or None)),
    "aftertime": ("after", lambda values, key: (time := values.time(key)) and time.isoformat()),
    "title": ("title", Values.text),
    "comment": ("comment", Values.text),
    "tier": ("tier", _name),
    "pool": ("pool", _name),
    "service": ("service", _service),
    "tags": ("limits", Values.names),
    "maxactive": ("maxActive", lambda values, key: values.count(key) or None),
}
_JOB_ATTRIBUTES: dict[str, Reader] = {
    **dict.fromkeys(("projects", "crews", "envkey"), lambda values, key: tcl.join_list(_listed(values, key))),
    **dict.fromkeys(("metadata", "editpolicy"), Values.text),
}
_WITHOUT_EFFECT = ("crews", "editpolicy")
_COMMAND_FIELDS: dict[str, tuple[str, Reader]] = {
    "service": ("service", _service),
    "tags": ("limits", Values.names),
    "argv": ("command", lambda values, key: values.text(key).split(",")),
    "minslots": ("slots", lambda values, key: values.count(key) or 1),
    "minrunsecs": ("minRunSeconds", Values.number),
    "maxrunsecs": ("maxRunSeconds", Values.number),
    **dict.fromkeys(("retryrc", "retryrcodes"), ("retryCodes", Values.integers)),
}
_COMMAND_ATTRIBUTES: dict[str, Reader] = {"envkey": _listed, "msg": Values.text, "metadata": Values.text}


def _read(
    call: Call, fields: Mapping[str, tuple[str, Reader]], others: Mapping[str, Reader]
) -> tuple[dict[str, Any], dict[str, Any]]:
    given = {name.lower()[4:]: value for name, value in call.given.items() if name.lower().startswith("set_")}
    unknown = given.keys() - fields.keys() - others.keys()
    if unknown or not given:
        wrong = ", ".join(sorted(unknown))[:80]
        start = f"{wrong} cannot be set" if wrong else "this needs set_KEY=VALUE"
        raise Invalid(f"{start}; the keys are {', '.join(sorted({*fields, *others}))}")
    values = Values("", given, False)
    return (
        {fields[key][0]: fields[key][1](values, key) for key in given if key in fields},
        {key: others[key](values, key) for key in given if key in others},
    )


def _not_spooled(job: Job, attributes: dict[str, Any]) -> Invalid:
    return Invalid(f"job {job.jid} was not spooled as a Tractor script, so it has no {min(attributes)}")


async def edit_jobs(call: Call) -> Answer:
    fields, attributes = _read(call, _JOB_FIELDS, {**_JOB_ATTRIBUTES, "lock": Values.flag})
    lock = attributes.pop("lock", None)
    allowed = await changeable(call, breaking_locks=lock is False)
    if attributes and (native := next((job for job, _ in allowed if not job.spec.spooled), None)):
        raise _not_spooled(native, attributes)
    notes = Notes()
    for key in attributes.keys() & _WITHOUT_EFFECT:
        notes.add(f"{key} is stored, and has no effect")
    for job, who in allowed:
        patch = dict(fields)
        if job.spec.spooled:
            patch = await _placed(call, job, fields, attributes, notes) | fields
            patch["spooled"] = {"attributes": {key: value or None for key, value in attributes.items()}}
        held = locks.locked(who.name, call.farm.now(), call.given.get("note", "")) if lock else locks.UNLOCKED
        await call.services.desk.edit(job.resource, patch, who, None if lock is None else {"annotations": held})
    return {"msg": "; ".join([f"{counted(len(allowed), 'job')} edited", *notes])}


async def _placed(
    call: Call, job: Job, fields: dict[str, Any], attributes: dict[str, str], notes: Notes
) -> dict[str, str]:
    """The site rule is applied again to what has changed, as it would have been had the script said so."""
    policy, placed = call.farm.policy, {}
    if "projects" in attributes:
        directory = fields.get("workingDir", job.spec.working_dir) or ""
        placed["branch"] = placement.branch_for(policy, tcl.split_list(attributes["projects"]), directory)
    if "service" in fields:
        await call.services.jobs.open(job)
        options = job.tasks.fragments[0].kinds if job.tasks.fragments else []
        placed["pool"] = await asyncio.to_thread(placement.pool_for, policy, fields["service"], options, notes)
    keys = tcl.split_list(attributes.get("envkey", ""))
    placement.note_unmatched_keys(policy, placed.get("pool", job.spec.pool), keys, notes)
    return placed


async def edit_commands(call: Call) -> Answer:
    fields, attributes = _read(call, _COMMAND_FIELDS, {**_COMMAND_ATTRIBUTES, "maxslots": Values.count})
    if not fields.get("command", ["unchanged"])[0].strip() or "\0" in "".join(call.given.values()):
        raise Invalid("argv must name a program, and no value may hold a NUL character")
    allowed, cids = await changeable(call), call.numbers("cid")
    for job, who in allowed:
        await call.services.jobs.open(job)
        for cid in cids:
            if not 1 <= cid <= (job.tasks.last_cid if job.spec.spooled else len(job.tasks.tids)):
                raise NotFound(f"job {job.jid} has no command {cid}")
        if job.spec.spooled:
            for tid, cid in await asyncio.to_thread(_with_tids, job.tasks, set(cids)):
                await call.services.desk.open_to_change(job)
                call.services.engine.check_store()
                with faults.boundary(call.farm, job, may_refuse=True):
                    _edit_listed(call, job, tid, cid, who, dict(fields), dict(attributes))
                await call.services.engine.commit()
        elif attributes:
            raise _not_spooled(job, attributes)
        else:
            await _edit_steps(call, job, cids, who, fields)
    return {"msg": f"{counted(len(allowed) * len(cids), 'command')} edited"}


def _with_tids(tasks: Tasks, cids: set[int]) -> list[tuple[int, int]]:
    return [(tid, cid) for tid in range(tasks.tids.stop) for cid, _, _ in tasks.node(tid)[COMMANDS] if cid in cids]


def _edit_listed(
    call: Call, job: Job, tid: int, cid: int, who: Principal, fields: dict[str, Any], attributes: dict[str, Any]
) -> None:
    _, argv, options = next(command for command in job.commands(tid) if command.cid == cid)
    assert isinstance(options, NodeOptions)
    if "maxslots" in attributes:
        fields["maxSlots"] = attributes.pop("maxslots")
    if "limits" in fields:
        attributes["tags"] = fields.pop("limits")
    if attributes:
        fields["attributes"] = options.attributes | attributes
    new_argv = fields.pop("command", None)
    tags = fields.get("attributes", options.attributes).get("tags", ())
    if (limits := counted_against(tags, (new_argv or argv)[0])) != list(options.optional_limits):
        fields["optionalLimits"] = limits
    actions.edit_command(call.farm, job, tid, cid, who.name, fields, new_argv)


async def _edit_steps(call: Call, job: Job, cids: list[int], who: Principal, fields: dict[str, Any]) -> None:
    """The tasks of a step share one command, whose cids are their tids."""
    steps, named = [step.as_written() for step in job.spec.steps], set(cids)
    for step in {job.tasks.step(cid) for cid in cids}:
        assert step
        if len(step.tids) > len(named) or not named.issuperset(step.tids):
            raise Conflict(
                f"commands {step.tids[0]} to {step.tids[-1]} of job {job.jid} are one step, {step.name}; "
                "list them all, or edit the Job"
            )
        steps[step.number] |= fields
    await call.services.desk.edit(job.resource, {"steps": steps}, who)
