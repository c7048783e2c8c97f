"""What tests of every part share."""

import os
import time

import pytest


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
