"""The platform teams' pages work, as far as they need no cluster."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import yaml

from harrow_engine.settings import Settings
from tests.docs.test_pages import CHECKOUT, blocks
from tests.operator import helm
from tests.support.processes import HARROW, Farm, job

KUBERNETES, OPERATIONS = CHECKOUT / "docs/kubernetes.md", CHECKOUT / "docs/operations.md"


def test_the_commands_of_operations_serve_a_farm_give_tokens_and_restore_a_backup(tmp_path, monkeypatch):
    farm = Farm(tmp_path)
    places = {
        "/srv/harrow": farm.data,
        "/etc/harrow.yaml": farm.settings_file,
        "/backups": tmp_path,
        "0.0.0.0:8080": f"127.0.0.1:{farm.port}",
        "http://127.0.0.1:8080": farm.url,
    }
    text = re.sub("|".join(map(re.escape, places)), lambda found: str(places[found[0]]), OPERATIONS.read_text())
    serve, *rest = re.findall(r"^    ((?:harrow|export) .*)$", text, re.MULTILINE)
    assert shlex.split(serve)[:2] == ["harrow", "serve"]
    farm.arguments = shlex.split(serve)[2:]
    monkeypatch.setenv("PATH", str(Path(HARROW).parent), prepend=os.pathsep)
    try:
        farm.start().submit(job("true"))
        subprocess.run(["bash", "-euxc", "\n".join(rest)], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
        names = [token["name"] for token in farm.api.get("/tokens").json()["items"]]
    finally:
        farm.close()
    assert "node12" in names and "alice" not in names
    assert (tmp_path / "data-new/harrow.db").exists()


def test_the_settings_in_operations_are_valid():
    found = blocks(OPERATIONS, "yaml")
    assert found and all(Settings.parse(yaml.safe_load(block)) != Settings.parse({}) for block in found)


def test_the_chart_installs_as_the_page_says_with_what_its_commands_name():
    commands = "".join(blocks(KUBERNETES, "sh"))
    release, chart, *flags = shlex.split(re.findall(r"^helm install (.*)$", commands, re.MULTILINE)[0])
    assert (release, CHECKOUT / chart) == ("harrow", helm.CHART)
    made = {(it["kind"].lower(), it["metadata"]["name"]) for it in helm.render(*flags)}
    named = set(re.findall(r"\b(service|deployment|clusterrole)[/=]([\w-]+)", commands))
    assert named and named <= made


def test_each_value_that_the_page_names_is_one_of_the_charts():
    text, values = KUBERNETES.read_text(), yaml.safe_load((helm.CHART / "values.yaml").read_text())
    table = text.partition("\n## Values\n")[2].partition("\n## ")[0]
    first_column = " ".join(re.findall(r"^\|([^|]*)\|", table, re.MULTILINE))
    paths = re.findall(r"`([\w.]+)", first_column) + re.findall(r"--set '?([\w.]+)=", text)

    def is_known(path):
        value = values
        for name in path.split("."):
            if name not in value:
                return False
            value = value[name]
        return True

    assert paths and [path for path in paths if not is_known(path)] == []
