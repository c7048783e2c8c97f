"""A cache for parsers, whose results range from bytes to megabytes."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_ENTRY_BYTES = 500  # what even the smallest result takes, with its place in the cache


class TextCache(Generic[T]):
    """Calls `parse` once for each text, and forgets the oldest results past `most_bytes`. Threads may share it."""

    def __init__(self, parse: Callable[[str], T], size_of: Callable[[T], int], most_bytes: int) -> None:
        self._parse, self._size_of, self._most_bytes = parse, size_of, most_bytes
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __call__(self, text: str) -> T:
        if entry := self._entries.get(text):
            return entry[0]
        result = self._parse(text)
        size = _ENTRY_BYTES + sys.getsizeof(text) + self._size_of(result)
        with self._lock:
            if text not in self._entries:
                self._entries[text] = result, size
                self._bytes += size
            while self._bytes > self._most_bytes and len(self._entries) > 1:  # the newest is about to be used again
                self._bytes -= self._entries.popitem(last=False)[1][1]
        return result
