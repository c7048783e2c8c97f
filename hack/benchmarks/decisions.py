"""The cost of one decision on a large farm, against a small one: a task ends, and the next is chosen and started."""

import gc
import statistics
from collections import deque
from typing import get_args

from hack.benchmarks import Row, duration, seconds
from harrow.resources.tier import SchedulingMode
from harrow_engine.farm.changes import Changes
from tests.support.virtual import VirtualFarm, step

SMALL, LARGE = (100, 10, 50), (10_000, 1_000, 5_000)  # jobs, branches, blades
DECISIONS, ROUNDS, MOST_TIMES = 100, 7, 3


def most(**fields):
    """Ten jobs in eleven are like this."""
    return lambda job: fields if job % 11 else {}


def licensed(job):
    return {"limits": ["licence"]}


# For each shape: what a job asks for, the limit given the number of blades, and every branch's own fields.
IN_EVERY_MODE = {
    "all can run": {},
    "most held by a full limit": {"asks": most(limits=["licence"]), "limit": lambda blades: {"max": 1}},
    "most match no blade": {"asks": most(service="gpu")},
}
AWKWARD = {
    "blades idle behind a limit that keeps filling": {"asks": licensed, "limit": lambda blades: {"max": 5}},
    "the same, with masks that allow few hosts": {
        "asks": licensed,
        "limit": lambda blades: {"max": 5},
        "branch": {"hostsMask": r"blade\d*49|blade4\d"},
    },
    "every host at a limit's cap": {"asks": licensed, "limit": lambda blades: {"maxPerHost": 1}, "slots": 2},
    "a limit counted by host": {"asks": licensed, "limit": lambda blades: {"max": blades // 10, "counting": "perHost"}},
    "jobs at a limit's cap": {
        "asks": licensed,
        "limit": lambda blades: {"maxPerJob": 1},
        "branch": {"solveJobs": True},
    },
    "owners at a limit's cap": {"asks": licensed, "limit": lambda blades: {"maxPerOwner": 2}},
    "a service for each hundred jobs": {"asks": lambda job: {"service": f"linux || key{job // 100}"}},
    "blades held for large tasks": {"asks": lambda job: {"slots": 1 + job % 2}, "slots": 3},
}


def build(size, mode, asks=lambda job: {}, limit=None, branch=None, slots=1):
    jobs, branches, blades = size
    virtual = VirtualFarm(scheduling={"mode": mode})
    paths = [f"/show{number % 10}" + f"/shot{number}" * (number >= 10) for number in range(branches)]
    for number, path in enumerate(paths):
        virtual.apply("Branch", f"branch{number}", path=path, **branch or {})
    if limit:
        virtual.apply("Limit", "licence", **limit(blades))
    for number in range(blades):
        virtual.blade(f"blade{number}", slots, provides=["linux"])
    for job in range(jobs):
        owner = f"user{job // 7 % (3 + jobs // 100)}"
        virtual.submit(steps=[step(frames="1-5000", **asks(job))], branch=paths[job % branches], owner=owner)
    running = deque(virtual.dispatch())

    def decide():
        started = 0
        while started < DECISIONS:
            virtual.finish(running.popleft())
            running.extend(new := virtual.dispatch())
            started += len(new)
        virtual.farm.changes = Changes()

    return decide


def compare(work, mode, shape, target):
    farms = [build(size, mode, **shape) for size in (SMALL, LARGE)]
    gc.collect()
    rounds = [[seconds(decide) / DECISIONS for decide in farms] for _ in range(ROUNDS)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    figures = f"{duration(large)} with 10,000 jobs; {duration(small)} with 100: {large / small:.1f} times"
    row = Row(f"One decision, {mode}, {work}", figures)
    return row._replace(target=f"within {MOST_TIMES} times", met=large <= MOST_TIMES * small) if target else row


def measure():
    for mode in get_args(SchedulingMode):
        for work, shape in IN_EVERY_MODE.items():
            yield compare(work, mode, shape, target=True)
    for work, shape in AWKWARD.items():
        yield compare(work, "P+FIFO", shape, target=False)
