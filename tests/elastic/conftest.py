import os
import signal
from contextlib import suppress

import pytest

from tests.elastic.shell_queue import Queue
from tests.elastic.watching import blade_processes


@pytest.fixture
def start_farm(start_farm):
    """Launched blades outlive their server, so they are ended here."""
    farms = []

    def start(*arguments, **options):
        farms.append(start_farm(*arguments, **options))
        return farms[-1]

    yield start
    for farm in farms:
        farm.kill_server()
        for process in blade_processes(farm.data):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGQUIT)


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path)


@pytest.fixture
def start(start_farm, queue):
    """Starts a farm on the shell queue. Call it with elastic settings."""
    sizes = [{"name": size, "resources": {"cpu": "1500m", "memory": size.upper() + "i"}} for size in ("1g", "2g")]
    return lambda **elastic: start_farm(
        settings={
            "elastic": {"baseQueue": queue.settings, "backoffSeconds": 0.1} | elastic,
            "pools": {"default": {"blades": {"maxIdleSeconds": 0, "sizes": sizes}}},
        }
    )
