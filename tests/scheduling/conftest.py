import pytest

from tests.support.virtual import VirtualFarm


@pytest.fixture
def farm():
    return VirtualFarm()
