import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from tests.elastic.watching import is_gone
from tests.support import wait_until
from tests.support.processes import HARROW, job


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))


def run(*arguments, code=0):
    result = subprocess.run([HARROW, "run", *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode == code and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def test_jobs_run_here_whatever_they_ask_of_a_farm():
    big = {"name": "big", "command": ["touch", "big"], "slots": 999, "resources": {"gpus": 2}, "limits": ["nuke"]}
    scouted = {"name": "s", "frames": "1-4", "scouts": "untilApproved", "command": ["touch", "f$(FRAME)"]}
    manifest = job(steps=[big, scouted], pool="maya", poolExclusive=True, tier="night", service="gpu", afterJobs=["x"])
    Path("job.yaml").write_text(yaml.safe_dump(manifest))
    Path("job.alf").write_text(
        """Job -title t -tier odd -service {PixarRender} -subtasks {
            Task a -cmds {RemoteCmd {touch a} -service {Linux && !gpu} -tags {prman}}
            Task b -cmds {RemoteCmd {touch b} -service {gpu}}}"""
    )
    said = run("job.yaml", "job.alf")
    assert {path.name for path in Path().iterdir()} >= {"big", "f1", "f2", "f3", "f4", "a", "b"}
    for passed_over in "pool maya", "tier night", "service gpu", "limit nuke", "size of step big", "PixarRender":
        assert passed_over in said
    assert not list(Path("tmp").iterdir())


def test_the_logs_of_failed_tasks_are_printed_and_kept():
    said = run("--frames", "1-3", "--", "sh", "-c", "echo output of $FRAME; test {frame} != 2", code=1)
    assert "output of 2\n" in said and "output of 1\n" not in said
    (kept,) = Path(re.search("are in (.*)", said)[1]).iterdir()
    assert "output of 2\n" in kept.read_text()


def test_jobs_that_can_never_run_say_why_and_end_the_command():
    documents = [
        {"kind": "Limit", "metadata": {"name": "nuke"}, "spec": {"max": 0}},
        job("true", name="held", paused=True),
        job("true", name="limited", limits=["nuke"]),
        job("no-such-renderer", name="broken"),
        job("true", name="after", afterJobs=["broken"]),
    ]
    Path("jobs.yaml").write_text(yaml.safe_dump_all(documents))
    said = run("jobs.yaml", code=1)
    assert "(held) cannot run here: the job is paused" in said
    assert "(limited) cannot run here: limit nuke is 0 of 0" in said
    assert "(after) cannot run here: it waits for job" in said
    assert "no-such-renderer" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_uses_the_slots_asked_for_and_stopping_it_leaves_no_process(number):
    script = "trap '' INT; sleep 300 & touch started{frame}; wait"
    command = [HARROW, "run", "--slots", "3", "--frames", "1-9", "--", "sh", "-c", script]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("started*"))) >= 3, "three tasks to start")
            family = [member.pid for member in psutil.Process(process.pid).children(recursive=True)]
        finally:
            os.killpg(process.pid, number)  # as a terminal sends Ctrl-C
    assert len(family) > 6 and len(list(Path().glob("started*"))) == 3
    if number == signal.SIGINT:
        assert (process.returncode, all(map(is_gone, family)), list(Path("tmp").iterdir())) == (130, True, [])
    wait_until(lambda: all(map(is_gone, family)), "every process to end")


def test_a_terminal_gets_a_bar_and_none_of_a_logs_escapes(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    with subprocess.Popen([HARROW, "run", "--", "sh", "-c", r"printf '\033]0;title\007'; exit 1"], stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
    assert "━".encode() in shown and b"?]0;title?" in shown
