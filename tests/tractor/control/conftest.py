import pytest

from harrow_api.tractor.admission.passwords import set_password
from tests.support.processes import Farm


def _served(folder, settings):
    farm = Farm(folder, settings=settings)
    try:
        yield farm.start()
    finally:
        farm.close()


@pytest.fixture(scope="session")
def open_farm(tmp_path_factory):
    """It trusts 127.0.0.1, has no passwords, and has one blade. Tests share it, each with jobs of its own."""
    settings = {
        "tractor": {
            "trustedNetworks": ["127.0.0.1/32"],
            "allowedHosts": ["Farm.Studio.example"],
            "crews": {"Wranglers": ["leads"], "leads": ["wendy"], "BannedLogins": ["mallory"]},
        },
        "access": {"origins": ["http://tools.example", "*"]},
        "limits": {"povray": {"max": 20, "maxPerOwner": 5}},
        "branches": {"/train": {"priority": 99}},
    }
    for farm in _served(tmp_path_factory.mktemp("open"), settings):
        farm.blade(slots=4)
        yield farm


@pytest.fixture(scope="session")
def guarded_farm(tmp_path_factory):
    """It has passwords, and trusts 127.0.0.1 but not 127.0.0.2."""
    folder = tmp_path_factory.mktemp("guarded")
    for user in "alice", "wendy", "ada":
        set_password(folder / "passwords", user, f"{user}'s secret")
    tractor = {
        "trustedNetworks": ["127.0.0.1/32"],
        "passwordFile": str(folder / "passwords"),
        "crews": {"Wranglers": ["wendy"], "Administrators": ["ada"]},
        "maxListReplyCount": 2,
    }
    yield from _served(folder, {"tractor": tractor})
