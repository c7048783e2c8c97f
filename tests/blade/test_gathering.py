"""A little output waits for more, but not for long."""

import sys

from harrow_blade.attempt import GATHER_BYTES, Attempt
from harrow_blade.settings import Settings

# The loop's check, which would send the output within a second, is taken away.
UNCHECKED = """
from harrow_blade.attempt import Attempt
Attempt.check_worker = lambda *arguments: None
import runpy
runpy.run_module("harrow_blade", run_name="__main__")
"""


def watched_attempt():
    news = []
    return Attempt({"key": ("uid", 1, 1)}, Settings(spill_folder=None), news.append), news


def collected(attempt):
    attempt.collect(messages := [])
    return [message.get("data", message["type"]) for message in messages]


def test_small_output_goes_with_the_result():
    attempt, news = watched_attempt()
    attempt.write(b"one\n")
    due = attempt.announce_at
    attempt.write(b"two\n")
    assert (news, attempt.announce_at) == ([], due)
    attempt.finish(0)
    assert (news, collected(attempt)) == ([attempt], [b"one\ntwo\n", "result"])


def test_large_output_does_not_wait():
    attempt, news = watched_attempt()
    attempt.write(bytes(GATHER_BYTES))
    assert news == [attempt]


def test_the_loop_sends_what_a_stuck_worker_has_gathered():
    attempt, news = watched_attempt()
    attempt.write(b"last words\n")
    attempt.check_worker(attempt.started_at)
    assert (news, collected(attempt)) == ([attempt], [b"last words\n"])


def test_the_worker_itself_sends_the_line_of_a_command_that_then_says_nothing(engine):
    engine.start_blade(program=(sys.executable, "-c", UNCHECKED))
    assert engine.printed(engine.start("echo loading; exec sleep 600")) == ["loading"]
