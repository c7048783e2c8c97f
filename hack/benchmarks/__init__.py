"""Each module here with a `measure()` is one benchmark. `measure` yields a `Row` for each figure."""

import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.processes import Farm


class Row(NamedTuple):
    work: str
    figures: str  # Harrow's, and what it is compared with
    target: str = ""
    met: bool | None = None


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def seconds_from_rest(action):
    """The last contender may still be tidying up, which must not count against this one."""
    give_up = time.monotonic() + 10
    while psutil.cpu_percent(interval=0.05) > 30 and time.monotonic() < give_up:
        pass
    return seconds(action)


def medians_in_turn(contenders, repeats):
    """Time each of `{name: action}` once a round, in shuffled order, so that a change in load touches all alike."""
    turns, rng = list(contenders.items()), random.Random(1)
    rounds = [{name: seconds_from_rest(run) for name, run in rng.sample(turns, len(turns))} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def duration(value):
    return f"{value:.2f} s" if value >= 0.5 else f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.3g} us"


@contextmanager
def running_farm(*arguments, settings=None):
    """`harrow serve` with its defaults: durable, with logs and authentication."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp may be in memory, where a commit is free
        farm = Farm(Path(folder), *arguments, settings=settings)
        try:
            yield farm.start()
        finally:
            farm.close()
