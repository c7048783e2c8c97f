"""Harrow as its users get it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.timeout(600)  # a new machine has to download the dependencies
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_harrow_runs_a_job(source, tmp_path):
    def call(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        call(UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, CHECKOUT)
        (requirement,) = tmp_path.glob("*.whl")
    call(UV, "venv", "--quiet", "--python", sys.executable, "env")
    call(UV, "pip", "install", "--quiet", "--python", "env", requirement)
    call(tmp_path / "env/bin/harrow", "run", "--frames", "1-2", "--", "touch", "f{frame}")
    assert sorted(path.name for path in tmp_path.glob("f?")) == ["f1", "f2"]
