"""The reads of /Tractor/monitor."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote

from harrow.errors import Invalid
from harrow_api.tractor.admission import access, trust
from harrow_api.tractor.control import config, shapes
from harrow_api.tractor.control.calls import Answer, Call
from harrow_api.tractor.control.search import scan
from harrow_api.tractor.control.search.catalogue import BLADES, COMMANDS, JOBS, TASKS
from harrow_api.tractor.control.search.clause import EVERYTHING, Clause, Test, joined, of_job
from harrow_api.tractor.control.search.rows import Batch, Row, widened
from harrow_api.tractor.control.search.scan import Search, Sort
from harrow_api.tractor.control.search.tables import Table
from harrow_api.tractor.control.search.task_fields import task_attributes
from harrow_api.tractor.wire import encoded_reply
from harrow_engine.farm import actions
from harrow_engine.farm.farm import HARROW
from harrow_engine.graph.nodes import PARENT
from harrow_engine.graph.tasks import DETACHED
from harrow_engine.logs import fill_template
from harrow_engine.state.job import Job
from harrow_engine.store import archive


def _record_limit(limit: int, shown: int, total: int) -> str:
    return '"recordlimit": ' + json.dumps({"limit": limit, "visible": shown, "truncated": int(total > shown)})


async def list_jobs(call: Call) -> Answer:
    limit, owner = call.farm.settings.tractor.max_list_reply_count, call.given.get("owner")
    blanked = {"metadata": ""} if call.given.get("metadata") == "0" else {}

    def show(row: Row) -> tuple[str, str]:
        return row.job.owner, f'"{row.job.jid}": {{"data": {json.dumps(shapes.job(row) | blanked)}}}'

    clause = Test(JOBS.field("owner"), "=", owner) if owner else EVERYTHING
    newest = [Sort(JOBS.field("jid"), descending=True)]
    found = await scan.run(call.services.engine, Search(JOBS, show, clause, newest, limit and limit + 1))
    shown, users = found[: limit or None], defaultdict(list)
    for user, text in reversed(shown):
        users[user].append(text)
    listed = ", ".join(f"{json.dumps(user)}: {{{', '.join(jobs)}}}" for user, jobs in users.items())
    return encoded_reply('{"rc": 0, "users": {', listed, "}, ", _record_limit(limit, len(shown), len(found)), "}")


async def _job_entry(call: Call, with_tree: bool) -> Answer:
    engine, jid = call.services.engine, call.number("jid")
    if not (job := await call.services.jobs.find(jid)) or job.jid != jid:
        return {}
    await call.services.jobs.open(job)
    if with_tree and sum(job.counts[:DETACHED]) > scan.MAX_ROWS:  # the search would take seconds to say so
        raise Invalid(f"more than {scan.MAX_ROWS:,} rows match; search the job's tasks in place of its tree")
    closing = [command[0] for command in job.tasks.closing]
    [data] = await scan.run(engine, Search(JOBS, shapes.job, of_job(JOBS, jid), with_deleted=True))
    notes = [
        {"notetype": "spool", "noteuser": HARROW, "notetext": note, "notetime": job.submitted}
        for note in (job.spec.spooled.notes if job.spec.spooled else ())
    ]
    entry = '"data": ' + json.dumps(data | {"cids": closing} | ({"notes": notes} if notes else {}))
    if with_tree:
        nodes = await scan.run(engine, Search(TASKS, _node, of_job(TASKS, jid)))
        entry += ', "children": [' + await asyncio.to_thread("".join, _nested(nodes)) + "]"
    return encoded_reply(f'{{"rc": 0, "users": {{{json.dumps(job.owner)}: {{"J{jid}": {{', entry, "}}}}")


def _node(row: Row) -> tuple[int, int, str]:
    graph = row.page.graph
    parent = graph.node(row.tid)[PARENT] if row.tid >= graph.first_node else 0
    return parent, row.tid, f'{{"#": "T{row.tid}", "data": {json.dumps(shapes.task(row))}, "children": ['


def _nested(nodes: list[tuple[int, int, str]]) -> Iterator[str]:
    """Without recursion, since a script may nest deeper than the JSON encoder can."""
    children = defaultdict(list)
    for parent, tid, text in nodes:
        children[parent].append((tid, text))
    walks = [enumerate(children[0])]
    while walks:
        if child := next(walks[-1], None):
            place, (tid, text) = child
            yield ", " * bool(place) + text
            walks.append(enumerate(children.get(tid, ())))
        else:
            walks.pop()
            yield "]}" * bool(walks)


async def job_tree(call: Call) -> Answer:
    return await _job_entry(call, with_tree=True)


async def job_details(call: Call) -> Answer:
    return await _job_entry(call, with_tree=False)


async def _task(call: Call) -> tuple[Job, int]:
    job, tid = await call.services.jobs.open(call.number("jid")), call.number("tid")
    if tid:
        actions.check_task(job, tid)
    return job, tid


def _of_task(table: Table, job: Job, tid: int) -> Clause:
    return joined("and", [of_job(table, job.jid), Test(table.field("tid"), "=", str(tid))])


async def task_details(call: Call) -> Answer:
    job, tid = await _task(call)
    metadata = task_attributes(job.tasks, tid).get("metadata")
    commands = await scan.run(call.services.engine, Search(COMMANDS, shapes.command, _of_task(COMMANDS, job, tid)))
    return {"metadata": metadata, "cmds": commands}


async def task_logs(call: Call) -> Answer:
    jid, tid, settings = call.number("jid"), call.number("tid"), call.farm.settings
    if await call.services.jobs.find(jid):
        owner = (await _task(call))[0].owner
    else:  # a deleted job keeps its logs
        search = Search(JOBS, lambda row: row.job.owner, of_job(JOBS, jid), with_deleted=True)
        owner = "".join(await scan.run(call.services.engine, search)) or (await call.services.jobs.get(jid)).owner
    url = fill_template(settings.tractor.log_retrieval_url, quote(owner, safe=""), jid, tid)
    # The client fetches it with no credentials, which would shut out someone who logged in from elsewhere.
    if call.who.credential == access.LOGIN and url.startswith("/") and trust.distrust(call.request, settings):
        url += f"{'&' if '?' in url else '?'}tsid={call.given['tsid']}"
    return {"LoggingRedirect": [url]}


async def list_blades(call: Call) -> Answer:
    limit = call.farm.settings.tractor.max_list_reply_count
    search = Search(BLADES, lambda row: json.dumps(shapes.blade(row)), limit=limit and limit + 1)
    found = await scan.run(call.services.engine, search)
    shown = found[: limit or None]
    start = f'{{"rc": 0, "timestamp": {int(call.farm.now())}, "blades": ['
    return encoded_reply(start, ", ".join(shown), "], ", _record_limit(limit, len(shown), len(found)), "}")


async def blade_details(call: Call) -> Answer:
    blade = call.blade("b", "blade", "id", "name", "hnm")
    commands = [
        {
            "jid": it.job.jid,
            "tid": it.tid,
            "cid": it.command.cid,
            "juser": it.job.owner,
            "argv": it.job.launch(it.tid, it.command)[0],
            "t": it.started,
            "numslots": it.taken.slots,
        }
        for it in blade.attempts.values()
    ]
    row = widened(Row(), batch=Batch(call.services.engine, [], with_tasks=False), blade=blade, blade_name=blade.name)
    return shapes.blade(row) | {"boottime": None, "notes": [], "cmds": commands}


async def version(call: Call) -> Answer:
    return {"engine": config.ENGINE, "version": "2.4"}


async def list_users(call: Call) -> Answer:
    current = {job.owner for job in call.farm.jobs.values()}
    return {"users": sorted(current.union(await call.services.engine.read(archive.owners)))}


async def list_crews(call: Call) -> Answer:
    return {"crews": sorted(call.farm.settings.tractor.crews)}


async def list_tiers(call: Call) -> Answer:
    tiers = call.farm.policy.tiers.items()
    return {"tiers": {name: {"priority": tier.priority, "paused": int(bool(tier.paused))} for name, tier in tiers}}
