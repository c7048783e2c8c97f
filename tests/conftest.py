import os

import pytest
from hypothesis import settings

from tests.support.processes import Farm

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for variable in "HARROW_URL", "HARROW_TOKEN":  # no test may reach a developer's own farm
    os.environ.pop(variable, None)


@pytest.fixture
def start_farm(tmp_path_factory):
    """Call it with arguments for `harrow serve`, and `settings=`."""
    farms = []

    def start(*arguments, settings=None):
        farms.append(Farm(tmp_path_factory.mktemp("farm"), *arguments, settings=settings))
        return farms[-1].start()

    yield start
    for farm in farms:
        farm.close()


@pytest.fixture
def farm(start_farm):
    return start_farm()
