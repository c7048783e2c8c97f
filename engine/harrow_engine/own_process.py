"""Long computations get a process of their own, so that dispatch keeps the interpreter."""

import asyncio
import gc
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from harrow.errors import HarrowError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")


async def in_own_process(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """The function, its arguments and its result are pickled. A HarrowError that it raises is raised here."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(sys.executable, "-Pm", __name__, stdin=pipe, stdout=pipe)
    except OSError as error:
        raise Unavailable(f"no process can be started for this work: {error.strerror}") from None
    try:
        answer, _ = await process.communicate(pickle.dumps((function, arguments, options)))
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        hint = "is memory short?" if process.returncode < 0 else "see the server's log"
        raise Unavailable(f"the process that did this work ended with {process.returncode}; {hint}")
    outcome: T | HarrowError = pickle.loads(answer)
    if isinstance(outcome, HarrowError):
        raise outcome
    return outcome


def _answer() -> None:
    gc.disable()  # the process is short-lived, and walking millions of new tuples takes longer than making them
    function, arguments, options = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments, **options)
    except HarrowError as error:
        outcome = error
    with suppress(BrokenPipeError):  # the server has died meanwhile
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.flush()
    os._exit(0)  # without freeing them one by one


if __name__ == "__main__":
    _answer()
