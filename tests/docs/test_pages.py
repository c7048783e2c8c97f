"""What the docs tell people to type works."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harrow.manifests import read_documents
from harrow.resources import KINDS, parse_resource
from tests.support.processes import HARROW

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
RENDERER = '#!/bin/sh\necho "frame $2" > "$4"\n'  # render --frame N --out FILE


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for block in found]


@pytest.mark.parametrize(
    ("name", "language", "interpreter", "results"),
    [
        ("artists.md", "sh", ["bash", "-eux"], ["f0010.exr", "shot010.tar"]),
        ("wranglers.md", "sh", ["bash", "-eux"], []),
        ("python.md", "python", [sys.executable], []),
    ],
    ids=["artists", "wranglers", "python"],
)
def test_a_pages_commands_run_in_order(name, language, interpreter, results, farm, tmp_path, monkeypatch):
    page = CHECKOUT / "docs" / name
    (tmp_path / "render").write_text(RENDERER)
    (tmp_path / "render").chmod(0o755)
    for manifest in blocks(page, "yaml"):
        (tmp_path / manifest.partition("\n")[0].removeprefix("# ")).write_text(manifest)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(HARROW).parent}", prepend=os.pathsep)
    monkeypatch.setenv("HARROW_URL", farm.url)
    monkeypatch.setenv("HARROW_TOKEN", farm.token)
    farm.blade(name="node12")
    script = "".join(blocks(page, language))
    assert script
    subprocess.run([*interpreter, "-c", script], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    assert [result for result in results if not (tmp_path / result).exists()] == []


@pytest.mark.parametrize(("page", "said"), [("README.md", "10 tasks done"), ("docs/tractor.md", "-chaser")])
def test_a_newcomers_first_command_needs_no_farm(page, said, tmp_path, monkeypatch):
    monkeypatch.delenv("HARROW_URL", raising=False)
    (tmp_path / "shot.alf").write_text("Job -subtasks {Task one -chaser view -cmds {RemoteCmd true}}")
    arguments = re.findall(r"^ *harrow (run .*?)(?:  |$)", (CHECKOUT / page).read_text(), re.MULTILINE)[0].split()
    assert said in subprocess.check_output([HARROW, *arguments], cwd=tmp_path, stderr=subprocess.STDOUT, text=True)


def test_every_manifest_in_the_docs_and_examples_is_valid():
    texts = [(page, block) for page in PAGES for block in blocks(page, "yaml")]
    texts += [(file, file.read_text()) for file in CHECKOUT.glob("examples/**/*.yaml")]
    checked = 0
    for place, text in texts:
        for document in read_documents(text.encode(), str(place)):
            if isinstance(document, dict) and (
                document.get("kind") in KINDS or "harrow" in document.get("apiVersion", "")
            ):
                try:
                    parse_resource(document)
                except ValueError as error:
                    pytest.fail(f"{place}: {error}")
                checked += 1
    assert checked >= 4


def test_the_reference_is_what_the_models_give():
    generated = subprocess.check_output([sys.executable, CHECKOUT / "hack/reference"], text=True)
    assert (CHECKOUT / "docs/reference.md").read_text() == generated, "run: hack/reference > docs/reference.md"
