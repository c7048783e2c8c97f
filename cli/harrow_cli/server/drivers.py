"""How a server outside Kubernetes gets its blades. Each of the two is a part for `running`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from harrow.resources.common import merge_patch
from harrow_cli.server.run import Server
from harrow_engine.elastic.drivers.base_queue import BaseQueue
from harrow_engine.elastic.drivers.fleet import Fleet
from harrow_engine.elastic.drivers.local import LocalProcesses
from harrow_engine.farm import resources
from harrow_engine.settings import Settings


@asynccontextmanager
async def start_driver(server: Server, local: bool) -> AsyncIterator[None]:
    """For `harrow serve`. Blades outlive the server, and the next one adopts them."""
    _start_fleet(server, LocalProcesses(_folder(server), outlive_server=True), local)
    yield


@asynccontextmanager
async def start_local_blades(server: Server, slots: int) -> AsyncIterator[None]:
    """For `harrow run`: one blade, which serves every pool and ends with the server."""
    farm = server.services.farm
    blades = {"min": 1, "max": 1, "slots": slots, "borrow": "any", "maxLifeSeconds": 0}
    only_one = {"pools": {"default": {"blades": blades}}, "elastic": {"maxBlades": 1}}
    resources.configure(farm, Settings.parse(merge_patch(farm.settings.as_written(), only_one)))
    processes = LocalProcesses(_folder(server), outlive_server=False)
    _start_fleet(server, processes, local=True)
    try:
        yield
    finally:
        processes.stop_all()


def _folder(server: Server) -> Path:
    (folder := server.data / "launchers").mkdir(exist_ok=True)
    return folder


def _start_fleet(server: Server, processes: LocalProcesses, local: bool) -> None:
    farm, scaler, folder = server.services.farm, server.scaler, processes.folder

    def chosen() -> str | None:
        return "local" if local else "queue" if farm.settings.elastic.base_queue else None

    queue = BaseQueue(farm, scaler.hooks, folder)
    fleet = Fleet(scaler, server.tasks, server.url, folder, {"local": processes, "queue": queue}, chosen)
    server.services.authenticators.append(fleet.roster.authenticate)
    server.keep_running(partial(scaler.run, fleet))
    server.keep_running(fleet.clean)
