"""What tests of every part share."""

import os
import time
import tracemalloc

import pytest

FAULT = "a fault in "  # how the server's log tells of an error that it has contained


def wait_until(condition, what="the condition", seconds=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


def unavailable(reason):
    """A service cannot be had: skip, except in CI."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def check_no_faults(request, farms):
    for farm in () if request.node.get_closest_marker("faulty") else farms:
        assert FAULT not in farm.output("server"), farm.output("server")


def with_memory(make):
    """Returns what `make` does, and the bytes that it leaves allocated."""
    tracemalloc.start()
    try:
        return make(), tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
