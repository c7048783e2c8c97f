"""Everything that can happen to a farm, at random."""

import random
from itertools import count
from typing import get_args

from harrow.resources import parse_resource
from harrow.resources.common import merge_patch
from harrow.resources.tier import SchedulingMode
from harrow_engine.farm import attempts, blades, hosts, jobs, resources
from harrow_engine.farm.failures import Result
from harrow_engine.graph.nodes import Fragment, NodeOptions
from harrow_engine.settings import Settings
from harrow_engine.status import timestamp
from tests.scheduling.reference import SERVICES
from tests.support.virtual import step

MODES = get_args(SchedulingMode)
PATHS = ["/", "/a", "/b", "/a/x", "/a/y", "/b/x/z"]
POOLS = ["default", "maya", "nuke"]
LIMITS = ["arnold", "nuke"]
NO_LICENCE, RESUME = 75, 9


class Events:
    """With `scripts`, some jobs are graphs of listed nodes, whose commands may add more."""

    def __init__(self, virtual, seed, scripts=False):
        self.virtual, self.scripts = virtual, scripts
        self.random, self.names = random.Random(seed), count()
        self.rarity = self.random.choice([0.1, 0.2, 0.35])
        self.configure()
        virtual.apply("Branch", "b0", path="/", solveNeed=self.pick("tasks", "capacity"))
        for name in POOLS[1:]:
            virtual.apply("Pool", name)
        for name in LIMITS:
            self.limit(name)
        for _ in range(4):
            self.join()
            self.submit()

    @property
    def farm(self):
        return self.virtual.farm

    def happen(self):
        weights = {
            self.finish: 30,
            self.submit: 7,
            self.edit: 5,
            self.act: 5,
            self.delete: 2,
            self.wait: 5,
            self.join: 3,
            self.lose: 2,
            self.wrangle: 3,
            self.measure: 5,
            self.expand: 6 * self.scripts,
            self.branch: 5,
            self.limit: 4,
            self.tier: 2,
            self.tune: 3,
            self.withdraw: 1,
            self.configure: 1,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()

    def pick(self, *options):
        return self.random.choice(options)

    def some(self, **fields):
        """A few of the fields, each with one of its values."""
        return {name: self.pick(*values) for name, values in fields.items() if self.random.random() < self.rarity}

    def one_of(self, things):
        """A list of one, or of none."""
        things = list(things)
        return self.random.sample(things, min(1, len(things)))

    def soon(self):
        return timestamp(self.virtual.time + self.pick(2, 30))

    # Policy

    def configure(self):
        scheduling = {"mode": self.pick(*MODES), **self.some(maxConcurrentDispatch=[3, 6])}
        failures = {"retries": self.pick(0, 2), "benchAfter": 2, "benchSeconds": 40, "otherHostSeconds": 50}
        failures |= {"noLicenceDelaySeconds": 20, "haltAfter": self.pick(0, 2)}
        resources.configure(self.farm, Settings.parse({"scheduling": scheduling, "failures": failures}))

    def tier(self):
        spec = self.some(priority=[10, 50, 120], paused=[True], schedulingMode=MODES)
        self.virtual.apply("Tier", self.pick("default", "rush", "site"), **spec)

    def branch(self):
        path = self.pick(*PATHS)
        spec = self.some(priority=[90, 106], solveJobs=[True, False], solveMethod=["order"])
        spec["solveNeed"] = self.pick("tasks", "capacity")
        spec |= self.some(createChildren=[True], ownerPriorities=[{"bob": 110}], maxRunningTasks=[0, 2, 4])
        spec |= self.some(maxRunningTasksPerHost=[1, 2], maxTasksPerSecond=[1, 3], paused=[True, False])
        spec |= self.some(hostsMask=["h[01]", "h"], hostsMaskExclude=["h1"])
        self.virtual.apply("Branch", "b" + path.replace("/", "0"), path=path, **spec)

    def tune(self):
        """Edits that are taken without filing everything anew."""
        kind = self.pick("Tier", "Branch")
        for known in self.one_of(self.farm.policy.resources[kind].values()):
            changes = self.some(priority=[90, 106], maxRunningTasks=[1, 4]) if kind == "Branch" else {}
            manifest = merge_patch(known.manifest(), {"spec": changes | {"paused": not known.spec.paused}})
            resources.put(self.farm, parse_resource(manifest))

    def limit(self, name=None):
        spec = self.some(maxPerOwner=[1, 2], maxPerJob=[0, 1, 2], maxPerHost=[1, 2], counting=["perHost"])
        spec |= self.some(outside=[{"count": 2, "until": self.soon()}])
        self.virtual.apply("Limit", name or self.pick(*LIMITS), max=self.pick(None, 1, 2, 4), **spec)

    def withdraw(self):
        kind = self.pick("Branch", "Branch", "Tier", "Pool", "Limit")
        for name in self.one_of(self.farm.policy.resources[kind]):
            resources.remove(self.farm, kind, name)
        self.virtual.apply("Pool", self.pick(*POOLS))
        self.farm.index.refresh()

    # Jobs

    def execution(self):
        fields = {"slots": self.pick(1, 1, 1, 2, 3)} | self.some(
            service=[*SERVICES, "@.mem > 8"], resources=[{"gpus": 1}]
        )
        return fields | {
            "limits": self.pick([], [], [], [], LIMITS[:1], LIMITS[1:], LIMITS),
            "noLicenceCodes": [NO_LICENCE],
        }

    def placement(self):
        spec = self.some(tier=["rush", "batch", "site"], pool=POOLS, poolExclusive=[True, False], maxActive=[1, 2])
        spec |= self.some(after=[self.soon()], afterJobs=[[str(self.farm.last_jid)], []], priority=[-1, 7, 7.5])
        return spec | {"branch": self.pick(*PATHS)}

    def submit(self):
        if len(self.farm.jobs) >= 9:
            self.delete()
        spec = self.placement() | {"owner": self.pick("alice", "bob", "carol")}
        if self.scripts and self.pick(True, False):
            self.virtual.submit(script=self.fragment(1, 1, closing=True), **spec)
            return
        needs = self.pick([], [{"step": "a"}], [{"step": "a", "frames": {}}])
        first = step(
            "a", self.pick("1-4", "1-9"), **self.execution(), **self.some(scouts=["untilDone", "untilApproved"])
        )
        self.virtual.submit(steps=[first, step("b", "1-2", needs=needs, **self.execution())], **spec)

    def fragment(self, first_tid, first_cid, closing=False):
        cids, tids = count(first_cid), range(first_tid, first_tid + self.pick(1, 3, 5))
        plain = {"resumeCodes": [RESUME], **self.some(marks=[["m"]], follows=["m"], maxSlots=[3])}
        options = [self.execution() | plain, {}, *({"when": when} for when in ("cleanup", "always", "done", "error"))]
        nodes = []
        for tid in tids:
            needs = tuple(need for need in range(tid + 1, tids.stop) if self.random.random() < 0.4)
            commands = tuple((next(cids), ("true",), kind) for kind in self.pick((), (0,), (1, 0), (0, 1, 2)))
            nodes.append((f"node {tid}", 0, needs, commands, None))
        ending = tuple((next(cids), ("true",), kind) for kind in (self.pick((), (3, 4, 5, 2), (5,)) if closing else ()))
        return Fragment(nodes, [NodeOptions.parse(fields) for fields in options], ending)

    def expand(self):
        for attempt in self.one_of(it for it in self.virtual.running() if it.job.spec.spooled and it.tid):
            tasks = attempt.job.tasks
            if attempt.stopping is None and len(tasks.tids) < 15 and not attempts.has_added(attempt, 0):
                fragment = self.fragment(tasks.tids.stop, tasks.last_cid + 1)
                attempts.expand(self.farm, attempt, 0, self.pick(attempt.tid, 0), fragment)

    def edit(self):
        for job in self.one_of(self.farm.jobs.values()):
            patch = self.placement() | {"paused": self.random.random() < 0.15}
            if job.spec.steps and self.pick(True, False):
                patch["steps"] = [it.as_written() | self.execution() for it in job.spec.steps]
            self.virtual.edit(job, **patch)

    def act(self):
        action = self.pick("retry", "retry", "skip", "kill", "requeue", "restart", "recover", "approve")
        for job in self.one_of(self.farm.jobs.values()):
            self.virtual.act(job, action, self.pick(None, self.one_of(job.tasks.tids)), self.pick(False, True))

    def delete(self):
        for job in self.one_of(self.farm.jobs.values()):
            jobs.delete(self.farm, job)

    def finish(self):
        for attempt in self.one_of(self.virtual.running()):
            self.virtual.finish(attempt, self.pick(0, 0, 0, 0, 0, 0, 1, 1, -9, NO_LICENCE, RESUME))

    # Blades and time

    def join(self):
        if len(self.farm.blades) < 7:
            self.virtual.blade(
                f"b{next(self.names)}",
                slots=self.pick(1, 2, 4, 6),
                host=self.pick("h0", "h1", "h2"),
                gpus=self.pick(0, 1),
                provides=self.pick(["linux"], ["linux", "gpu"], ["mac"]),
                pools=self.random.sample(POOLS, self.pick(0, 1, 2)),
                **self.some(excluded_pools=[["nuke"]]),
            )

    def lose(self):
        for blade in self.one_of(self.farm.blades.values()):
            blades.remove(self.farm, blade, Result(None, self.pick("lost", "evicted")))

    def wrangle(self):
        for blade in self.one_of(self.farm.blades.values()):
            match self.pick("blade", "host", "eject"):
                case "blade":
                    changes = self.some(closed=[True], pools=[[], POOLS[::-1]], excluded_pools=[[], ["maya"]])
                    blades.configure(self.farm, blade, {"closed": None, "pools": None} | changes)
                case "host":
                    hosts.set_closed(self.farm, blade.host.name, self.pick(True, False, False))
                case "eject":
                    blades.eject(self.farm, blade, "wendy")

    def measure(self):
        for blade in self.one_of(self.farm.blades.values()):
            blades.measure(self.farm, blade, {"mem": self.pick(4, 16)})

    def wait(self):
        self.virtual.time += self.pick(0.5, 1, 25)
        for blade in self.farm.blades.values():
            blade.heard = self.virtual.time

    def wind_down(self):
        """Take away every obstacle, and let everything succeed."""
        farm, virtual = self.farm, self.virtual
        resources.configure(farm, Settings())
        for kind in "Branch", "Tier", "Limit":
            for name in list(farm.policy.resources[kind]):
                resources.remove(farm, kind, name)
        for kind, names in ("Limit", LIMITS), ("Tier", ["site"]), ("Pool", POOLS):
            for name in names:
                virtual.apply(kind, name)
        for name, provides in ("hx", ["linux"]), ("hy", ["gpu"]):
            blades.measure(farm, virtual.blade(name, 8, gpus=8, provides=provides, pools=POOLS), {"mem": 16})
        for job in farm.jobs.values():
            virtual.edit(job, paused=False, afterJobs=[])
        for _ in range(3):
            for job in farm.jobs.values():
                virtual.act(job, "approve")
                virtual.act(job, "retry")
            virtual.advance(61)
            virtual.run()
