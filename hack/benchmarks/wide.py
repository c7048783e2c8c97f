"""Routes, Tractor calls and commands on a small farm and on one a hundred times larger, with jobs of many shapes."""

import os
import subprocess
from functools import partial

from hack.benchmarks import Row, duration, medians_in_turn, running_farm, seconds
from hack.benchmarks.desk import run_all_at_once
from tests.support.processes import HARROW, job

SLOWEST_SHOWN = 8
ROUTES_OF_A_JOB = "|/why|/events|/tasks?limit=100|/tasks?state=error|/tasks/2|/errors|/costs|/overview|/tree|/images"
ROUTES = (
    "whoami tokens filters jobs?limit=50 jobs?limit=50&sort=priority board summary usage holders launch-troubles "
    "pools branches tiers limits blades hosts events deleted-jobs"
)
TRACTOR = (
    "monitor?q=jobs monitor?q=blades monitor?q=jdetails&jid=1 monitor?q=taskdetails&jid=1&tid=2 queue?q=limits "
    "monitor?q=tasklogs&jid=1&tid=2 monitor?q=jtree&jid=3 ctrl?q=status config?file=blade.config ctrl?q=tracer&t=1"
)
SEARCHES = ("job", "owner=artist1"), ("task", "jid=1 and error"), ("invocation", "jid=1"), ("blade", "")
COMMANDS = "why wide|logs chatty 1|get errors wide|get events wide|edit wide priority=3|submit --dry-run -- true"


def step(name, frames=None, needs=(), window=None):
    return {
        "name": name,
        "command": ["true"],
        "frames": frames,
        "needs": [{"step": it, "frames": window} for it in needs],
    }


def shapes(size):
    """Manifests of about `size` tasks each; the deep one has a step for each twenty."""
    frames, depth = f"1-{size // 4}", size // 20
    by_frame = [step(f"s{n}", frames, [f"s{n - 1}"] if n else [], {"before": 1, "after": 1}) for n in range(4)]
    diamond = [
        step("top"),
        step("left", frames, ["top"]),
        step("right", frames, ["top"]),
        step("end", None, ["left", "right"]),
    ]
    return {
        "wide": [step("s", f"1-{size}")],
        "by-frame": by_frame,
        "deep": [step(f"s{n}", None, [f"s{n - 1}"] if n else []) for n in range(depth)],
        "diamond": diamond,
    }


def fill(farm, size):
    """Returns the seconds for each task of each shape, run on a blade where a task takes no time."""
    costs = {}
    for name, steps in shapes(size).items():
        jid = farm.submit(job(name=name, steps=steps, haltAfter=0))
        total = farm.status(jid)["tasks"]["total"]
        # The filler fails one task in 500, and only the wide job can go on past that.
        costs[name] = seconds(partial(run_all_at_once, farm, total, failing=name == "wide")) / total
    for number in range(size // 10):
        farm.submit(job("true", name=f"tiny{number}", owner=f"artist{number % 20}", branch=f"/show{number % 50}"))
    costs["tiny jobs"] = seconds(partial(run_all_at_once, farm, size // 10, failing=False)) / (size // 10)
    farm.blade()
    costs["chatty log"] = seconds(lambda: farm.wait(farm.submit(job("seq", size * 100, name="chatty")))) / size
    return costs


def calls(farm):
    def get(path, **query):
        return lambda: farm.api.get(path, params=query or None).raise_for_status()

    def command(words):
        env = os.environ | {"HARROW_URL": farm.url, "HARROW_TOKEN": farm.token}
        return partial(subprocess.run, [HARROW, *words.split()], env=env, check=True, stdout=subprocess.DEVNULL)

    def both_ways(path):
        return lambda: [farm.api.patch(path, json={"spec": {"paused": it}}).raise_for_status() for it in (True, False)]

    paths = [*ROUTES.split(), *(f"jobs/{name}{route}" for name in shapes(100) for route in ROUTES_OF_A_JOB.split("|"))]
    select = "tractorselect('{}', '{}', '', '', 100, 'f', 'None')".format
    return {
        **{f"GET {path}": get(path) for path in paths},
        "GET /metrics": get(f"{farm.url}/metrics"),
        **{f"/Tractor/{call}": get(f"{farm.url}/Tractor/{call}") for call in TRACTOR.split()},
        **{f"tq {table}s {where}": get(f"{farm.url}/Tractor/db", q=select(table, where)) for table, where in SEARCHES},
        **{f"pause and resume {it}": both_ways(it) for it in ("jobs/wide", "jobs/deep", "tiers/batch")},
        **{f"harrow {words}": command(words) for words in COMMANDS.split("|")},
    }


def measure():
    with running_farm() as small, running_farm() as large:
        few, many = fill(small, 400), fill(large, 40_000)
        for shape in few:
            ratio = many[shape] / few[shape]
            yield Row(
                f"Cost for each unit of work, 100 times larger: {shape}", f"**{ratio:.2f}x**", "under 3x", ratio < 3
            )
        on_small, times = calls(small), {}
        for name, call in calls(large).items():
            times[name] = medians_in_turn({"small": on_small[name], "large": call}, 3)
        slowest = sorted(times, key=lambda name: times[name]["small"] - times[name]["large"])
        for name in slowest[:SLOWEST_SHOWN]:
            yield Row(
                f"`{name}`", f"**{duration(times[name]['large'])}**; {duration(times[name]['small'])} on the small farm"
            )
        rest = times[slowest[SLOWEST_SHOWN]]
        yield Row(
            f"The other {len(times) - SLOWEST_SHOWN} calls",
            f"at most **{duration(rest['large'] - rest['small'])}** slower",
        )
