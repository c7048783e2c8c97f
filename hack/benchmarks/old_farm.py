"""A farm with a year of history, beside one that has done only today's work."""

import asyncio
import itertools
import json
import statistics
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psutil
import uvloop

from hack.benchmarks import Row, duration, running_farm, seconds
from hack.benchmarks.probe import watched
from hack.benchmarks.simulated_blades import Fleet
from harrow_engine.store.tables import AttemptRow, EventRow, JobRow, TaskRow
from tests.support.postgres import Postgres
from tests.support.processes import ARCHIVING_AT_ONCE, Farm, job

TODAY, HISTORY, FRAMES = 100, 200_000, 15
DAY = 86_400
TIMES = {"submitted", "started", "ended", "changed", "time"}
LAST_HOUR = "tractorselect('invocation', 'stoptime > -1h', '', '', 0, 'f', 'None')"


async def run_jobs(farm):
    fleet = Fleet(farm)
    fleet.at_once = True
    fleet.add(name="r1", pools=["default"], provides=[], slots=FRAMES)
    for number in range(TODAY):
        spec = {"owner": f"artist{number % 20}", "branch": f"/show{number % 4}/shot{number}", "priority": number % 10}
        manifest = job("render", "$(FRAME)", name=f"shot{number}", frames=f"1-{FRAMES}", **spec)
        await asyncio.to_thread(farm.wait, await asyncio.to_thread(farm.submit, manifest))
    await fleet.close()


def do_todays_work(farm):
    """Its jids leave room for a history before it."""
    farm.kill_server()
    farm.sql("UPDATE document SET body = ? WHERE kind = 'counter' AND name = 'jid'", json.dumps(HISTORY))
    uvloop.run(run_jobs(farm.start(ARCHIVING_AT_ONCE)))
    farm.wait_until_archived()
    farm.api.delete("/blades/r1")
    farm.kill_server()


def add_history(farm):
    """Copy today's rows back through the year, with their own jids, names, UIDs and times."""
    copies = HISTORY // TODAY
    counting = f"WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {copies})"
    renamed = """replace(manifest, '"name": "shot', '"name": "old' || n || '-shot')"""
    special = {"jid": f"jid - n * {TODAY}", "manifest": f"""replace({renamed}, '"uid": "', '"uid": "' || n || '-')"""}
    special |= {name: f"{name} - n * {365 * DAY / copies}" for name in TIMES}
    for table in JobRow, TaskRow, AttemptRow, EventRow:
        columns = [it.name for it in table.__table__.columns if (table, it.name) != (EventRow, "number")]
        values, name = ", ".join(special.get(it, it) for it in columns), table.__tablename__
        rows = f"SELECT {values} FROM copy CROSS JOIN (SELECT * FROM {name} WHERE jid > {HISTORY}) AS today"
        farm.sql(f"{counting} INSERT INTO {name} ({', '.join(columns)}) {rows} ORDER BY 1")
    farm.sql("INSERT INTO document (kind, name, body) VALUES ('counter', 'unarchived', '1')")  # as an upgrade does
    assert farm.sql("SELECT count(*) FROM attempt") == [((HISTORY + TODAY) * FRAMES,)]


def lead(farm):
    farm.start().until(farm.leads, "the server to lead", 600)


def compared(work, values, most=None, shown=duration):
    new, old = values.values()
    figures = f"{shown(old)} against {shown(new)}: **{old / new:.2f}** times"
    return Row(work, figures, *([f"{most} times", old <= most * new] if most else []))


def restart(farm):
    farm.kill_server()
    return timed(lead, farm)


def take_over(farm):
    """From the leader's death until its standby answers. The farm then gets its own server back."""
    with closing(Farm(farm.folder, *farm.arguments[2:])) as standby:
        standby.data = farm.data
        with watched(standby.start().url) as waits:
            took = seconds(lambda: (farm.kill_server(), standby.until(standby.leads)))
    lead(farm)
    return took, waits.longest


def get(farm, path, **query):
    return farm.api.get(path, params=query).raise_for_status().json()


def ended_lately(farm):
    assert len(get(farm, f"{farm.url}/Tractor/db", q=LAST_HOUR)["rows"]) == TODAY * FRAMES


def edit_policy(farm, priorities=itertools.count()):  # noqa: B008 (each edit must be a change)
    tier = {"metadata": {"name": "night"}, "spec": {"priority": next(priorities)}}
    farm.api.put("/tiers/night", json=tier).raise_for_status()


def page(farm, path, **query):
    assert get(farm, path, limit=50, **query)["items"]


CALLS = {
    "a forecast": (lambda farm: get(farm, "/forecast", maxAge=0), 1.5),
    "a policy edit": (edit_policy, 1.5),
    "a page of the job list": (partial(page, path="/jobs"), 3),
    "a page of the dashboard's list, newest first": (partial(page, path="/board", descending=True), 3),
    "the same, by title": (partial(page, path="/board", sort="title"), 3),
    "the same, of one owner": (partial(page, path="/board", descending=True, owner="artist7"), None),
    "the same, of one show": (partial(page, path="/board", descending=True, branch="/show1"), None),
    "the same, with a search": (partial(page, path="/board", descending=True, search="shot7"), None),
    "what ended in the last hour": (ended_lately, 3),
}


def clean_up(farm):
    """Retention is turned on at last, and finds 50 days of jobs to delete and purge."""
    expired = f"SELECT count(*) FROM job WHERE ended < {time.time() - 315 * DAY}"
    [(count,)] = farm.sql(expired)
    storage = {"keepFinishedDays": 315, "keepDeletedDays": 0, "cleanEverySeconds": 1}
    farm.kill_server()
    farm.settings_file.write_text(json.dumps({"storage": storage}))
    lead(farm)
    last = farm.sql(expired.replace("count(*)", "max(jid)"))[0][0]
    gone = partial(farm.until, lambda: not farm.sql(f"SELECT jid FROM job WHERE jid <= {last} LIMIT 1"), seconds=900)
    with watched(farm.url) as waits:
        return count / seconds(gone), waits.longest


@contextmanager
def two_farms(postgres):
    with ExitStack() as stack:
        stores = [["--database", postgres.new_database()] if postgres else [] for _ in range(2)]
        yield {
            age: stack.enter_context(running_farm(*store)) for age, store in zip(("new", "old"), stores, strict=True)
        }


def in_turn(farms, action, repeats):
    rounds = [{age: action(farm) for age, farm in farms.items()} for _ in range(repeats)]
    return {age: [results[age] for results in rounds] for age in farms}


def timed(call, farm):
    return seconds(partial(call, farm))


def medians(results):
    return {age: statistics.median(values) for age, values in results.items()}


def side_by_side(farms, shared):
    old = farms["old"]
    for farm in farms.values():
        do_todays_work(farm)
    add_history(old)
    yield Row("the first start after an upgrade, which fills the archive", duration(timed(lead, old)))
    for farm in farms.values():
        if shared:
            farm.sql("ANALYZE")  # as PostgreSQL would have done during the year
        restart(farm)
        farm.submit(job("true", name="waiting", paused=True))  # something to forecast
    assert old.sql("SELECT count(DISTINCT name), count(DISTINCT uid) FROM archive") == [(HISTORY + TODAY,) * 2]
    with watched(old.url) as waits, watched(farms["new"].url):  # so that both have a probe to answer
        for work, (call, most) in CALLS.items():
            yield compared(work, medians(in_turn(farms, partial(timed, call), 21)), most)
        memory = {age: psutil.Process(farm.server.pid).memory_info().rss / 1e6 for age, farm in farms.items()}
        yield compared("the server's memory after all that", memory, 1.5, "{:.0f} MB".format)
        longest = waits.longest
    yield compared("a start", medians(in_turn(farms, restart, 5)), 1.5)
    if shared:
        takeovers = in_turn(farms, take_over, 9)
        yield compared("a takeover", medians({age: [took for took, _ in it] for age, it in takeovers.items()}), 1.5)
        longest = max(longest, *(wait for _, wait in takeovers["old"]))
    rate, wait = clean_up(old)
    yield Row("jobs deleted and purged by retention", f"{rate:,.0f} a second")
    longest = max(longest, wait)
    yield Row("the longest wait for `/healthz`", f"**{duration(longest)}**", "0.5 s", longest <= 0.5)


def measure():
    with closing(Postgres()) as postgres:
        for store, server in ("SQLite", None), ("PostgreSQL", postgres):
            with two_farms(server) as farms:
                for row in side_by_side(farms, shared=bool(server)):
                    yield row._replace(work=f"On {store}, {row.work}")
