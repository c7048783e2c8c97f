"""The farm of `harrow run`: the real server on a thread of this process, with one blade, gone afterwards."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import combinations, islice
from typing import TypeVar

import uvloop

from harrow.client import Client
from harrow.errors import HarrowError
from harrow.service import parse_service
from harrow_api.tokens import new_secret
from harrow_cli.output import note
from harrow_cli.server.drivers import start_local_blades
from harrow_cli.server.run import Server, running
from harrow_cli.server.settings import SettingsSource
from harrow_cli.views import trouble
from harrow_engine import why
from harrow_engine.scheduler.rules import Obstacle
from harrow_engine.state.job import Job

T = TypeVar("T")

MAX_KEY_SETS = 10_000  # tried in search of one that satisfies a service expression
# Obstacles that time removes. With nothing running, nobody is there to remove any other.
_PASSING = {
    "BeingChanged",
    "BeingPrepared",
    "WaitingForBlade",
    "WaitingForTime",
    "NoLicence",
    "BranchRate",
    "BladesUnreachable",
    "BladesDraining",
}


class TemporaryFarm:
    def __init__(self, server: Server) -> None:
        secret = new_secret()
        server.services.tokens.add("run", "local", "admin", secret)
        self.client = Client(server.url, secret, patience=0)
        self._farm, self._loop, self._stop = server.services.farm, asyncio.get_running_loop(), asyncio.Event()
        # Each service expression, and how many attempts there had been when it was last provided.
        self._provided: dict[str, int] = {}

    def can_go_on(self) -> bool:
        """False once what is left can never start."""
        if not self._on_loop(lambda: bool(self._farm.blades)):
            if cause := trouble(self.client.get("pool", "default")):
                raise HarrowError(f"the blade cannot start: {cause}")
            return True
        if (obstacles := self._on_loop(self._lasting_obstacles)) is None:
            return True
        return any(self._provide(it.subject) for it in obstacles if it.reason == "NoProvider")

    def _lasting_obstacles(self) -> list[Obstacle] | None:
        lasting = [self._holding_up(job) for job in self._farm.unfinished]
        return [obstacle for each in lasting for obstacle in each] if lasting and all(lasting) else None

    def _holding_up(self, job: Job) -> list[Obstacle]:
        """Empty if any of its tasks runs, or will."""
        if job.attempts or job.delayed:
            return []
        by_lane: dict[object, list[Obstacle]] = {}
        for obstacle, lane in why.obstacles(self._farm, job):
            if obstacle.reason != "TaskFailed":
                lasting = by_lane.setdefault(lane, [])  # it stays empty for a lane that only has to wait
                if obstacle.reason not in _PASSING:
                    lasting.append(obstacle)
        if of_job := by_lane.pop(None, None):
            return of_job
        return [obstacle for each in by_lane.values() for obstacle in each] if all(by_lane.values()) else []

    def _provide(self, expression: str) -> bool:
        """A script's commands cannot be rewritten as a manifest's can, so the blade is given the keys they ask for."""
        service = parse_service(expression)
        atoms = sorted(service.atoms)
        sets = (keys for size in range(len(atoms) + 1) for keys in combinations(atoms, size))
        metrics, attempts = self._on_loop(self._metrics_and_attempts)
        keys = next((keys for keys in islice(sets, MAX_KEY_SETS) if service.test(keys, metrics)), None)
        if keys is None or self._provided.get(expression) == attempts:
            return False
        if expression not in self._provided:
            note(f"Note: this machine stands in for the service {expression}")
        self._provided[expression] = attempts
        self.client.edit("pool", "default", {"blades": {"provides": list(keys)}})
        return True

    def _metrics_and_attempts(self) -> tuple[dict[str, float], int]:
        metrics = {name: value for blade in self._farm.blades.values() for name, value in blade.metrics.items()}
        return metrics, sum(sum(job.tasks.attempts) for job in self._farm.unfinished)

    def _on_loop(self, read: Callable[[], T]) -> T:
        async def call() -> T:
            return read()

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(60)

    async def until_stopped(self) -> None:
        await self._stop.wait()

    def stop(self) -> None:
        self.client.close()
        with suppress(RuntimeError):  # the server has failed, and its loop is closed
            self._loop.call_soon_threadsafe(self._stop.set)


@contextmanager
def temporary_farm(slots: int) -> Iterator[TemporaryFarm]:
    """Leaving it, for whatever reason, stops every task."""
    started: Future[TemporaryFarm] = Future()

    async def serve(data: str) -> None:
        flags = {"storage": {"data": data}, "server": {"listen": "127.0.0.1:0", "logLevel": "error"}}
        try:
            async with running(SettingsSource(flags=flags), partial(start_local_blades, slots=slots)) as server:
                started.set_result(farm := TemporaryFarm(server))
                await farm.until_stopped()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    with tempfile.TemporaryDirectory(prefix="harrow-run-", ignore_cleanup_errors=True) as data:
        thread = threading.Thread(target=lambda: uvloop.run(serve(data)), daemon=True)
        thread.start()
        try:
            yield started.result()
        finally:
            if not started.exception():
                started.result().stop()
            thread.join()
