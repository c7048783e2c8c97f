"""Here `farm` and `start_farm` give a server in Kubernetes, each in a namespace of its own."""

import pytest

from tests.operator.control_plane import ControlPlane
from tests.operator.rig import OperatedFarm
from tests.support import check_no_faults


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane.start()


@pytest.fixture
def start_farm(control_plane, tmp_path_factory, request):
    """Call it with arguments for `harrow serve`, `settings=` to merge into the chart's, and `prelude=`."""
    farms = []

    def start(*arguments, settings=None, prelude=""):
        farms.append(OperatedFarm(tmp_path_factory.mktemp("farm"), control_plane, *arguments, settings=settings))
        return farms[-1].start(prelude)

    yield start
    for farm in farms:
        farm.close()
        print(farm.output("server"))  # shown if the test has failed
    check_no_faults(request, farms)


@pytest.fixture
def kube(farm):
    return farm.kube
