"""A spooled command on a blade: what the blade is told, and the tasks that the command adds."""

import asyncio
from weakref import WeakKeyDictionary

from harrow.errors import HarrowError, Invalid
from harrow.resources.pool import PoolSpec
from harrow_api.tractor import attributes
from harrow_api.tractor.script.compiler import compile_expansion
from harrow_api.tractor.script.worker import compiled
from harrow_blade.messages import EXPANSION_FAILED, TractorLaunch
from harrow_engine.engine import Engine
from harrow_engine.farm import attempts, faults
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.graph.nodes import PARENT, NodeOptions
from harrow_engine.state.job import Attempt, Job

RELOAD_PATIENCE_SECONDS = 15  # for a job that is set aside: two tries, and well short of making the blade seem silent

_numbering: WeakKeyDictionary[Job, asyncio.Lock] = WeakKeyDictionary()  # held while new tids are being given out


def launch_for(farm: Farm, attempt: Attempt, options: NodeOptions) -> TractorLaunch:
    spec, pool, history = attempt.job.spec, _pool_of(farm, attempt), attempt.job.histories.get(attempt.tid)
    zone = pool.dirmap_zone.casefold()
    launch: TractorLaunch = {
        "cid": attempt.command.cid,
        "projects": attributes.listed(spec, "projects"),
        "spool_host": attributes.attribute(spec, "spoolhost"),
        "spool_address": attributes.attribute(spec, "spooladdr"),
        "spool_uuid": attributes.attribute(spec, "spooluuid"),
        "env_keys": [*attributes.listed(spec, "envkey"), *options.attributes.get("envkey", ())],
        "env_key_rules": [(rule.keys, rule.env) for rule in pool.env_keys],
        "dirmaps": [(old, new) for old, new, where in attributes.dirmaps(spec) if where.casefold() == zone],
        "exit_status_terminates": farm.settings.tractor.exit_status_terminates,
        "resumes": history.resumes if history else 0,
        # Attempts are numbered across a task's commands.
        "retried": attempt.number > 1 + (history.command if history else 0),
    }
    if message := options.attributes.get("msg"):
        launch["stdin"] = message
    if expand := options.attributes.get("expand"):
        launch["expand"] = expand
    return launch


def _pool_of(farm: Farm, attempt: Attempt) -> PoolSpec:
    """Paths and software are those of the blade's image. A blade that was started by hand goes by the job's pool."""
    pools = farm.policy.pools
    return pools.get(attempt.blade.facts.pool) or pools.get(attempt.job.spec.pool) or pools["default"]


async def expand(engine: Engine, attempt: Attempt, part: int, siblings: bool, content: bytes) -> None:
    """A script that is refused adds nothing, and fails the attempt when it ends."""
    farm, job = engine.farm, attempt.job

    def wanted() -> bool:
        return attempt.ended is None and attempt.stopping is None and not attempts.has_added(attempt, part)

    async with _numbering.setdefault(job, asyncio.Lock()):
        try:
            while job.spec.spooled and wanted():
                await engine.until(job, lambda: not job.fault, RELOAD_PATIENCE_SECONDS)
                if job.fault:
                    raise Invalid(f"the job is set aside: {job.fault}")
                if not attempt.tid:
                    raise Invalid("a job's postscripts and clean-up cannot add tasks")
                tasks = job.tasks
                parent = tasks.node(attempt.tid)[PARENT] if siblings else attempt.tid
                numbers = parent, tasks.tids.stop, tasks.last_cid + 1
                quoting = farm.settings.tractor.quoting_mode
                script = await compiled(compile_expansion, content, quoting, job.spec.spooled.attributes, *numbers)
                if not job.fault and job.tasks is tasks and wanted():
                    with faults.boundary(farm, job, may_refuse=True):
                        attempts.expand(farm, attempt, part, parent, script.fragment)
                    for note in script.notes if part == 0 else ():
                        farm.record(job, HARROW, "note", f"task {attempt.tid}: {note}")
                    return
        except HarrowError as error:
            attempt.fault = EXPANSION_FAILED, f"the tasks that it printed were refused: {error}"
