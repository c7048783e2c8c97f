"""Placement, shares, limits and status of branches."""

import pytest

from harrow_engine import status
from harrow_engine.farm import resources
from harrow_engine.policy import is_automatic
from tests.support.virtual import VirtualFarm, step


def branch(farm, path, **spec):
    farm.apply("Branch", "b" + path.replace("/", "0"), path=path, **spec)


def statuses(farm):
    return status.policy_statuses(farm.farm, "Branch", {})


@pytest.mark.parametrize(
    ("asked", "landed"),
    [
        ("", "/"),
        ("/prj/train/shots/scene_a/work/scene.sc", "/prj"),
        ("prj//car/", "/prj"),
        ("/PRJ/x", "/PRJ"),
        ("C:\\work\\x", "/C_"),
        ("/a/../b", "/a"),
        ("/../my show (v2)/x", "/my_show__v2_"),
        ("/é/x", "/é"),
    ],
)
def test_a_job_on_a_fresh_farm_lands_one_level_down(farm, asked, landed):
    assert status.job_status(farm.farm, farm.submit(branch=asked))["branch"] == landed


def test_each_project_gets_a_branch_once_their_parent_creates_children(farm):
    early = farm.submit(branch="/prj/train/shots")
    assert is_automatic(farm.farm.policy.resource("Branch", "/prj"))
    branch(farm, "/prj", createChildren=True, solveNeed="capacity", priority=120)
    late = [farm.submit(branch=f"/prj/{project}/shots") for project in ("bus", "car", "plane", "train")]
    branch(farm, "/other")
    farm.dispatch()
    assert [job.memo.branch for job in (early, *late)] == ["/prj", "/prj/bus", "/prj/car", "/prj/plane", "/prj/train"]
    child = farm.farm.policy.resource("Branch", "/prj/bus").spec
    assert (child.create_children, child.solve_need, child.priority) == (False, "capacity", 99)


def sized(slots):
    return {"steps": [step(frames="1-100", slots=slots)]}


ANN, BOB = {"owner": "ann", "branch": "/p"}, {"owner": "bob", "branch": "/p"}
IN_A = [{"owner": "ann", "branch": "/a"}, {"owner": "bob", "branch": "/a"}]
# The mode, each blade's slots, the branches, the jobs, and how many tasks each job then runs.
EXAMPLES = {
    "seven points double a share": ("Weighted", [12], {}, [{"priority": 99}, {"priority": 106}], [4, 8]),
    "three weights": ("Weighted", [20], {}, [{"priority": it} for it in (90, 100, 110)], [2, 5, 13]),
    "the older job gets the odd slot": ("Weighted", [5], {}, [{}, {}], [3, 2]),
    "priority 0 is ordinary": ("Weighted", [4], {}, [{"priority": 0}], [4]),
    "huge priorities": ("Weighted", [12], {}, [{"priority": 99_999}, {"priority": 100_006}], [4, 8]),
    "order": (
        "P+FIFO",
        [12],
        {"/": {"solveMethod": "order"}},
        [{"priority": 99}, {"priority": 100, "tasks": 5}],
        [7, 5],
    ),
    "need by tasks": ("Weighted", [12], {}, [sized(1), sized(2)], [4, 4]),
    "need by capacity": ("Weighted", [12], {"/": {"solveNeed": "capacity"}}, [sized(1), sized(2)], [6, 3]),
    "owners share": ("P+FIFO", [12], {}, [ANN, ANN, ANN, BOB], [6, 0, 0, 6]),
    "jobs share": ("Weighted", [12], {"/p": {"solveJobs": True}}, [ANN, ANN, ANN, BOB], [3, 3, 3, 3]),
    "a loose job weighs as a branch": ("Weighted", [12], {}, [*IN_A, {"branch": "/b"}, {}], [2, 2, 4, 4]),
    "a cap": ("P+FIFO", [12], {"/a": {"maxRunningTasks": 2}}, [{"branch": "/a"}, {"branch": "/b"}], [2, 10]),
    "a cap per host": ("P+FIFO", [4, 4, 4], {"/a": {"maxRunningTasksPerHost": 1}}, IN_A, [2, 1]),
    "an owner's weight": ("P+FIFO", [12], {"/p": {"ownerPriorities": {"bob": 106}}}, [ANN, BOB], [4, 8]),
    "a job's priority stays in its queue": ("P+FIFO", [12], {}, [ANN | {"priority": 999}, BOB], [6, 6]),
    "siblings in order": (
        "P+FIFO",
        [12],
        {"/": {"solveMethod": "order"}, "/b": {"priority": 100}},
        [{"branch": "/a"}, {"branch": "/b", "tasks": 9}],
        [3, 9],
    ),
    "equal siblings in order take turns": (
        "P+FIFO",
        [5],
        {"/": {"solveMethod": "order"}},
        [{"branch": "/b"}, {"branch": "/a"}],
        [3, 2],
    ),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_worked_example(example):
    mode, blades, branches, jobs, running = EXAMPLES[example]
    farm = VirtualFarm(scheduling={"mode": mode})
    for path, spec in branches.items():
        branch(farm, path, **spec)
    jobs = [farm.submit(**spec) for spec in jobs]
    for slots in blades:
        farm.blade(slots=slots)
    farm.dispatch()
    assert [len(job.attempts) for job in jobs] == running


def test_the_manuals_example(farm):
    farm.apply("Pool", "maya")
    branch(farm, "/film", priority=106)
    jobs = [
        farm.submit(2, tier="rush"),
        farm.submit(owner="alice", pool="maya", branch="/film"),
        farm.submit(owner="alice", pool="maya", branch="/film", priority=10),
        farm.submit(owner="bob", pool="maya", branch="/film"),
        farm.submit(owner="carol", pool="maya", branch="/ads"),
        farm.submit(priority=500),
    ]
    farm.blade(slots=14, pools=["maya"])
    farm.dispatch()
    assert [len(job.attempts) for job in jobs] == [2, 0, 4, 4, 4, 0]


@pytest.mark.parametrize(
    ("mask", "exclude", "used"),
    [
        ("r1", "", {"r1"}),
        ("r.*", "", {"r1", "r10"}),
        ("R1", "", set()),
        ("r.*", "r10", {"r1"}),
        ("", ".*r.*", {"gpu1"}),
    ],
)
def test_an_ancestors_masks_match_the_whole_host_name(farm, mask, exclude, used):
    branch(farm, "/a", hostsMask=mask, hostsMaskExclude=exclude)
    branch(farm, "/a/b")
    farm.submit(branch="/a/b")
    for host in "r1", "r10", "xr1", "gpu1":
        farm.blade(host=host)
    assert {attempt.blade.host.name for attempt in farm.dispatch()} == used


@pytest.mark.parametrize(
    "stop", [{"paused": True}, {"maxRunningTasks": 0}, {"maxRunningTasksPerHost": 0}, {"maxTasksPerSecond": 0}]
)
def test_a_stopped_ancestor_stops_all_below_it_until_it_is_changed(farm, stop):
    branch(farm, "/a", createChildren=True, **stop)
    farm.submit(branch="/a/b")
    farm.blade()
    assert not farm.dispatch()
    branch(farm, "/a")
    assert farm.dispatch()


def test_a_job_that_leaves_a_branch_makes_room_under_its_cap_per_host(farm):
    branch(farm, "/a", maxRunningTasksPerHost=1)
    leaving, staying = farm.submit(1, branch="/a"), farm.submit(branch="/a")
    farm.blade(slots=2)
    farm.dispatch()
    farm.edit(leaving, branch="/b")
    assert [attempt.job for attempt in farm.dispatch()] == [staying]


def test_a_rate_saves_up_no_allowance(farm):
    branch(farm, "/a", maxTasksPerSecond=3)
    farm.blade(slots=50)
    farm.advance(10)
    farm.submit(branch="/a")
    assert [len(started) for started in (farm.dispatch(), farm.advance(0.5), farm.advance(0.5))] == [3, 0, 3]


def test_status_has_every_attribute(farm):
    branch(farm, "/a/b")
    farm.submit(branch="/a", maxActive=1)
    farm.submit(branch="/a/b", maxActive=2, **sized(3))
    farm.blade(slots=20)
    farm.dispatch()
    resources.date_branches(farm.farm)
    born = status.timestamp(farm.time)
    farm.advance(100)
    fields = "name parentPath branches branchesTotal jobs jobsTotal runningTasks runningCapacity".split()  # noqa: SIM905
    assert [[found[field] for field in fields] for found in statuses(farm).values()] == [
        ["/", "", 1, 2, 0, 2, 3, 7],
        ["/a", "/", 1, 1, 1, 2, 3, 7],
        ["/a/b", "/a", 0, 0, 1, 1, 2, 6],
    ]
    assert statuses(farm)["/a/b"]["creationTime"] == born


def test_equal_branches_hold_equal_slots_an_idle_one_lends_its_half_and_both_shares_are_shown(farm):
    def shares():
        return [(statuses(farm)[path]["entitledShare"], statuses(farm)[path]["actualShare"]) for path in ("/a", "/b")]

    branch(farm, "/", solveNeed="capacity")
    branch(farm, "/b")
    small = farm.submit(branch="/a")
    farm.blade(slots=16)
    farm.dispatch()
    assert shares() == [(1, 1), (0, 0)]
    large = farm.submit(branch="/b", **sized(4))
    assert shares() == [(0.5, 1), (0.5, 0)]
    for attempt in farm.running():
        farm.finish(attempt)
        farm.dispatch()
    assert (small.running_slots, large.running_slots, shares()) == (8, 8, [(0.5, 0.5)] * 2)


def test_the_jobs_of_a_removed_branch_move_up_with_their_running_tasks(farm):
    branch(farm, "/a")
    branch(farm, "/a/b")
    job = farm.submit(2, branch="/a/b")
    farm.blade()
    farm.dispatch()
    resources.remove(farm.farm, "Branch", "b0a0b")
    assert (list(statuses(farm)), statuses(farm)["/a"]["runningTasks"], job.memo.branch) == (["/", "/a"], 1, "/a")
    farm.run()
    assert job.phase == "Succeeded"
