"""Siblings in order, so that the best one with work of some kinds is found without looking at them all."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from typing import Any

Rank = tuple[Any, ...]  # sorts best first, is unique among siblings, and ends with the contender itself

LONGEST_BLOCK = 128


class Ranking:
    """One sorted list, cut into blocks. A search skips each block that has none of the kinds it wants.

    Kinds of work are bits, and each contender has its own in `kinds`.
    """

    __slots__ = ("_blocks", "_cuts", "_kinds")

    def __init__(self) -> None:
        self._blocks: list[list[Rank]] = [[]]
        # Where each block but the first begins. Without the contender, which may leave, and a restored job be its twin.
        self._cuts: list[Rank] = []
        self._kinds = [0]  # for each block, at least those that it holds

    def add(self, rank: Rank) -> None:
        place = bisect_right(self._cuts, rank)
        insort(block := self._blocks[place], rank)
        self._kinds[place] |= rank[-1].kinds
        if len(block) > LONGEST_BLOCK:
            half = len(block) // 2
            self._blocks[place : place + 1] = block[:half], block[half:]
            self._kinds.insert(place, self._kinds[place])
            self._cuts.insert(place, block[half][:-1])

    def remove(self, rank: Rank) -> None:
        place = bisect_right(self._cuts, rank)
        block = self._blocks[place]
        del block[bisect_left(block, rank)]
        if not block and self._cuts:
            del self._blocks[place], self._kinds[place], self._cuts[max(place - 1, 0)]

    def move(self, old: Rank, new: Rank) -> None:
        if self._cuts:
            self.remove(old)
            self.add(new)
        else:
            block = self._blocks[0]
            del block[bisect_left(block, old)]
            insort(block, new)

    def note_new_kind(self, rank: Rank) -> None:
        self._kinds[bisect_right(self._cuts, rank)] |= rank[-1].kinds

    def having(self, wanted: int) -> Iterator[Any]:
        """The contenders with any of these kinds, best first."""
        for place, kinds in enumerate(self._kinds):
            if kinds & wanted:
                held = 0
                for rank in self._blocks[place]:
                    contender = rank[-1]
                    if contender.kinds & wanted:
                        yield contender
                    held |= contender.kinds
                self._kinds[place] = held
