import shlex

import pytest
from click.testing import CliRunner

from harrow_cli.group import harrow as group
from tests.support import wait_until
from tests.support.processes import Farm


@pytest.fixture(scope="package")
def shared_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm")).start()
    farm.blade(slots=4)
    yield farm
    farm.close()


@pytest.fixture
def farm(shared_farm, monkeypatch, tmp_path):
    """One for all these tests, emptied of jobs after each."""
    monkeypatch.setenv("HARROW_URL", shared_farm.url)
    monkeypatch.setenv("HARROW_TOKEN", shared_farm.token)
    monkeypatch.chdir(tmp_path)
    yield shared_farm
    for job in shared_farm.api.get("/jobs").json()["items"]:
        shared_farm.api.delete(f"/jobs/{job['status']['jid']}")
    wait_until(lambda: not shared_farm.api.get("/blades/blade1").json()["tasks"], "their tasks to stop")


@pytest.fixture
def harrow(farm):
    """Runs a command line in this process, which saves starting Python, and checks its exit code."""

    def run(line, code=0, **options):
        result = CliRunner().invoke(group, shlex.split(line), catch_exceptions=False, color=True, **options)
        assert result.exit_code == code, result.output
        return result

    return run
