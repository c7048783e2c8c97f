"""Each forecast holds a copy of the farm, so only one runs at a time."""

import psutil

from tests.support import wait_until
from tests.support.processes import job


def test_a_background_forecast_gives_way_to_one_that_is_asked_for(start_farm):
    farm = start_farm(settings={"scheduling": {"forecastSeconds": 0.1}})
    farm.submit(job("true", paused=True))
    server = psutil.Process(farm.server.pid)

    def forecaster():
        return next((child for child in server.children() if "harrow_engine.own_process" in child.cmdline()), None)

    background = wait_until(forecaster, "a forecast in the background")
    background.suspend()  # as if the farm were large
    assert farm.api.get("/forecast").is_success
    wait_until(lambda: not background.is_running(), "the one in the background to be ended")
