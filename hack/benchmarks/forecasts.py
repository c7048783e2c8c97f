"""Forecasts made a quarter of the way into a real run, against what then happens."""

import math
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hack.benchmarks import Row, duration, running_farm, seconds
from hack.benchmarks.throughput import TRUE, through_api, with_blade
from tests.support import wait_until
from tests.support.processes import job

FRAMES = 48
JOBS = [  # tier, branch, limits, and the mean seconds of a frame
    ("rush", "/ads", [], 0.5),
    ("rush", "/film", ["nuke"], 0.6),
    ("default", "/film", [], 1.2),
    ("default", "/film", [], 0.6),
    ("default", "/ads", [], 1.0),
    ("default", "/series", ["nuke"], 0.7),
    ("default", "/series", [], 0.9),
    ("batch", "/film", [], 0.8),
    ("batch", "/ads", [], 0.7),
]


def submit_mixed_jobs(farm, seed):
    """A frame's time swells and ebbs by 40% along the shot, with 10% noise. expectedSeconds is off by up to 25%."""
    rng, manifests = random.Random(seed), []
    farm.api.put("/limits/nuke", json={"metadata": {"name": "nuke"}, "spec": {"max": 2}}).raise_for_status()
    for number, (tier, branch, limits, mean) in enumerate(JOBS):
        phase = rng.uniform(0, math.tau)
        times = [mean * (1 + 0.4 * math.sin(phase + 4 * at / FRAMES)) * rng.uniform(0.9, 1.1) for at in range(FRAMES)]
        step = {
            "name": "render",
            "frames": f"1-{FRAMES}",
            "command": ["sh", "-c", 'shift $(FRAME); sleep "$1"', "-", "-", *(f"{each:.3f}" for each in times)],
            "limits": limits,
            "scouts": "untilDone",
            "expectedSeconds": statistics.fmean(times) * rng.uniform(0.75, 1.25),
        }
        manifests.append(job(name=f"shot{number}", steps=[step], tier=tier, branch=branch))
        farm.submit(manifests[-1])
    return manifests


def counts(farm):
    return {it["status"]["jid"]: it["status"]["tasks"] for it in farm.api.get("/jobs").json()["items"]}


def naive_finish(farm, manifest, jid, tasks):
    """Remaining tasks x mean time / running tasks. It gets expectedSeconds, and one task, where it has none."""
    took = [it["last"]["ended"] - it["last"]["started"] for it in farm.tasks(jid) if it["state"] == "done"]
    mean = statistics.fmean(took or [manifest["spec"]["steps"][0]["expectedSeconds"]])
    return time.time() + (tasks["total"] - tasks["done"]) * mean / max(1, tasks["active"])


def median_error(farm, predicted, since):
    for jid in predicted:
        wait_until(
            lambda jid=jid: farm.api.get(f"/jobs/{jid}?wait=60").json()["status"]["phase"] == "Succeeded", seconds=300
        )
    ends = {jid: max(task["last"]["ended"] for task in farm.tasks(jid)) for jid in predicted}
    return statistics.median(abs(predicted[jid] - end) / (end - since) for jid, end in ends.items())


def run_a_quarter(farm, seed):
    manifests = submit_mixed_jobs(with_blade(farm), seed)
    wait_until(lambda: 4 * sum(it["done"] for it in counts(farm).values()) >= FRAMES * len(JOBS), seconds=120)
    return manifests


def finishes(reply):
    return {it["jid"]: it["finish"] for it in reply.raise_for_status().json()["jobs"]}


def measure():
    with running_farm() as farm:
        manifests, since = run_a_quarter(farm, seed=1), time.time()
        naive = {jid: naive_finish(farm, manifests[jid - 1], jid, tasks) for jid, tasks in counts(farm).items()}
        forecast = finishes(farm.api.get("/forecast"))
        ours, theirs = (median_error(farm, {jid: it[jid] for jid in forecast}, since) for it in (forecast, naive))
    figures = f"**{ours:.1%}**; tasks x mean / running {theirs:.1%}"
    yield Row(
        "Median error of a forecast a quarter of the way in", figures, "10%, and half", ours < min(0.1, theirs / 2)
    )

    with running_farm() as farm:
        rushed, since = run_a_quarter(farm, seed=2)[-1], time.time()
        rushed["spec"]["tier"] = "rush"
        reply = farm.api.post("/forecast", json={"changes": [rushed]})
        farm.api.put(f"/jobs/{rushed['metadata']['name']}", json=rushed).raise_for_status()
        unchanged = {it["jid"]: it["finishWithoutChange"] for it in reply.json()["jobs"]}
        ours, ignoring = (median_error(farm, it, since) for it in (finishes(reply), unchanged))
    figures = f"**{ours:.1%}**; the forecast without the change {ignoring:.1%}"
    yield Row("The same for a what-if (a batch job moves to rush), then made", figures, "10%", ours < 0.1)

    yield from cost()


def timed_forecast(farm):
    """Its seconds, and how many jobs got a finish and a range before it ran out of time."""
    began = time.perf_counter()
    jobs = farm.client(farm.token).get("/forecast").raise_for_status().json()["jobs"]
    return time.perf_counter() - began, sum(bool(it["earliest"] and it["latest"]) for it in jobs)


def cost():
    with running_farm(settings={"scheduling": {"forecastSeconds": 0}}) as farm, ThreadPoolExecutor() as pool:
        with_blade(farm).blade("--provides", "slow", name="slow", slots=8)
        step = {"name": "render", "frames": "1-100", "command": ["sleep", "900"], "expectedSeconds": 900}
        for number in range(1000):
            farm.submit(job(steps=[step], service="slow", branch=f"/show{number % 20}", tier="batch"))
        one_task = partial(seconds, partial(through_api, farm, TRUE, 1))
        alone = statistics.median(one_task() for _ in range(200))
        asking, meanwhile = pool.submit(timed_forecast, farm), []
        while not (meanwhile and asking.done()) and len(meanwhile) < 1000:  # tasks after its end would hide a delay
            meanwhile.append(one_task())
        beside, (took, whole) = statistics.median(meanwhile), asking.result()
    figures = f"**{duration(took)}**{f', for only {whole} jobs' * (whole < 1000)}"
    figures += f"; one task takes {duration(beside)} meanwhile, {duration(alone)} otherwise"
    met = whole >= 1000 and beside < 1.2 * alone
    yield Row("A forecast of 1,000 jobs and 100,000 tasks", figures, "no delay (within 20%)", met)
