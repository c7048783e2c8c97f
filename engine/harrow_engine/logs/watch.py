"""Watching the volume of the logs, to warn the farm before anything is lost and to take up held logs afterwards."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future

from harrow_engine.engine import Engine
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.logs.backlog import NO_ANSWER, PATIENCE_SECONDS
from harrow_engine.logs.condition import Condition, Level, assess
from harrow_engine.logs.volume import Room, Volume

log = logging.getLogger(__name__)

_WARNED = "warning", "logs"  # the stored document with the worst level since all was last well


async def watch_logs(engine: Engine) -> None:
    logs, farm = engine.logs, engine.farm
    async for room in _measurements(logs.volume):
        logs.condition = assess(room, logs.refusal, was_warned=_worst(farm) > Level.FINE)
        _announce(farm, logs.condition)
        if not room.error and room.left > 0:
            logs.retry()
        logs.sum_up_losses()
        engine.record_lost_output()
        if farm.changes or logs.pending:
            engine.wake()


async def _measurements(volume: Volume) -> AsyncIterator[Room]:
    """One a second. Each has a thread that nothing waits for at exit, since a mount can hang."""

    def measure(into: Future[Room]) -> None:
        if into.set_running_or_notify_cancel():
            into.set_result(volume.measure())

    while True:
        measured: Future[Room] = Future()
        threading.Thread(target=measure, args=[measured], name="log volume", daemon=True).start()
        answer, seconds = asyncio.wrap_future(measured), 0
        while not (await asyncio.wait([answer], timeout=1))[0]:
            if (seconds := seconds + 1) >= PATIENCE_SECONDS:
                yield Room(error=NO_ANSWER)
        yield answer.result()
        await asyncio.sleep(1)


def _worst(farm: Farm) -> Level:
    return Level(farm.documents[_WARNED[0]].get(_WARNED[1], Level.FINE))


def _announce(farm: Farm, condition: Condition) -> None:
    """Only each turn for the worse and the end, so that a volume that hovers at a mark makes no more events."""
    if condition.level > _worst(farm):
        log.warning("%s", condition.trouble)
        farm.record(None, HARROW, "warn", condition.trouble)
        farm.remember(*_WARNED, int(condition.level))
    elif _worst(farm) and not condition.level:
        log.info("logs are stored in full again")
        farm.record(None, HARROW, "recover", "the volume of the logs has room, and logs are stored in full")
        farm.remember(*_WARNED, None)
