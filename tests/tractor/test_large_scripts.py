"""The limits on what a script may ask of the scheduler."""

import pytest

from harrow.errors import HarrowError
from tests.tractor.scripts import job


def loop(count, command):
    return f"Iterate i -from 1 -to {count} -template {{Task t -cmds {{RemoteCmd {command}}}}}"


def test_labels_and_exit_codes_do_not_make_commands_differ_for_the_scheduler():
    fragment = job(loop(10_001, "render -id c$i -msg $i -retryrc $i")).fragment
    assert (len(fragment.options), len(fragment.kinds)) == (10_001, 1)


def test_a_script_may_compile_to_only_so_much(monkeypatch):
    monkeypatch.setattr("harrow_api.tractor.script.graph.MAX_COMPILED_BYTES", 1000)
    job(loop(10, "render $i"))
    with pytest.raises(HarrowError, match="once compiled"):
        job(loop(100, "render $i"))


def test_what_a_task_waits_for_does_not_count_towards_its_size(monkeypatch):
    monkeypatch.setattr("harrow_api.tractor.script.graph.MAX_LAUNCH_BYTES", 1000)
    assert len(job(f"Task all -subtasks {{{loop(2000, 'render')}}}").fragment.nodes) == 2001


@pytest.mark.parametrize(
    ("tasks", "refusal"),
    [
        (loop(10_001, "render -service k$i"), "10,000 different combinations"),
        (loop(10_001, "/tmp/frame$i.sh"), "10,000 different combinations"),
        (loop(257, "render -service {'rack$i*'}"), "256 different wildcard patterns"),
        (loop(600, f"render -service {'k' * 8000}$i"), "4,194,304 characters in all"),
        (f"Task t -cmds {{{'RemoteCmd a;' * 10_001}}}", "at most 10,000; split it"),
        (f"Task t -cmds {{RemoteCmd {'a' * 2**21}; RemoteCmd {{b {'b' * 2**21}}}}}", "may take 4 MiB"),
        (f"Task t -cmds {{RemoteCmd a -msg {'m' * 2**22}}}", "may take 4 MiB"),
    ],
    ids=["services", "programs", "wildcards", "characters", "commands", "argv", "message"],
)
def test_a_script_past_a_limit_is_refused(tasks, refusal):
    with pytest.raises(HarrowError, match=refusal):
        job(tasks)
