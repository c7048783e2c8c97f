"""A volume that fails the logs for reasons of its own."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from harrow_engine.logs.backlog import MOST_WAITING
from tests.logs.small_farm import MIB, kept_parts, numbers
from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import unavailable, wait_until
from tests.support.processes import WAIT_FOR_GO, job


@contextmanager
def full(disk):
    disk.fill()
    yield
    disk.make_room()


@contextmanager
def out_of_inodes(disk, leaving=0):
    files = [disk.outside / f"empty{number}" for number in range(os.statvfs(disk.outside).f_favail - leaving)]
    for file in files:
        file.touch()
    yield
    for file in files:
        file.unlink()


@contextmanager
def read_only(disk):
    remount = [*disk.enter, "mount", "--options-mode=ignore", disk.inside, "-o"]
    wait_until(lambda: not subprocess.call([*remount, "remount,bind,ro"]))  # not while a log is open
    yield
    subprocess.check_call([*remount, "remount,bind,rw"])


@contextmanager
def hung(disk):
    """Covered by a FUSE mount that nobody serves. It yields its holder, with whose end the mount turns stale."""
    mount = 'exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead "$0"'
    command = [*disk.enter, "sh", "-c", f"{mount} && echo mounted && exec cat", disk.inside]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            unavailable("this system allows no FUSE mount")
        yield holder
        subprocess.check_call([*disk.enter, "umount", "--lazy", "--no-canonicalize", "-i", disk.inside])


@contextmanager
def stale(disk):
    with hung(disk) as holder:
        holder.stdin.close()
        holder.wait()
        yield


@pytest.mark.parametrize(
    ("fault", "banner", "why"),
    [
        (full, "has only 0.0 KiB", "short of room"),
        (out_of_inodes, "out of inodes", "short of inodes"),
        (read_only, "Read-only file system", "Read-only file system"),
        (stale, "not connected", "not connected"),
    ],
)
def test_work_goes_on_and_the_loss_is_told_and_logs_come_back(small_farm, fault, banner, why):
    farm = small_farm(alone=True, inodes=500)
    farm.blade(slots=3)
    lasting = farm.submit(job("sh", "-c", f"echo first; {WAIT_FOR_GO}; seq 2000; touch said; sleep 600", name="long"))
    wait_until(lambda: "first" in farm.log(lasting, 1))
    with fault(farm.disk):
        (farm.folder / "go").touch()
        wait_until((farm.folder / "said").exists)
        jid = farm.submit(job("echo", "frame", frames="1-40"))
        assert farm.wait(jid)["phase"] == "Succeeded"
        farm.wait_for_trouble(banner)
        wait_until(lambda: farm.count_losses(jid) == 40)
        assert len(farm.losses(jid)) < 10 and all(why in it for it in farm.losses(jid))
        assert farm.metric("harrow_logs_cut") == 1 and farm.metric("harrow_store_failing") == 0
        farm.api.delete(f"/jobs/{jid}").raise_for_status()
    farm.wait_until_well()
    wait_until(lambda: farm.log(lasting, 1).endswith(f"\n\nfirst\n{numbers(2000)}"))
    assert not farm.losses(lasting)
    farm.wait(after := farm.submit(job("echo", "frame", name="after")))
    assert kept_parts(farm.log(after, 1), "frame\n") == ["frame\n"]
    assert farm.warnings()[-2:] == ["warn", "recover"]


def test_a_mount_that_hangs_stops_no_work_and_its_logs_are_written_when_it_is_gone(small_farm):
    farm = small_farm(alone=True)
    farm.blade()
    with hung(farm.disk):
        quiet = farm.submit(job("echo", "frame", name="quiet", frames="1-20"))
        assert farm.wait(quiet)["phase"] == "Succeeded"
        loud = farm.submit(job("seq", "1000000", name="loud"))
        assert farm.wait(loud)["phase"] == "Succeeded"
        farm.wait_for_trouble("does not answer")
    wait_until(lambda: "process complete" in farm.log(loud, 1))
    start, end = kept_parts(farm.log(loud, 1), numbers(1_000_000))
    assert start.startswith("1\n2\n") and end.endswith("\n1000000\n") and len(start + end) < MIB
    assert kept_parts(farm.log(quiet, 20), "frame\n") == ["frame\n"]
    wait_until(lambda: farm.losses(loud))
    farm.wait_until_well()


def test_only_so_many_logs_wait_for_a_mount_that_hangs(small_farm):
    farm, count = small_farm(alone=True, megabytes=200), MOST_WAITING + 1000
    with hung(farm.disk), ScriptedBlade(farm, "node1", slots=500) as blade:
        jid = farm.submit(job("render", frames=f"1-{count}"))
        for _ in range(count // 500):
            keys = [blade.hear("run")["key"] for _ in range(500)]
            blade.say(*(it for key in keys for it in (output(key, b"frame"), result(key, output_size=5))))
            blade.unread = [each for each in blade.unread if each["type"] == "run"]
        assert farm.wait(jid)["phase"] == "Succeeded"
        wait_until(lambda: farm.count_losses(jid) >= 500)
    wait_until(lambda: farm.file(jid, MOST_WAITING).exists())
    assert not farm.file(jid, count).exists()


def test_a_server_stops_when_told_though_the_mount_hangs(small_farm):
    farm = small_farm(alone=True)
    with hung(farm.disk):
        farm.wait_for_trouble("does not answer")
        farm.server.terminate()
        assert farm.server.wait(30) == 0


def test_a_refusal_that_no_measurement_shows_is_on_the_banner(small_farm):
    farm = small_farm(alone=True, prefix=["setpriv", "--bounding-set=-dac_override"])
    farm.blade()
    (farm.disk.outside / "cmd-logs").mkdir(mode=0o555)
    assert farm.wait(farm.submit(job("echo", "frame")))["phase"] == "Succeeded"
    farm.wait_for_trouble("Logs cannot be written, so output is being lost: Permission denied")


def test_logs_leave_the_store_some_inodes_and_warn_first(small_farm):
    farm = small_farm(inodes=200)
    farm.blade()
    with out_of_inodes(farm.disk, leaving=70):
        farm.wait_for_trouble("has inodes for only 30 more logs")
        assert farm.wait(farm.submit(job("echo", "frame", frames="1-100")))["phase"] == "Succeeded"
        assert 38 <= os.statvfs(farm.disk.outside).f_favail <= 40


def test_the_last_room_goes_to_the_ends_of_failed_tasks_and_none_of_the_reserve_does(small_farm):
    farm = small_farm()
    farm.blade()
    farm.disk.fill(leaving=int(10.6 * MIB))
    jid = farm.submit(job("sh", "-c", "seq 100000; echo frame $FRAME; [ $FRAME = 1 ]", frames="1-2"))
    farm.wait(jid)
    assert not farm.log(jid, 1)
    assert kept_parts(farm.log(jid, 2), numbers(100_000) + "frame 2\n")[-1].endswith("\n100000\nframe 2\n")
    farm.disk.fill(leaving=9 * MIB)
    jid = farm.submit(job("sh", "-c", "echo oops; exit 1", name="later"))
    assert farm.wait(jid)["phase"] == "Failed"
    assert not farm.file(jid).exists() and farm.losses(jid)


def test_when_someone_else_takes_the_stores_room_too_changes_are_refused_until_it_returns(small_farm):
    farm = small_farm()
    jid = farm.submit(job("render"))
    with ScriptedBlade(farm, "node1") as blade:
        key = blade.hear("run")["key"]
        blade.say(output(key, b"first "))
        wait_until(lambda: "first" in farm.log(jid, 1))
        with full(farm.disk):
            blade.say(output(key, b"x" * 50_000, offset=6), result(key, output_size=50_006))
            farm.wait_for_trouble("The store cannot be written")
            refused = [
                farm.api.post("/jobs", json=job("true")),
                farm.api.patch("/blades/node1", json={"closed": True}),
                farm.api.post("/blades/node1/eject"),
                farm.api.patch("/hosts/node1", json={"closed": True}),
                farm.api.post("/tokens", json={"name": "alice"}),
            ]
            assert [reply.status_code for reply in refused] == [503] * 5
        blade.hear("acknowledge")
    assert kept_parts(farm.log(jid, 1), "first " + "x" * 50_000) == ["first ", ""]
    assert farm.losses(jid)
