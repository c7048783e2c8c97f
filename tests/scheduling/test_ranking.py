"""A ranking finds what a plain sorted list would, however it is cut into blocks."""

import random
from types import SimpleNamespace

import pytest

from harrow_engine.state.ranking import LONGEST_BLOCK, Ranking


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_sorted_list_as_it_grows_is_reordered_and_empties(seed):
    rng, ranking, ranks = random.Random(seed), Ranking(), {}
    size = 6 * LONGEST_BLOCK

    def check():
        wanted = 1 << rng.randrange(200) | 1 << rng.randrange(200)
        expected = [rank[1] for rank in sorted(ranks.values()) if rank[-1].kinds & wanted]
        assert [contender.serial for contender in ranking.having(wanted)] == expected

    for serial in range(size):
        ranks[serial] = rng.randrange(50), serial, SimpleNamespace(serial=serial, kinds=1 << rng.randrange(200))
        ranking.add(ranks[serial])
        check()
    for serial in rng.choices(range(size), k=size):
        old = ranks[serial]
        old[-1].kinds = 1 << rng.randrange(200)
        ranking.note_new_kind(old)
        ranks[serial] = old[0] + rng.choice([-60, 0, 60]), *old[1:]
        ranking.move(old, ranks[serial])
        check()
    for serial in rng.sample(range(size), size):
        ranking.remove(ranks.pop(serial))
        check()


def test_a_contender_may_take_the_very_place_of_one_that_has_left():
    """As a restored job does, which has the jid of the deleted one."""
    ranking = Ranking()
    ranks = [(jid, SimpleNamespace(kinds=1)) for jid in range(3 * LONGEST_BLOCK)]
    for rank in ranks:
        ranking.add(rank)
    for rank in ranks:
        ranking.remove(rank)
        ranking.add((rank[0], SimpleNamespace(kinds=1, jid=rank[0])))
    assert [contender.jid for contender in ranking.having(1)] == list(range(len(ranks)))
