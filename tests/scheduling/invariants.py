"""What must hold of any farm."""

from harrow_engine import why
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, READY


def check_every_wait_has_a_reason(farm):
    for job in farm.jobs.values():
        states = job.tasks.states
        assert set(job.attempts) == {tid for tid, state in enumerate(states) if state == ACTIVE}
        if READY in states or BLOCKED in states or job.phase == "Failed":
            assert why.explain(farm, job), f"job {job.jid} waits without a reason"
        if job.ended is None and not job.attempts:
            assert any(why.obstacles(farm, job)), f"job {job.jid} is stuck without a Waiting condition"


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
