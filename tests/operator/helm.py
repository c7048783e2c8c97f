"""Rendering the chart with the real Helm."""

import os
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.support import unavailable

CHART = Path(__file__).parents[2] / "charts/harrow"
TOOLS = "/var/tmp/harrow-cluster/cache/tools"  # where hack/cluster installs it


def template(*arguments):
    helm = shutil.which("helm", path=f"{TOOLS}/bin:{os.environ['PATH']}") or unavailable(
        "Helm is not installed; `hack/cluster install` gets it"
    )
    command = [helm, "template", "harrow", CHART, "--namespace", "farm", "--kube-version", "1.34.0", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"KUBECONFIG": os.devnull})


def render(*arguments):
    result = template(*arguments)
    assert result.returncode == 0, result.stderr
    return [document for document in yaml.load_all(result.stdout, yaml.CSafeLoader) if document]
