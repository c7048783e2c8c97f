"""Millions of numbers filed under whole-number keys, in two arrays."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

_AT_ONCE = 2**16  # a call into C stops every other thread, so none is given more than this


class Groups:
    """Files each of `numbers` under the key at its place in `keys`, and keeps their order. A thread can make it."""

    def __init__(self, keys: Sequence[int], numbers: Sequence[int]) -> None:
        blocks = range(0, len(keys), _AT_ONCE)
        self._lowest = lowest = min((min(keys[start : start + _AT_ONCE]) for start in blocks), default=0)
        highest = max((max(keys[start : start + _AT_ONCE]) for start in blocks), default=-1)
        sizes = array("I", [0]) * (highest - lowest + 2)
        for key in keys:
            sizes[key - lowest + 1] += 1
        self._starts, sums = array("I"), accumulate(sizes)
        while block := array("I", islice(sums, _AT_ONCE)):
            self._starts += block
        self._numbers = filed = array("I", [0]) * len(keys)
        places = self._starts[:]
        for key, number in zip(keys, numbers, strict=True):
            filed[place := places[key - lowest]] = number
            places[key - lowest] = place + 1

    def __getitem__(self, key: int) -> Sequence[int]:
        """Return the numbers under a key, without copying them."""
        if not 0 <= (place := key - self._lowest) < len(self._starts) - 1:
            return ()
        return memoryview(self._numbers)[self._starts[place] : self._starts[place + 1]]


def runs_in(ascending: Sequence[int], offset: int, longest: int) -> Iterator[range]:
    """Yield the numbers plus `offset`, with up to `longest` neighbours in one range."""
    start = stop = -1
    for number in ascending:
        if number != stop or stop - start == longest:
            if start >= 0:
                yield range(start + offset, stop + offset)
            start = number
        stop = number + 1
    if start >= 0:
        yield range(start + offset, stop + offset)
