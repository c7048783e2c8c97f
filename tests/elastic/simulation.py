"""The planner on a virtual clock, with a driver whose blades take a set time to start."""

from itertools import count
from math import inf

from harrow_engine.elastic.planner import Planner, Tasker
from harrow_engine.elastic.sizes import Bucket, elastic_buckets
from harrow_engine.farm import blades
from harrow_engine.farm.failures import Result
from harrow_engine.status import policy_statuses
from tests.support.virtual import VirtualFarm, step

SIZES = [
    {"name": "small", "resources": {"cpu": 2, "memory": "4Gi"}},
    {"name": "gpu", "resources": {"cpu": 4, "memory": "16Gi", "gpus": 2}, "slots": 4},
    {"name": "large", "resources": {"cpu": 8, "memory": "32Gi"}},
]


def asking(tasks=1, **fields):
    return {"steps": [step(frames=f"1-{tasks}", **fields)]}


class Simulation(VirtualFarm):
    """As in a server, the planner runs only after an event, or at the time that it asked for."""

    def __init__(self, start_seconds=10, task_seconds=10**6, **settings):
        super().__init__(**settings)
        self.start_seconds, self.task_seconds = start_seconds, task_seconds
        self.planner = Planner(self.farm)
        self.taskers, self.launched, self.ended, self.finished = {}, [], [], []
        self.broken = {}  # by bucket: why its blades never start
        self.host_of = lambda name: name
        self.check = lambda: None
        self._numbers = count(1)

    def pool(self, name="default", **blades):
        self.apply("Pool", name, blades=blades)

    def plan(self, size="", pool="default"):
        return self.planner.plans[Bucket(pool, size)]

    def count(self, size=None, pool=None):
        return sum(size in (None, it.bucket.size) and pool in (None, it.bucket.pool) for it in self.taskers.values())

    def pool_status(self, name="default"):
        return policy_statuses(self.farm, "Pool", self.planner.plans)[name]

    def request(self, bucket):
        name = f"{bucket.pool}-{next(self._numbers)}"
        self.taskers[name] = Tasker(name, bucket, self.time)
        self.launched.append(self.taskers[name])
        return self.taskers[name]

    def connect(self, tasker):
        pool, size = tasker.bucket
        slots, cpu, memory, gpus = elastic_buckets(self.farm.policy)[tasker.bucket]
        capacity = {"millicores": min(cpu, 64_000), "memory": min(memory, 2**37), "gpus": gpus}
        return self.blade(tasker.name, slots, self.host_of(tasker.name), **capacity, pool=pool, size=size)

    def end(self, name, cause="evicted"):
        self.ended.append(self.taskers.pop(name))
        if blade := self.farm.blades.get(name):
            blades.remove(self.farm, blade, Result(None, cause))

    def settle(self):
        for _ in range(100):
            self.dispatch()
            before = len(self.launched), len(self.ended)
            for bucket, plan in self.planner.plan(self.taskers.values()).items():
                for name in plan.retire:
                    if name not in self.farm.blades or not self.farm.blades[name].attempts:
                        self.end(name)
                for name in plan.lost:
                    self.end(name, "lost")
                for _ in range(plan.launch):
                    self.request(bucket)
            self.check()
            if before == (len(self.launched), len(self.ended)):
                return self
        raise AssertionError("the planner keeps changing its mind")

    def wait(self, seconds):
        end = self.time + seconds
        self.settle()
        while self.time < end:
            starting = [it for name, it in self.taskers.items() if name not in self.farm.blades]
            times = [it.requested + self.start_seconds for it in starting]
            times += [attempt.started + self.task_seconds for attempt in self.running()]
            due = min([end, self.planner.next_change, *times])
            started = self.advance(min(due, self.farm.timers.next or inf) - self.time)
            if self.time < due and not started and not self._timers_matter():
                continue
            for attempt in self.running():
                if self.time >= attempt.started + self.task_seconds:
                    self.finish(attempt)
                    self.finished.append(attempt)
            for tasker in starting:
                if self.time >= tasker.requested + self.start_seconds:
                    self._arrive(tasker)
            self.settle()
        return self

    def _timers_matter(self):
        return bool(self.farm.index.cohorts) or any(blade.lost for blade in self.farm.blades.values())

    def _arrive(self, tasker):
        if message := self.broken.get(tasker.bucket):
            self.planner.launch_failed(tasker.bucket, "ErrImagePull", message)
            self.end(tasker.name)
        else:
            self.connect(tasker)
