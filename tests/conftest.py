import logging
import os

import pytest
from hypothesis import settings

from tests.support import FAULT, check_no_faults
from tests.support.postgres import Postgres
from tests.support.processes import Farm
from tests.support.tls import self_signed

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for variable in (
    "HARROW_URL",
    "HARROW_TOKEN",
    "HARROW_DATABASE",
    "HARROW_ADMIN_TOKEN",
):  # no test may reach a developer's own farm
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def no_hidden_faults(request, caplog):
    """The farm contains its own errors, so only its log shows them. A test that causes one is marked `faulty`."""
    yield
    faults = [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR and FAULT in it.getMessage()]
    assert not faults or request.node.get_closest_marker("faulty"), "\n".join(map(caplog.handler.format, faults))


@pytest.fixture
def start_farm(tmp_path_factory, request):
    """Call it with arguments for `harrow serve`, `settings=` and `prelude=`."""
    farms = []

    def start(*arguments, settings=None, prelude=""):
        farms.append(Farm(tmp_path_factory.mktemp("farm"), *arguments, settings=settings))
        return farms[-1].start(prelude)

    yield start
    for farm in farms:
        farm.close()
    check_no_faults(request, farms)


@pytest.fixture
def farm(start_farm):
    return start_farm()


@pytest.fixture
def tls_farm(start_farm, tmp_path):
    certificate, key = self_signed(tmp_path)
    return start_farm(settings={"server": {"tlsCertificate": certificate, "tlsKey": key}})


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Runs a test on both databases. Empty means SQLite, in the data folder."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
