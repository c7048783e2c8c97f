import json
import os
import tempfile
from pathlib import Path

import pytest

from harrow_blade.owners import read_owners
from tests.support import unavailable

ALICE = {"uid": 1234, "gid": 100, "groups": [200], "umask": "002", "home": "/home/alice"}


@pytest.fixture
def switching(engine):
    if os.geteuid() != 0:
        unavailable("switching user takes root")
    (engine.folder / "owners.json").write_text(json.dumps({"alice": ALICE}))
    engine.start_blade("--owners", "owners.json")
    return engine


def test_commands_run_as_the_jobs_owner_and_unknown_owners_not_at_all(switching):
    log = switching.run("id -u; id -G; umask; echo $HOME $USER $LOGNAME", cwd="/")["log"]
    assert log == "1234\n100 200\n0002\n/home/alice alice alice\n"
    refused = switching.run(["true"], owner="root")
    assert refused["cause"] == "launch"
    assert "'root' is not in its owners file" in refused["log"]


def test_folders_and_expansion_files_are_reached_with_the_owners_rights(switching):
    with tempfile.TemporaryDirectory() as private:
        script = Path(private, "more.alf")
        script.write_text("Task a")
        assert "Cannot enter" in switching.run(["true"], cwd=private)["log"]
        assert switching.run(["true"], tractor={"expand": str(script)})["code"] == 20003
        assert script.exists()
        os.chown(private, 1234, 100)
        assert switching.run(["true"], tractor={"expand": str(script)})["code"] == 0
        assert not script.exists()
    assert [each["script"] for each in switching.seen("expansion")] == [b"Task a"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"uid": 0}, "never run as root"),
        ({"groups": [0]}, "never run as root"),
        ({"uid": -1}, "never run as root"),
        ({"umask": 22}, "octal text"),
        ({"shell": "sh"}, "unknown field 'shell'"),
    ],
)
def test_a_bad_owners_file_names_the_owner_and_the_cause(tmp_path, change, complaint):
    (tmp_path / "owners.json").write_text(json.dumps({"alice": ALICE | change}), "utf-8-sig")
    with pytest.raises(ValueError, match=f"alice.*{complaint}"):
        read_owners(tmp_path / "owners.json")
