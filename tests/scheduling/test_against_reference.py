"""Random farms and events, with every choice checked against the naive scheduler."""

import os

import pytest

from harrow_engine.farm import attempts, turn
from harrow_engine.scheduler import dispatcher, index, limits, ranks, rules
from harrow_engine.state import ranking
from tests.scheduling import invariants
from tests.scheduling.events import Events
from tests.scheduling.reference import Reference, Task
from tests.support.virtual import VirtualFarm

SEEDS = range(int(os.environ.get("HARROW_TEST_SEEDS", 48)))


def dispatch_and_compare(farm, reference):
    turn.run_timers(farm)
    for blade, lane, tid in filter(None, farm.dispatcher.choices()):
        chosen = Task(lane.job, tid)
        permitted = [task for task in reference.ready() if reference.permitted(task, blade)]
        assert chosen in permitted, "a rule or a limit was passed"
        assert chosen in reference.best([task for task in permitted if reference.fits(task, blade)], blade)
        holders = {held.job for held in farm.dispatcher.holds.values()}
        unheld = [task for task in permitted if reference.fits(task, blade) or task.job not in holders]
        assert chosen in reference.best(unheld, blade), "a larger task was passed over, with no blade held for it"
        reference.note(attempts.start(farm, blade, lane, tid))
    ready = reference.ready()
    for blade in farm.blades.values():
        if len(blade.attempts) < blade.facts.capacity.slots and any(
            reference.fits(task, blade) and reference.permitted(task, blade) for task in ready
        ):
            held = farm.dispatcher.holds.get(blade)
            assert held, f"{blade.name} idles"
            assert any(task.job is held.job and not reference.fits(task, blade) for task in ready), "a needless hold"


def play(seed):
    virtual = VirtualFarm()
    events, reference = Events(virtual, seed), Reference(virtual.farm)
    for number in range(120):
        for _ in range(events.pick(1, 1, 3)):
            events.happen()
            reference.forget_removed_branches()
        dispatch_and_compare(virtual.farm, reference)
        if number % 4 == 0:
            invariants.check_what_the_index_remembers(virtual.farm)
            invariants.check_every_wait_has_a_reason(virtual.farm)
    events.wind_down()
    invariants.check_all_is_done_and_given_back(virtual.farm)


@pytest.mark.parametrize("seed", SEEDS)
def test_choices_agree_no_limit_is_passed_no_slot_idles_and_every_wait_has_a_reason(seed, monkeypatch):
    monkeypatch.setattr(ranking, "LONGEST_BLOCK", 2 + seed % 2 * 100)  # or farms this small would never cut one
    play(seed)


@pytest.mark.parametrize(
    ("where", "name", "fault"),
    [
        (ranks, "usage", lambda contender, judge: contender.running_tasks),
        (ranks, "mode_of", lambda policy, tier: "P+FIFO"),
        (rules, "pool_rank", lambda traits, cohort: 0),
        (rules, "lane_obstacle", lambda lane, host: None),
        (rules, "mask_obstacle", lambda branch, host: None),
        (rules, "preference_obstacle", lambda lane, blade, preference: None),
        (limits, "_just_below", lambda limit, holder, cap: False),
        (index.Index, "measured", lambda self, blade: None),
        (dispatcher.Dispatcher, "_may_hold", lambda self, lane: False),
        (dispatcher.Dispatcher, "_drop_needless_holds", lambda self: False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_comparison_catches_a_planted_fault(monkeypatch, where, name, fault):
    monkeypatch.setattr(where, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(300):
            play(seed)
