"""Each obstacle, in its words."""

from contextlib import suppress

import pytest

from harrow.errors import HarrowError
from harrow_engine import status, why
from harrow_engine.farm import blades, faults, hosts, resources
from harrow_engine.graph.nodes import Fragment, NodeOptions
from harrow_engine.settings import Settings
from harrow_engine.why import words
from tests.support.virtual import step


def job(**spec):
    return lambda farm: farm.submit(**spec)


def under(kind, name, resource, **spec):
    def arrange(farm):
        farm.apply(kind, name, **resource)
        return farm.submit(**spec)

    return arrange


def in_branch(**branch):
    return under("Branch", "prj", {"path": "/prj", **branch}, branch="/prj")


def limited(**limit):
    return under("Limit", "nuke", limit, limits=["nuke"])


def after(change):
    def arrange(farm):
        change(farm.farm, farm.farm.blade("desk"))
        return farm.submit()

    return arrange


def ending(code, frames="1", halt=0, **fields):
    def arrange(farm):
        submitted = farm.submit(haltAfter=halt, steps=[step(frames=frames, **fields)])
        farm.run(lambda attempt: code)
        return submitted

    return arrange


def bench(farm, blade):
    for _ in range(3):
        hosts.note_success(farm, hosts.named(farm, "other"), ["desk"])


def second_try(script):
    """The blade that the task would rather have is on a host where its branch has all that it may."""

    def arrange(farm):
        farm.apply("Branch", "root", path="/", maxRunningTasksPerHost=1)
        other = farm.blade("other", slots=2)
        if script:
            options = NodeOptions.parse({"resumeCodes": [1], "resumeOnSameBlade": True})
            submitted = farm.submit(script=Fragment([("task", 0, (), ((1, ("true",), 0),), None)], [options]))
        else:
            submitted = farm.submit(steps=[step(retries=1)])
        [attempt] = farm.dispatch()
        elsewhere = "desk" if attempt.blade is other else "other"
        farm.submit(1, priority=9, service=attempt.blade.name if script else elsewhere)
        farm.finish(attempt, 1)
        return submitted

    return arrange


def failing_pool(farm):
    farm.apply("Pool", "maya", blades={})
    farm.farm.failing_launches = {("maya", "")}
    return farm.submit(pool="maya", poolExclusive=True)


def set_aside(culprit):
    def arrange(farm):
        def fail(on):
            raise KeyError(0)

        farm.apply("Pool", "comp")
        waiting = farm.submit(pool="comp")
        for _ in range(2):  # a pool or a blade is forgiven its first
            with suppress(HarrowError), faults.boundary(farm.farm):
                fail(culprit(farm.farm, waiting))
        return waiting

    return arrange


def in_slices(begin):
    def arrange(farm):
        waiting = farm.submit(10**6)
        farm.farm.begin_slice = lambda: lambda: True
        begin(farm, waiting)
        return waiting

    return arrange


CASES = {
    "LaunchesFail": (failing_pool, "no blade that could run it is connected"),
    "WaitingForOtherHost": (second_try(script=False), "a retry waits for a host on which it has not failed"),
    "WaitingForSameBlade": (second_try(script=True), "a task waits for blade other, which ran an earlier command"),
    "JobPaused": (job(paused=True), "the job is paused"),
    "WaitingForTime": (job(after="2099-01-01T00:00:00Z"), "it may not start before 2099-01-01T00:00:00+00:00"),
    "WaitingForJob": (job(afterJobs=["sim"]), "it waits for job sim, which does not exist"),
    "JobFull": (job(maxActive=2), "the job is at its maxActive, 2"),
    "UnknownTier": (job(tier="x"), "there is no tier x"),
    "UnknownPool": (job(pool="x"), "there is no pool x"),
    "UnknownLimit": (job(limits=["x"]), "there is no limit x"),
    "TierPaused": (under("Tier", "batch", {"paused": True}, tier="batch"), "tier batch is paused"),
    "BranchPaused": (in_branch(paused=True), "branch /prj is paused"),
    "BranchFull": (in_branch(maxRunningTasks=2), "branch /prj is at its maxRunningTasks, with 2 of 2 running"),
    "BranchRate": (in_branch(maxTasksPerSecond=2), "branch /prj is at its maxTasksPerSecond"),
    "BranchHostFull": (in_branch(maxRunningTasksPerHost=2), "branch /prj is at its maxRunningTasksPerHost"),
    "HostMask": (in_branch(hostsMask="gpu.*"), "the host masks of branch /prj rule out every blade"),
    "LimitFull": (
        limited(max=3, outside={"count": 1, "until": "2099-01-01T00:00:00Z"}),
        "limit nuke is 3 of 3, held by job 1, with 1 in use outside the farm",
    ),
    "OwnerLimitFull": (limited(maxPerOwner=2), "its owner is at the maxPerOwner of limit nuke, with 2 in use"),
    "JobLimitFull": (limited(maxPerJob=2), "the job is at the maxPerJob of limit nuke, with 2 in use"),
    "HostLimitFull": (limited(maxPerHost=2), "each host is at the maxPerHost of limit nuke"),
    "FarmFull": (
        after(lambda farm, _: resources.configure(farm, Settings.parse({"scheduling": {"maxConcurrentDispatch": 2}}))),
        "the farm is at its cap on running commands, 2",
    ),
    "NoProvider": (job(service="gpu"), "no blade or pool provides gpu"),
    "PoolNotServed": (under("Pool", "maya", {}, pool="maya", poolExclusive=True), "no blade serves pool maya"),
    "TooLarge": (job(steps=[step(resources={"gpus": 2})]), "no blade or size has 2 GPUs"),
    "BladesUnreachable": (after(blades.disconnect), "its blades have lost their connection"),
    "BladesDraining": (after(blades.drain), "its blades are draining"),
    "BladesClosed": (after(lambda farm, _: hosts.set_closed(farm, "desk", True)), "its blades are closed"),
    "HostsBenched": (after(bench), "its hosts are benched for failing tasks"),
    "WaitingForBlade": (job(), "no blade is free for it, of 1 that could run it"),
    "SetAside": (set_aside(lambda farm, job: job), "it is set aside: KeyError: 0"),
    "BladesSetAside": (set_aside(lambda farm, job: farm.blades["desk"]), "its blades are set aside: KeyError: 0"),
    "PolicySetAside": (set_aside(lambda farm, job: farm.policy.pools["comp"]), "pool comp is set aside: KeyError: 0"),
    "BeingChanged": (
        in_slices(lambda farm, job: farm.act(job, "skip", range(1, 99))),
        "a skip of many of its tasks is under way",
    ),
    "BeingPrepared": (
        in_slices(lambda farm, job: farm.edit(job, service="!gpu")),
        "its tasks are being sorted into the queue",
    ),
    "NoLicence": (ending(75, noLicenceCodes=[75]), "a task found no licence, and waits to try again"),
    "TaskFailed": (ending(1, "1-3"), "tasks 1, 2 and 3 failed (first: render 1)"),
    "KeptFailing": (ending(1, "1-99", 2), "it stopped itself after 2 tasks in a row failed the same way: exit code 1"),
    "WaitingForApproval": (
        ending(0, "1-9", scouts="untilApproved"),
        "step render waits for its scout frames to be approved",
    ),
}


@pytest.mark.parametrize("reason", [pytest.param(it, marks=[pytest.mark.faulty] * ("Aside" in it)) for it in CASES])
def test_the_obstacle_is_named_with_a_remedy_and_is_the_waiting_condition(farm, reason):
    arrange, message = CASES[reason]
    farm.blade("desk", slots=10)
    waiting = arrange(farm)
    farm.dispatch()
    found = {it.reason: it for it in why.explain(farm.farm, waiting)}
    assert (found[reason].message, bool(found[reason].remedy)) == (message, True)
    assert set(found) - {reason} <= {"TaskFailed", "BranchHostFull"} | (
        {"WaitingForBlade"} if reason == "BeingPrepared" else set()
    )
    condition, *_ = status.job_status(farm.farm, waiting)["conditions"]
    assert condition["type"] == "Failed" or (condition["type"], condition["reason"]) == ("Waiting", next(iter(found)))


def test_every_reason_has_a_case():
    assert set(words._WORDS) == set(CASES)


def test_all_obstacles_are_named_so_that_removing_one_brings_no_surprise(farm):
    farm.apply("Tier", "batch", paused=True)
    farm.apply("Limit", "nuke", max=0)
    farm.blade()
    assert farm.why(farm.submit(paused=True, tier="batch", limits=["nuke"], service="gpu")) == [
        "the job is paused",
        "tier batch is paused",
        "limit nuke is 0 of 0",
        "no blade or pool provides gpu",
    ]


def test_the_holders_of_a_limit_are_named(farm):
    farm.apply("Limit", "nuke", max=10)
    farm.blade(slots=20)
    *_, waiting = (farm.submit(5, limits=["nuke"]) for _ in range(3))
    farm.dispatch()
    assert farm.why(waiting) == ["limit nuke is 10 of 10, held by jobs 1 and 2"]


def test_those_ahead_are_counted(farm):
    farm.blade()
    farm.submit(tier="rush")
    farm.submit(branch="/other")
    *_, waiting = (farm.submit(branch="/prj") for _ in range(4))
    farm.submit(branch="/prj")
    farm.submit(branch="/prj", priority=9, paused=True)
    farm.dispatch()
    assert farm.why(waiting)[0].split("; ")[1:] == [
        "1 job is ahead in tier rush",
        "3 jobs are ahead in /prj",
        "it shares the blades with 1 job of other owners or branches",
    ]


@pytest.mark.parametrize("limit", [{}, {"max": 2}])
def test_the_waiting_condition_stays_as_it_is_while_counts_and_holders_change(farm, limit):
    farm.apply("Limit", "nuke", **limit)
    farm.blade(slots=3)
    *_, waiting = (farm.submit(2, limits=["nuke"]) for _ in range(6))
    statuses, answers = [], set()
    farm.dispatch()
    for _ in range(6):
        statuses.append(status.job_status(farm.farm, waiting))
        answers.update(farm.why(waiting))
        farm.finish(farm.running()[0])
        farm.dispatch()
    assert statuses == [statuses[0]] * 6
    assert len(answers) > 2


def test_a_job_that_is_running_all_it_can_has_no_waiting_condition(farm):
    running = farm.submit(steps=[step("a"), step("b", needs=[{"step": "a"}])], maxActive=1)
    farm.blade()
    farm.dispatch()
    assert status.job_status(farm.farm, running)["conditions"] == []
    assert farm.why(running) == ["what is left waits for running work: task 1"]
