"""What an attempt's end means for its task: success, another try, or an error."""

import signal
from typing import NamedTuple

from harrow.quantities import describe_memory
from harrow_engine.elastic.sizes import memory_for_retry
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.nodes import NodeOptions
from harrow_engine.state.job import Attempt

TOO_QUICK = 10110  # Tractor's code for it
_DELIBERATE = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGKILL)
_SIGNAL_NAMES = {-number: number.name for number in signal.Signals}


class Result(NamedTuple):
    """How an attempt ended."""

    code: int | None  # None when the blade is gone
    cause: str = ""  # one of the blade's causes, or "lost" or "evicted"
    message: str = ""
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    output_size: int | None = None


class Verdict(NamedTuple):
    outcome: str  # for the attempt: succeeded, failed, lost, stopped or deferred
    reason: str
    again: bool = False


def checked(attempt: Attempt, result: Result) -> Result:
    """Turn a success that is none into a failure."""
    if result.code or result.cause:
        return result
    least = attempt.command.options.min_run_seconds
    if attempt.fault:
        return result._replace(code=attempt.fault[0], message=attempt.fault[1])
    if result.seconds is not None and result.seconds < least:
        return result._replace(code=TOO_QUICK, message=f"it ended sooner than minRunSeconds, {least:g}")
    return result


def describe(result: Result) -> str:
    if result.message:
        return result.message
    if result.cause == "memory":
        return "killed for using too much memory"
    if result.code in _SIGNAL_NAMES:
        return f"killed by {_SIGNAL_NAMES[result.code]}"
    return f"exit code {result.code}"


def judge(farm: Farm, attempt: Attempt, result: Result) -> Verdict:
    """Also notes in the task's history what the next attempt must know."""
    options, reason = attempt.command.options, describe(result)
    if result.code == 0 and not result.cause:
        return Verdict("succeeded", reason)
    settings, history = farm.settings.failures, attempt.job.history(attempt.tid)
    if result.cause in ("evicted", "stopped"):
        return Verdict("lost", reason, again=True)
    if result.cause == "lost":
        history.losses += 1
        if history.losses < settings.max_blade_losses:
            return Verdict("lost", reason, again=True)
        return Verdict("lost", f"{reason}; {history.losses} blades have now been lost under this task")
    if result.cause == "memory" and (memory := memory_for_retry(farm.policy, attempt)):
        history.memory = memory
        return Verdict("failed", f"{reason}; it runs again with {describe_memory(memory)}", again=True)
    if isinstance(options, NodeOptions) and result.code in options.resume_codes:
        history.resumes += 1
        history.blade = attempt.blade.name if options.resume_on_same_blade else ""
        return Verdict("deferred", f"{reason} asks to be resumed", again=True)
    if result.code in options.no_licence_codes:
        history.not_before = farm.steady() + settings.no_licence_delay_seconds
        return Verdict("deferred", f"{reason} means that no licence was free", again=True)
    attempt.blade.host.failed_at = farm.steady()
    if attempt.blade.host.name not in history.failed_hosts:
        history.failed_hosts.append(attempt.blade.host.name)
    if history.retries >= (allowed := _retries_allowed(farm, attempt, result)):
        return Verdict("failed", reason)
    history.retries += 1
    return Verdict("failed", f"{reason}; retry {history.retries} of {allowed} follows", again=True)


def _retries_allowed(farm: Farm, attempt: Attempt, result: Result) -> int:
    options, settings = attempt.command.options, farm.settings.failures
    if result.code in options.fatal_codes:
        return 0
    if result.code in options.retry_codes:
        return settings.retry_code_retries if options.retry_code_retries is None else options.retry_code_retries
    if result.code in settings.fatal_codes or (result.code in _DELIBERATE and not result.cause):
        return 0
    return settings.retries if options.retries is None else options.retries
