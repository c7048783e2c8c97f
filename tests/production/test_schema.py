"""Requests that Schemathesis makes up from the API's own description. No real blade is there to run any of them."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support.processes import HARROW, job

# Most requests would otherwise name nothing that exists, and get no further than a 404.
CONFIG = """
[parameters]
"path.job" = "1"
"query.wait" = 0

[[operations]]
include-name = "DELETE /api/v1/jobs/{job}"
parameters = { "path.job" = "2" }

[[operations]]
include-path-regex = "^/api/v1/(blades|hosts)/"
parameters = { "path.name" = "node1" }

[[operations]]
include-path-regex = "^/api/v1/(pools|tiers)/"
include-method = "PATCH"
parameters = { "path.name" = "default" }
"""


@pytest.mark.timeout(600)
def test_no_generated_request_gets_a_server_error(farm, tmp_path):
    for _ in range(2):
        farm.submit(job("render", frames="1-9"))
    with ScriptedBlade(farm, "node1", slots=3) as blade:
        blade.say(output(key := blade.hear("run")["key"], b"oops"), result(key, 1, 4), result(blade.hear("run")["key"]))
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    token = farm.new_token("not-to-be-guessed-and-revoked", "admin")
    command = [Path(HARROW).with_name("schemathesis"), "run", f"{farm.url}/api/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error", "--max-redirects", "0"]
    command += ["--phases", "fuzzing", "--max-examples", "12", "--seed", "1", "--generation-database", "none"]
    command += ["--suppress-health-check", "all", "--warnings", "off", "--no-shrink", "--request-timeout", "120"]
    run = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) generated", run.stdout)[1]) > 400
    assert "Traceback" not in farm.output("server")
    assert farm.client(token).get("/whoami").is_success
