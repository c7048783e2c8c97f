"""Tasks that print more than the volume has room for."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.logs.small_farm import MIB, kept_parts, numbers
from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import wait_until
from tests.support.processes import HARROW, WAIT_FOR_GO, job

RESERVE = 10 * MIB  # of 50
CUT = "the log of attempt 1 of task 1 is incomplete: the volume of the logs is short of room"


def test_a_task_that_prints_without_end_stops_neither_dispatch_nor_kill_delete_or_retention(small_farm, database_url):
    database = ["--database", database_url] if database_url else []
    farm = small_farm(*database, storage={"keepDeletedDays": 0, "cleanEverySeconds": 0.1})
    farm.blade()
    earlier = farm.submit(job("seq", "100000", name="earlier"))
    farm.wait(earlier)
    loud = farm.submit(job("yes", "the same again", name="loud"))
    assert wait_until(lambda: farm.losses(loud)) == [CUT]
    farm.wait_for_trouble("are being cut")

    quiet = farm.submit(job("seq", "2000", name="quiet", frames="1-20"))
    assert farm.wait(quiet)["phase"] == "Succeeded"
    assert all(kept_parts(farm.log(quiet, tid), numbers(2000)) == [numbers(2000)] for tid in range(1, 21))
    assert farm.disk.free > RESERVE and not farm.losses(quiet)
    assert farm.metric("harrow_logs_cut") == 1 and farm.metric("harrow_log_dropped_bytes_total") > 0

    farm.api.post(f"/jobs/{loud}/kill").raise_for_status()
    farm.wait(loud)
    assert "killed by admin" in farm.log(loud, 1)[-300:] and farm.losses(loud) == [CUT]
    farm.api.delete(f"/jobs/{loud}").raise_for_status()
    farm.wait_until_well()
    assert not farm.file(loud).exists()
    assert len(kept_parts(farm.log(earlier, 1), numbers(100_000))) == 1
    assert farm.warnings()[-1] == "recover"


def test_a_cut_log_has_its_start_and_its_error_and_a_follower_reads_the_same(small_farm):
    farm = small_farm(megabytes=20)
    farm.blade()
    jid = farm.submit(job("sh", "-c", f"seq 4000000; {WAIT_FOR_GO}; echo out of tiles; exit 3"))
    env = {"HARROW_URL": farm.url, "HARROW_TOKEN": farm.token}
    with ThreadPoolExecutor() as pool:
        following = pool.submit(subprocess.check_output, [HARROW, "logs", "-f", str(jid)], env=env, timeout=90)
        try:
            wait_until(lambda: farm.log(jid, 1).endswith("its end will follow]\n"))
        finally:
            (farm.folder / "go").touch()
    log = farm.log(jid, 1)
    start, end = kept_parts(log, numbers(4_000_000) + "out of tiles\n")
    assert len(start) > 10 * MIB and end.endswith("\n3999999\n4000000\nout of tiles\n")
    is_the_same = following.result().decode() == log
    assert is_the_same
    assert farm.metric("harrow_log_dropped_bytes_total") == len(numbers(4_000_000)) + 13 - len(start) - len(end)
    assert farm.api.get(f"/jobs/{jid}/errors").json()["causes"][0]["line"] == "out of tiles"


def test_many_loud_tasks_each_keep_both_ends_and_leave_room_for_a_quiet_one(small_farm):
    farm = small_farm()
    farm.blade(slots=8)
    loud = farm.submit(job("seq", "150000", name="loud", frames="1-120"))
    assert farm.wait(loud)["phase"] == "Succeeded"
    printed = numbers(150_000)
    logs = [kept_parts(farm.log(loud, tid), printed) for tid in range(1, 121)]
    assert all(parts[0].startswith("1\n2\n") and parts[-1].endswith("\n150000\n") for parts in logs)
    quiet = farm.submit(job("seq", "500", name="quiet"))
    farm.wait(quiet)
    assert len(kept_parts(farm.log(quiet, 1), numbers(500))) == 1
    assert farm.disk.free > RESERVE

    cut = sum(len(parts) > 1 for parts in logs)
    wait_until(lambda: farm.count_losses(loud) == cut)
    assert cut > 70 and len(farm.losses(loud)) < 15


@pytest.mark.parametrize(("alone", "least", "most"), [(False, 15, 16), (True, 6, 7)])
def test_logs_leave_less_free_on_a_volume_of_their_own(small_farm, alone, least, most):
    farm = small_farm(alone=alone)
    farm.blade()
    farm.wait(farm.submit(job("head", "-c", "60M", "/dev/zero")))
    assert least * MIB < farm.disk.free < most * MIB


def test_a_larger_store_gets_a_larger_reserve(small_farm):
    farm = small_farm(megabytes=100)
    for number in range(16):
        farm.submit(job("true", name=f"large{number}", service="absent", env={"SCENE": "x" * MIB}))
    store = (farm.data / "harrow.db").stat().st_size
    farm.kill_server()  # it looks at the store only once a second
    farm.start().blade()
    farm.wait(farm.submit(job("head", "-c", "90M", "/dev/zero")))
    assert store > 12 * MIB and farm.disk.free > 31 * MIB + store / 4


def test_the_warning_comes_before_anything_is_cut_and_is_given_and_ended_once(small_farm):
    farm = small_farm()
    farm.blade()
    assert farm.metric("harrow_log_volume_low") == 0 and not farm.trouble()
    farm.disk.fill(leaving=20 * MIB)
    farm.wait_for_trouble("long logs will be cut below 15.6 MiB")
    assert farm.metric("harrow_log_volume_low") == 1 and farm.metric("harrow_logs_cut") == 0
    assert farm.metric("harrow_log_volume_bytes") == 50 * MIB
    assert 19 * MIB < farm.metric("harrow_log_volume_free_bytes") <= 20 * MIB
    assert farm.client(None, root="").get("/readyz").is_success
    jid = farm.submit(job("seq", "300000"))
    farm.wait(jid)
    assert len(kept_parts(farm.log(jid, 1), numbers(300_000))) == 1
    farm.kill_server()
    farm.start().wait_for_trouble("will be cut")
    assert farm.warnings() == ["warn"]
    farm.disk.make_room()
    farm.wait_until_well()
    assert farm.warnings() == ["warn", "recover"] and farm.metric("harrow_log_volume_low") == 0


def test_a_cut_log_goes_on_when_room_returns_though_its_task_prints_nothing(small_farm):
    farm = small_farm()
    farm.blade()
    farm.disk.fill(leaving=14 * MIB)
    jid = farm.submit(job("sh", "-c", f"seq 300000; {WAIT_FOR_GO}; seq 300000"))
    wait_until(lambda: farm.metric("harrow_log_dropped_bytes_total") > MIB)
    farm.disk.make_room()
    wait_until(lambda: farm.log(jid, 1).endswith("\n300000\n"))
    (farm.folder / "go").touch()
    farm.wait(jid)
    _, end = kept_parts(farm.log(jid, 1), 2 * numbers(300_000))
    assert len(end) > len(numbers(300_000))


def test_the_ends_of_thousands_of_cut_logs_share_a_bounded_memory(small_farm):
    farm, count, data = small_farm(megabytes=400, alone=True), 3000, b"x" * 70_000 + b"the end"
    farm.disk.fill(leaving=0)
    jid = farm.submit(job("render", frames=f"1-{count}"))
    with ScriptedBlade(farm, "node1", slots=count) as blade:
        keys = [blade.hear("run")["key"] for _ in range(count)]
        before = psutil.Process(farm.server.pid).memory_info().rss
        for first in range(0, count, 20):
            blade.say(*(output(key, data) for key in keys[first : first + 20]))
            for _ in range(20):
                blade.hear("logged")
        assert psutil.Process(farm.server.pid).memory_info().rss - before < 80 * MIB  # whole ends would take 188
        farm.disk.make_room()
        blade.say(*(result(key, output_size=len(data)) for key in keys))
        farm.wait(jid)
    assert all(kept_parts(farm.log(jid, tid), data.decode())[-1].endswith("the end") for tid in (1, count))
