"""Compiles off the event loop. A large script gets a process of its own, so that dispatch keeps the interpreter."""

import asyncio
import gc
import os
import pickle
import sys
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from harrow.errors import HarrowError, Unavailable
from harrow_api.tractor.script.compiler import Script

SMALL_BYTES = 2**19  # about as long to compile as a process takes to start

P = ParamSpec("P")

_processes = asyncio.Semaphore(2)


async def compiled(
    compiler: Callable[Concatenate[bytes, P], Script], content: bytes, *arguments: P.args, **options: P.kwargs
) -> Script:
    if len(content) <= SMALL_BYTES and b"Iterate" not in content:
        return await asyncio.to_thread(compiler, content, *arguments, **options)
    async with _processes:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(sys.executable, "-Pm", __name__, stdin=pipe, stdout=pipe)
        try:
            answer, _ = await process.communicate(pickle.dumps((compiler, (content, *arguments), options)))
        finally:
            if process.returncode is None:
                process.kill()
    if process.returncode:
        raise Unavailable(f"the process that read the script ended with {process.returncode}; is memory short?")
    outcome: Script | HarrowError = pickle.loads(answer)
    if isinstance(outcome, HarrowError):
        raise outcome
    return outcome


def _answer() -> None:
    gc.disable()  # nothing here is cyclic, and walking millions of new tuples takes longer than making them
    compiler, arguments, options = pickle.load(sys.stdin.buffer)
    try:
        outcome = compiler(*arguments, **options)
    except HarrowError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # without freeing them one by one


if __name__ == "__main__":
    _answer()
