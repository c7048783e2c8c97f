"""A log stays right when output comes twice or the file changes under it."""

import sqlite3
from contextlib import closing

import pytest

from tests.logs.small_farm import MIB, kept_parts, numbers
from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import wait_until
from tests.support.processes import WAIT_FOR_GO, job


@pytest.mark.parametrize("room_returns", [False, True])
def test_the_end_of_a_cut_log_outlasts_the_server(small_farm, room_returns):
    """The last byte is one at which the server tells the blade what it may forget."""
    farm, printed = small_farm(), numbers(400_000)[: 2 * MIB]
    farm.blade()
    farm.disk.fill(leaving=14 * MIB)
    jid = farm.submit(job("sh", "-c", f"seq 400000 | head -c {2 * MIB}; {WAIT_FOR_GO}; exit 1"))
    wait_until(lambda: farm.losses(jid))
    start = farm.log(jid, 1).partition("\n\n")[2].partition("\n[harrow")[0]
    wait_until(lambda: farm.metric("harrow_log_dropped_bytes_total") == 2 * MIB - len(start) - 2**16)
    for _ in range(2):
        farm.status(jid)
        farm.kill_server()
        farm.start()
        wait_until(lambda: farm.api.get("/blades/blade1").json()["state"] != "sick")
    if room_returns:
        farm.disk.make_room()
    (farm.folder / "go").touch()
    farm.wait(jid)
    log = farm.log(jid, 1)
    assert [len(part) for part in kept_parts(log, printed)] == [len(start), 2**16]
    assert log.count("the log is cut here") == len(farm.losses(jid)) == 1


def test_a_log_that_went_on_after_a_cut_takes_resent_output_once_from_a_new_server(small_farm):
    farm, printed = small_farm(), numbers(400_000).encode()
    farm.disk.fill(leaving=14 * MIB)
    jid = farm.submit(job("render"))
    with ScriptedBlade(farm, "node1") as blade:
        key = blade.hear("run")["key"]
        blade.say(output(key, printed[:MIB]))
        blade.hear("logged")
        farm.disk.make_room()
        blade.say(output(key, printed[MIB : 2 * MIB], MIB))
        blade.hear("logged")
        farm.kill_server()
    with ScriptedBlade(farm.start(), "node1", attempts=[(key, 1)]) as blade:
        blade.say(output(key, printed[MIB // 2 :], MIB // 2), result(key, output_size=len(printed)))
        blade.hear("acknowledge")
    _, end = kept_parts(farm.log(jid, 1), printed.decode())
    assert len(end) == len(printed) - MIB + 2**16


@pytest.mark.parametrize("cut", [True, False])
def test_a_server_that_dies_between_a_footer_and_its_commit_leaves_one_footer(small_farm, cut):
    farm, printed = small_farm(alone=True), numbers(200_000).encode()
    if cut:
        farm.disk.fill(leaving=4 * MIB)
        farm.wait_for_trouble("being cut")  # or its event would be the commit that waits
    jid = farm.submit(job("render"))
    with ScriptedBlade(farm, "node1") as blade, closing(sqlite3.connect(farm.data / "harrow.db")) as store:
        key = blade.hear("run")["key"]
        farm.status(jid)
        store.execute("BEGIN IMMEDIATE")
        blade.say(output(key, printed), result(key, 3, len(printed)))
        wait_until(lambda: farm.file(jid).exists() and farm.file(jid).read_text().endswith("exit code: 3]====\n"))
        before = kept_parts(farm.file(jid).read_text(), printed.decode())
        farm.kill_server()
    assert farm.start().status(jid)["phase"] == "Running"
    with ScriptedBlade(farm, "node1", attempts=[(key, 1)]) as blade:
        blade.say(output(key, printed), result(key, 3, len(printed)))
        blade.hear("acknowledge")
    assert list(map(len, kept_parts(farm.log(jid, 1), printed.decode()))) == list(map(len, before))
    assert len(before) == 1 + cut


@pytest.mark.parametrize("clear", [lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
def test_a_log_that_someone_clears_to_make_room_goes_on_without_a_hole(small_farm, clear):
    farm = small_farm()
    farm.blade()
    jid = farm.submit(job("sh", "-c", f"seq 100000; {WAIT_FOR_GO}; echo done"))
    wait_until(lambda: farm.log(jid, 1).endswith("\n100000\n"))
    clear(farm.file(jid))
    (farm.folder / "go").touch()
    farm.wait(jid)
    assert kept_parts(farm.log(jid, 1), numbers(100_000) + "done\n") == ["", "done\n"]
