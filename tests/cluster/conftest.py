"""`hack/cluster test` runs these. Most of their time is spent waiting for pods, so they run several at once."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.cluster import Cluster

AT_ONCE = 4
OUTCOME = pytest.StashKey()


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: it disturbs the whole farm, so it runs by itself, after the others")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(400))
    items.sort(key=lambda item: bool(item.get_closest_marker("alone")))


@pytest.fixture(scope="session")
def cluster(request):
    if "HARROW_TEST_CLUSTER" not in os.environ:
        pytest.skip("run these with hack/cluster test")
    cluster = Cluster()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for item in request.session.items:
            if "cluster" in item.fixturenames and not item.get_closest_marker("alone"):
                item.stash[OUTCOME] = threads.submit(item.obj, cluster)
        yield cluster
        threads.shutdown(cancel_futures=True)


def pytest_pyfunc_call(pyfuncitem):
    if OUTCOME not in pyfuncitem.stash:
        return None
    pyfuncitem.stash[OUTCOME].result()
    return True
