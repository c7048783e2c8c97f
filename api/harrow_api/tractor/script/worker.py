"""Compiles off the event loop. A script that may be large gets a process of its own."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from harrow_api.tractor.script.compiler import Script
from harrow_engine.own_process import in_own_process

SMALL_BYTES = 2**19  # about as long to compile as a process takes to start

P = ParamSpec("P")

_processes = asyncio.Semaphore(2)


async def compiled(
    compiler: Callable[Concatenate[bytes, P], Script], content: bytes, *arguments: P.args, **options: P.kwargs
) -> Script:
    if len(content) <= SMALL_BYTES and b"Iterate" not in content:
        return await asyncio.to_thread(compiler, content, *arguments, **options)
    async with _processes:
        return await in_own_process(compiler, content, *arguments, **options)
