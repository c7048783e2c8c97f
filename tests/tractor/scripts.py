"""Shorthand for looking at what a script compiles to."""

import pytest

from harrow.errors import HarrowError
from harrow_api.tractor.script.compiler import compile_job


def compiled(text, quoting="tractor"):
    return compile_job(text if isinstance(text, bytes) else text.encode(), quoting, {}, {})


def job(subtasks="Task a", options="", quoting="tractor"):
    return compiled(f"Job {options} -subtasks {{\n{subtasks}\n}}", quoting)


def command(text, job_options="", task_options="", quoting="tractor"):
    """The argv and the options of a script's only command."""
    fragment = job(f"Task a {task_options} -cmds {{\n{text}\n}}", job_options, quoting).fragment
    ((_, argv, index),) = fragment.nodes[0][3]
    return list(argv), fragment.options[index]


def parts(script):
    """Its nodes, the options that their commands index, and its closing commands."""
    return list(script.fragment.nodes), list(script.fragment.options), script.fragment.closing


def titles(script):
    return [node[0] for node in script.fragment.nodes]


def needs(script):
    """By title, for the tasks that wait for any."""
    names = ["", *titles(script)]
    return {node[0]: sorted(names[tid] for tid in node[2]) for node in script.fragment.nodes if node[2]}


def refusal(text, quoting="tractor"):
    with pytest.raises(HarrowError) as caught:
        compiled(text, quoting)
    return str(caught.value)
