"""Long computations get a process of their own, so that dispatch keeps the interpreter."""

import asyncio
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from harrow.errors import HarrowError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")


async def in_own_process(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """The function, its arguments and its result are pickled. A HarrowError that it raises is raised here."""
    try:
        process = subprocess.Popen([sys.executable, "-Pm", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except OSError as error:
        raise Unavailable(f"no process can be started for this work: {error.strerror}") from None
    thread = ThreadPoolExecutor(1)  # its own, since it may wait for minutes
    try:
        asked = thread.submit(_ask, process, (function, arguments, options))
        outcome: T | HarrowError = await asyncio.shield(asyncio.wrap_future(asked))
    finally:
        process.kill()
        thread.shutdown(wait=False)
    if isinstance(outcome, HarrowError):
        raise outcome
    return outcome


def _ask(process: "subprocess.Popen[bytes]", question: object) -> Any:
    """Pickle straight to and from the pipes, so that large bytes pass without a copy and without the interpreter."""
    assert process.stdin and process.stdout
    outcome: Any = Unavailable("the process that did this work gave no answer")
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError), process:  # its exit code says why
        pickle.dump(question, process.stdin)
        process.stdin.close()
        outcome = pickle.load(process.stdout)
    if code := process.wait():
        hint = "is memory short?" if code < 0 else "see the server's log"
        return Unavailable(f"the process that did this work ended with {code}; {hint}")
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
