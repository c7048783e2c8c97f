"""What must hold of any farm."""

from harrow_engine import why
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, READY
from harrow_engine.scheduler import rules


def check_every_wait_has_a_reason(farm):
    for job in farm.jobs.values():
        states = job.tasks.states
        assert set(job.attempts) == {tid for tid, state in enumerate(states) if state == ACTIVE}
        if READY in states or BLOCKED in states or job.phase == "Failed":
            assert why.explain(farm, job), f"job {job.jid} waits without a reason"
        if job.ended is None and not job.attempts:
            assert any(why.obstacles(farm, job)), f"job {job.jid} is stuck without a Waiting condition"


def check_what_the_index_remembers(farm):
    """A wrong ranking, or a cohort that stays shut, could go unnoticed until just the wrong blade is free."""
    index = farm.index
    for cohort in index.cohorts.values():
        assert not cohort.shut or rules.cohort_obstacle(farm.policy, cohort, None, farm.now())
    for branch in index.tree.branches.values():
        for parent in branch, *branch.queues.values():
            ranks = [child.rank for child in parent.ranking.having(-1)]
            assert ranks == sorted(ranks) and parent.kinds == sum(cohort.bit for cohort in parent.waiting)
            for cohort in index.cohorts.values():
                assert len(list(parent.ranking.having(cohort.bit))) == parent.waiting.get(cohort, 0)


def check_all_is_done_and_given_back(farm):
    index = farm.index
    assert {job.phase for job in farm.jobs.values()} <= {"Succeeded"}
    assert len(farm.jobs_by_uid) == len(farm.jobs) == sum(branch.jobs for branch in index.tree.branches.values())
    assert not (index.cohorts or farm.dispatcher.holds or farm.unfinished or farm.awaiting)
    assert all(blade.free == blade.facts.capacity for blade in farm.blades.values())
    assert not any(limit.tallies for limit in index.limits.values())
    for branch in index.tree.branches.values():
        assert not branch.hosts
        for contender in branch, *branch.queues.values(), *farm.jobs.values():
            assert (contender.running_tasks, contender.running_slots, contender.waiting) == (0, 0, {})
