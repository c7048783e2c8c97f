"""Keeps background loops going. An error in one is a fault like any other, and never ends the server."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from harrow_engine.farm import faults
from harrow_engine.farm.farm import Farm

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30

Loop = Callable[[], Awaitable[None]]


async def supervised(farm: Farm, loop: Loop) -> None:
    """Run a loop until it returns. An error starts it again, after a pause that doubles while it keeps failing."""
    pause = FIRST_PAUSE_SECONDS
    while True:
        began = time.monotonic()
        try:
            return await loop()
        except Exception as error:
            contain_anything(farm, error)
        pause = FIRST_PAUSE_SECONDS if time.monotonic() - began > LONGEST_PAUSE_SECONDS else pause
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def contain_anything(farm: Farm, error: Exception) -> None:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    try:
        faults.contain(farm, error)
    except Exception:
        log.exception("a fault could not be contained")
