"""Blades as processes of the server's machine."""

import os
import signal

from tests.elastic.watching import blade_processes, held_until, is_gone, wait_for_blades, wait_for_runs, wait_for_why
from tests.support import wait_until
from tests.support.processes import job


def pool(**blades):
    return {"pools": {"default": {"blades": blades}}}


def test_a_pool_grows_from_zero_gives_each_task_its_own_gpu_and_shrinks_back(start_farm, tmp_path):
    sizes = [{"name": "gpu", "slots": 2, "resources": {"gpus": 2, "memory": "1Gi"}}]
    farm = start_farm("--local-blades", settings=pool(sizes=sizes, maxIdleSeconds=0, wrapper=["env", "WRAPPED=yes"]))
    *shell, script, folder = held_until(tmp_path)
    command = [*shell, f'echo "$WRAPPED gpu$CUDA_VISIBLE_DEVICES"; {script}', folder]
    jid = farm.submit(job(steps=[{"name": "main", "frames": "1-2", "command": command, "resources": {"gpus": 1}}]))
    wait_for_runs(tmp_path, 2)
    assert len(blade_processes(farm.data)) == 1
    (tmp_path / "go").touch()
    assert farm.wait(jid)["phase"] == "Succeeded"
    assert all(f"yes gpu{gpu}" in farm.log(jid, 1) + farm.log(jid, 2) for gpu in (0, 1))
    wait_for_blades(farm, 0)
    assert not blade_processes(farm.data)


def test_a_killed_server_costs_no_render_and_the_next_one_adopts_and_ends_the_blade(start_farm, tmp_path):
    farm = start_farm("--local-blades", settings=pool(maxIdleSeconds=0))
    jid = farm.submit(job(*held_until(tmp_path)))
    [pid] = wait_for_runs(tmp_path)
    farm.kill_server()
    farm.start()
    wait_until(lambda: [blade["state"] for blade in farm.api.get("/blades").json()["items"]] == ["busy"])
    (tmp_path / "go").touch()
    assert farm.wait(jid)["phase"] == "Succeeded"
    assert wait_for_runs(tmp_path) == [pid]
    wait_for_blades(farm, 0)
    assert len(list((farm.data / "launchers").iterdir())) == 1
    assert not blade_processes(farm.data)


def test_the_task_of_a_dead_or_frozen_blade_runs_again_and_only_once_at_a_time(start_farm, tmp_path):
    farm = start_farm("--local-blades", settings=pool(max=1) | {"failures": {"sickSeconds": 2}})
    jid = farm.submit(job(*held_until(tmp_path)))
    for runs, number in enumerate([signal.SIGKILL, signal.SIGSTOP], 1):
        pid = wait_for_runs(tmp_path, runs)[-1]
        [blade] = blade_processes(farm.data)
        for process in [blade, *blade.children()] if number == signal.SIGSTOP else [blade]:
            os.kill(process.pid, number)
        wait_for_runs(tmp_path, runs + 1)
        assert is_gone(pid)
    (tmp_path / "go").touch()
    assert farm.wait(jid)["phase"] == "Succeeded"


def test_a_server_starts_no_local_blade_unless_told_and_says_so(start_farm):
    farm = start_farm(settings=pool())
    wait_for_why(farm, farm.submit(job("true")), "--local-blades")
    assert not list((farm.data / "launchers").iterdir())
