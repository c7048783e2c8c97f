"""How busy the farm is, and has been."""

import asyncio
from bisect import bisect_right
from operator import itemgetter
from typing import cast

from harrow import replies
from harrow_engine.engine import Engine
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import READY

SAMPLE_SECONDS = 10
KEPT_HOURS = 7 * 24
_KIND = "usage"  # one document for each hour: a list of [time, *load]
_FIELDS = tuple(replies.Load.__annotations__)
_NOTHING = [0] * len(_FIELDS)


def load_of(farm: Farm) -> replies.Load:
    root = farm.index.tree.root
    present = [blade.facts.capacity.slots for blade in farm.blades.values() if blade.connected or blade.attempts]
    return {
        "blades": len(present),
        "slots": sum(present),
        "busySlots": root.running_slots,
        "runningTasks": root.running_tasks,
        "readyTasks": sum([job.counts[READY] for job in farm.unfinished if not job.spec.paused]),
    }


class Usage:
    """Samples follow commits, and only a change is kept, so an idle farm costs nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._farm = engine, engine.farm
        self._hours = self._farm.documents[_KIND]
        self._samples = [sample for hour in sorted(self._hours, key=int) for sample in self._hours[hour]]
        self._due: asyncio.TimerHandle | None = None
        engine.observers.append(lambda changes: self._sample_soon())

    def _sample_soon(self) -> None:
        if self._due is None:
            age = self._farm.now() - self._samples[-1][0] if self._samples else SAMPLE_SECONDS
            delay = min(max(1, SAMPLE_SECONDS - age), SAMPLE_SECONDS)
            self._due = asyncio.get_running_loop().call_later(delay, self._sample)

    def _sample(self) -> None:
        self._due, now, load = None, int(self._farm.now()), list(load_of(self._farm).values())
        now = max(now, self._samples[-1][0]) if self._samples else now  # they stay in order if the clock steps back
        if load == self._load_at(now):
            return
        sample, hour = [now, *load], str(now // 3600)
        self._samples.append(sample)
        self._farm.remember(_KIND, hour, [*self._hours.get(hour, []), sample])
        for old in sorted(self._hours, key=int)[:-KEPT_HOURS]:
            del self._samples[: len(self._hours[old])]
            self._farm.remember(_KIND, old, None)
        self._engine.wake()

    def _load_at(self, time: float) -> list[int]:
        place = bisect_right(self._samples, time, key=itemgetter(0))
        return self._samples[place - 1][1:] if place else _NOTHING

    def over(self, seconds: int, points: int) -> list[replies.Sample]:
        """At round times, so that the past keeps its shape from one reading to the next; and then now."""
        now, stride = self._farm.now(), seconds / points
        times = [(now // stride - back) * stride for back in range(points - 1, -1, -1)]
        past = [{"time": time, **dict(zip(_FIELDS, self._load_at(time), strict=True))} for time in times]
        return [*cast(list[replies.Sample], past), {"time": now, **load_of(self._farm)}]
