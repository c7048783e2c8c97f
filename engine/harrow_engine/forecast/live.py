"""What the server knows that is not in the store."""

from dataclasses import dataclass, field

from harrow_engine.elastic.planner import Planner, Tasker
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.state.job import Key


@dataclass
class Live:
    """The store is read a moment later, and a blade that is new in it has only just connected."""

    cut_off: set[str] = field(default_factory=set)
    leaving: set[str] = field(default_factory=set)
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    progress: dict[Key, int] = field(default_factory=dict)
    taskers: list[Tasker] = field(default_factory=list)
    launch_seconds: dict[Bucket, float] = field(default_factory=dict)
    failing: dict[Bucket, str] = field(default_factory=dict)  # why their launches fail
    set_aside: dict[int, str] = field(default_factory=dict)  # by jid: why


def observe(planner: Planner) -> Live:
    live, now = Live(launch_seconds=dict(planner.launch_seconds)), planner.farm.now()
    live.failing = {bucket: trouble.message for bucket, trouble in planner.troubles.items()}
    live.set_aside = {job.jid: job.fault for job in planner.farm.set_aside}
    for name, blade in planner.farm.blades.items():
        if not blade.connected:
            live.cut_off.add(name)
        if blade.draining or blade.retiring:
            live.leaving.add(name)
        live.metrics[name] = blade.metrics
        live.progress.update((key, attempt.progress) for key, attempt in blade.attempts.items() if attempt.progress)
    for bucket, plan in planner.plans.items():
        live.taskers += [Tasker(name, bucket, now, leaving=state == "draining") for name, state in plan.states.items()]
    return live
