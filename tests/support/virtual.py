"""A farm on a virtual clock, with blades that exist only as facts."""

import uuid

from harrow.resources import Job, parse_resource
from harrow.resources.common import merge_patch
from harrow_engine import why
from harrow_engine.farm import actions, blades, jobs, resources, turn
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import STATES
from harrow_engine.settings import Settings
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.capacity import Capacity


def step(name="render", frames=None, **fields):
    return {"name": name, "command": ["true"], "frames": frames, **fields}


class VirtualFarm:
    """Nothing starts until `dispatch`. Keyword arguments are a manifest's own fields."""

    def __init__(self, **settings):
        self.time = 1_800_000_000.0
        self.farm = Farm(Settings.parse(settings), lambda: self.time)

    def apply(self, kind, name, **spec):
        resources.put(self.farm, parse_resource({"kind": kind, "metadata": {"name": name, "uid": name}, "spec": spec}))

    def submit(self, tasks=100, name=None, script=None, **spec):
        work = {"spooled": {"graph": "graph"}} if script else {"steps": [step(frames=f"1-{tasks}")]}
        metadata = {"name": name or f"job{self.farm.last_jid + 1}", "uid": uuid.uuid4().hex}
        resource = Job.parse({"metadata": metadata, "spec": work | spec})
        return jobs.admit(self.farm, resource, jobs.lay_out(resource.spec, script))

    def edit(self, job, **patch):
        resource = Job.parse(merge_patch(job.resource.manifest(), {"spec": patch}))
        jobs.check_edit(job.spec, resource.spec)
        jobs.edit(self.farm, job, resource)

    def act(self, job, action, tids=None, dependants=False):
        return actions.act(self.farm, job, action, "wendy", tids, dependants).count

    def blade(self, name=None, slots=1, host=None, millicores=8000, memory=2**34, gpus=0, **facts):
        name = name or f"blade{len(self.farm.blades) + 1}"
        facts = {field: tuple(value) if isinstance(value, list) else value for field, value in facts.items()}
        capacity = Capacity(slots, millicores, memory, gpus)
        return blades.join(self.farm, BladeFacts(name, host or name, capacity, **facts), {})

    def dispatch(self):
        return turn.dispatch(self.farm)

    def finish(self, attempt, code=0, cause="", seconds=1):
        blades.report(self.farm, attempt.blade, attempt.key, Result(code, cause, seconds=seconds))

    def run(self, code=lambda attempt: 0):
        """Finish everything that starts until nothing does. Returns the attempts in order."""
        ran = []
        while running := [*self.running(), *self.dispatch()]:
            for attempt in running:
                self.finish(attempt, code(attempt))
            ran += running
        return ran

    def running(self):
        return [attempt for blade in self.farm.blades.values() for attempt in blade.attempts.values()]

    def advance(self, seconds):
        """Let time pass, with every connected blade sending heartbeats. Returns what started."""
        end, started = self.time + seconds, []
        while self.time < end:
            self.time = max(self.time, min(end, self.farm.timers.next or end))
            for blade in self.farm.blades.values():
                if blade.connected:
                    blade.heard = self.time
            started += self.dispatch()
        return started

    def states(self, job):
        return [STATES[state].word for state in job.tasks.states[1:]]

    def why(self, job):
        return [explanation.message for explanation in why.explain(self.farm, job)]
