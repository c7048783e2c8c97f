"""Asks a server for /healthz from another process, so that nothing in the benchmark's own can delay the question."""

import multiprocessing
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

EVERY_SECONDS = 0.02


class Waits:
    """The waits since the last `clear`. A server that is not listening makes nobody wait."""

    def __init__(self, context):
        self._lock = context.Lock()
        self._longest = context.RawValue("d")
        self._asked = context.RawValue("d")  # when the open question was asked, or 0

    @property
    def longest(self):
        """In seconds, counting a question that is still unanswered."""
        with self._lock:
            return self._so_far()

    def clear(self):
        with self._lock:
            self._longest.value = 0
            self._asked.value = self._asked.value and time.monotonic()

    def _so_far(self):
        return max(self._longest.value, self._asked.value and time.monotonic() - self._asked.value)

    def _note(self, asked):
        with self._lock:
            self._longest.value, self._asked.value = self._so_far(), asked


def _ask(address, waits, begun):
    begun.set()
    while multiprocessing.parent_process().is_alive():
        waits._note(time.monotonic())
        with suppress(OSError, HTTPException), closing(HTTPConnection(address)) as connection:
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        waits._note(0)
        time.sleep(EVERY_SECONDS)


@contextmanager
def watched(url):
    """Yield the `Waits` of the server at an http URL."""
    context = multiprocessing.get_context("spawn")
    waits, begun = Waits(context), context.Event()
    process = context.Process(target=_ask, args=(urlsplit(url).netloc, waits, begun), daemon=True)
    process.start()
    try:
        assert begun.wait(60), "the probe did not start"
        yield waits
    finally:
        with waits._lock:  # or it could die holding it
            process.kill()
            process.join()
        waits._note(0)
