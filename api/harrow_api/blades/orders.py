"""From the engine's orders to the blade's messages."""

from harrow.resources.job import Step
from harrow_api.tractor.launching import launch_for
from harrow_blade import messages
from harrow_engine.farm.changes import Order
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.nodes import NodeOptions
from harrow_engine.state.blade import Blade
from harrow_engine.state.job import Attempt


def message_for(farm: Farm, blade: Blade, order: Order) -> messages.ToBlade | None:
    match order.verb:
        case "run":
            attempt = blade.attempts.get(order.key)  # it may have been settled while the order was being committed
            return _run(farm, attempt) if attempt else None
        case "acknowledge":
            return {"type": "acknowledge", "key": order.key}
        case "stop":
            return {"type": "stop", "key": order.key}
        case "logged":
            return {"type": "logged", "key": order.key, "size": order.size}
        case "dismiss":
            return {"type": "dismiss"}
        case "hang up":
            return None


def _run(farm: Farm, attempt: Attempt) -> messages.Run:
    job, options = attempt.job, attempt.command.options
    argv, env = job.launch(attempt.tid, attempt.command)
    run: messages.Run = {
        "type": "run",
        "key": attempt.key,
        "jid": job.jid,
        "owner": job.owner,
        "argv": argv,
        "env": env,
        "slots": attempt.taken.slots,
        "max_output": farm.settings.storage.max_log_bytes,
    }
    if job.spec.working_dir:
        run["cwd"] = job.spec.working_dir
    if attempt.taken.gpus:
        run["gpus"] = attempt.taken.gpus
    if options.max_run_seconds:
        run["max_seconds"] = options.max_run_seconds
    if options.max_silence_seconds:
        run["max_silence_seconds"] = options.max_silence_seconds
    if outputs := job.outputs(attempt.tid, attempt.command):
        run["outputs"] = outputs
    if isinstance(options, Step) and options.fail_on:
        run["fail_on"] = options.fail_on
    if isinstance(options, NodeOptions):
        run["tractor"] = launch_for(farm, attempt, options)
    return run
