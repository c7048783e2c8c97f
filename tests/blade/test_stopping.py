import fcntl
import os
import signal
import sys

import psutil
import pytest

from harrow_blade import memory
from tests.support import wait_until


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def agent_of(blade):
    (agent,) = psutil.Process(blade.pid).children()
    return agent


def test_no_descendant_survives_a_stop_and_only_then_comes_the_result(farm):
    stubborn = """sh -c 'trap "" TERM; echo $$; exec sleep 60'"""
    key = farm.start(f"{stubborn} & setsid {stubborn} & wait")
    pids = farm.printed(key, lines=2)
    farm.send("stop", key=key)
    assert farm.result(key)["cause"] == "stopped"
    assert not any(map(alive, pids))


@pytest.mark.parametrize("escape", ["", "setsid", "setsid env -i"])
def test_a_background_child_holding_the_output_ends_with_the_command(farm, escape):
    result = farm.run(f"{escape} sleep 60 & echo $!")
    assert result["code"] == 0
    assert not alive(result["log"])


def test_one_tasks_end_leaves_anothers_daemon_alone(farm):
    key = farm.start("(setsid sleep 60 & echo $!; setsid env -i sleep 60 & echo $!); echo 1; exec sleep 60")
    daemons = farm.printed(key, lines=3)[:2]
    assert not alive(farm.run("setsid sleep 60 & echo $!")["log"])
    assert all(map(alive, daemons))
    farm.send("stop", key=key)
    farm.result(key)
    assert not any(map(alive, daemons))


def test_time_limits_end_a_long_or_mute_task_and_spare_a_talkative_one(farm):
    long = farm.start(["sleep", "60"], max_seconds=0.2)
    mute = farm.start("echo waiting for a licence; sleep 60", max_silence_seconds=0.3)
    talkative = farm.start("for i in $(seq 15); do echo $i; sleep 0.1; done", max_silence_seconds=1)
    outcomes = [(result["code"], result.get("cause")) for result in map(farm.result, (long, mute, talkative))]
    assert outcomes == [(10111, "timeout"), (10112, "silence"), (0, None)]


def test_a_hung_program_path_stops_neither_heartbeats_nor_other_slots_and_can_be_stopped(farm, tmp_path):
    program = tmp_path / "on-a-dead-mount"
    program.write_text("#!/bin/sh\nsleep 60\n")
    program.chmod(0o755)
    with open(program) as holder:  # while a lease is held, the kernel hangs every other open of the file
        fcntl.fcntl(holder, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        key = farm.start([str(program)])
        wait_until(lambda: fcntl.fcntl(holder, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the launch to hang")
        heartbeats = len(farm.seen("heartbeat"))
        assert farm.run(["echo", "fine"])["log"] == "fine\n"
        farm.send("stop", key=key)
        result = farm.result(key)
        assert len(farm.seen("heartbeat")) > heartbeats + 3
    assert result["cause"] == "stopped"
    assert "is a mount dead?" in result["log"] + result["message"]
    wait_until(lambda: len(psutil.Process(farm.blades[0].pid).children(recursive=True)) == 1, "the late start to die")


def test_sigterm_finishes_the_work_and_exits_when_dismissed(engine):
    blade = engine.start_blade()
    key = engine.start("echo started; until [ -e go ]; do sleep 0.02; done")
    engine.printed(key)
    blade.terminate()
    wait_until(lambda: engine.seen("draining"))
    assert engine.run(["echo", "crossed"])["code"] == 0
    engine.send("dismiss")
    (engine.folder / "go").touch()
    assert blade.wait(10) == 0
    assert engine.result(key)["code"] == 0


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGXFSZ])
def test_a_dead_socket_or_a_full_file_is_no_order_to_drain(engine, number):
    agent_of(engine.start_blade()).send_signal(number)
    assert engine.run(["true"])["code"] == 0
    assert not engine.seen("draining")


def test_an_idle_blade_exits_when_dismissed(engine):
    blade = engine.start_blade()
    engine.send("dismiss")
    assert blade.wait(10) == 0


def test_an_idle_blade_without_an_engine_exits_at_sigterm(engine):
    blade = engine.start_blade()
    engine.go_away()
    blade.terminate()
    assert blade.wait(10) == 0


def test_one_interrupt_drains_and_a_second_stops_the_tasks(engine):
    blade = engine.start_blade(start_new_session=True)
    key = engine.start("echo $$; exec sleep 60")
    (pid,) = engine.printed(key)
    os.killpg(blade.pid, signal.SIGINT)  # as a terminal does
    wait_until(lambda: engine.seen("draining"))
    assert "Ctrl-C again" in engine.said()
    assert "stopping" not in engine.said()
    assert alive(pid)
    os.killpg(blade.pid, signal.SIGINT)
    assert engine.result(key)["cause"] == "stopped"
    engine.send("dismiss")
    assert blade.wait(10) == 0


@pytest.mark.parametrize("victim", ["agent", "supervisor"])
def test_renders_do_not_outlive_a_killed_blade(engine, victim):
    blade = engine.start_blade()
    agent = agent_of(blade)
    pids = engine.printed(engine.start("sleep 60 & echo $!; (setsid sleep 60 & echo $!); echo $$; wait"), lines=3)
    (agent if victim == "agent" else blade).kill()
    assert blade.wait(10) != 0
    wait_until(lambda: not any(map(alive, [*pids, agent.pid])), "the renders to die", 5)


def test_a_frozen_agent_is_ended_even_while_draining(engine):
    blade = engine.start_blade("--sick-seconds", 1)
    agent = agent_of(blade)
    (pid,) = engine.printed(engine.start("echo $$; exec sleep 60"))
    blade.terminate()
    wait_until(lambda: len(engine.seen("heartbeat")) > 6)  # a healthy agent outlasts the sick time
    agent.suspend()
    assert blade.wait(10) == 3
    assert not alive(pid)


def test_sigquit_ends_everything_at_once_even_a_frozen_agent(engine):
    blade = engine.start_blade()
    agent = agent_of(blade)
    (pid,) = engine.printed(engine.start("echo $$; exec sleep 60"))
    agent.suspend()
    blade.send_signal(signal.SIGQUIT)
    assert blade.wait(10) == 137
    assert not alive(pid)
    assert not alive(agent.pid)


def test_a_blade_can_go_with_the_process_that_started_it(engine):
    starter = engine.start_blade(
        "--exit-with-parent", program=["sh", "-c", '"$@" & wait', "sh", sys.executable, "-m", "harrow_blade"]
    )
    engine.printed(engine.start("echo started; exec sleep 60"))
    pids = [each.pid for each in psutil.Process(starter.pid).children(recursive=True)]
    starter.kill()
    wait_until(lambda: not any(map(alive, pids)), "the blade and its task to go", 5)


def test_in_a_pod_the_kernel_kills_commands_before_the_blade(engine):
    engine.start_blade(env={"KUBERNETES_SERVICE_HOST": "kubernetes"})
    script = "until [ $(cat /proc/$$/oom_score_adj) = 1000 ]; do sleep 0.01; done"
    assert engine.run(script, max_seconds=5)["code"] == 0


@pytest.mark.parametrize("layout", ["oom_kill_disable 0\nunder_oom 0\noom_kill {}\n", "oom 9\noom_kill {}\n"])
def test_each_out_of_memory_kill_is_blamed_on_one_attempt(tmp_path, monkeypatch, layout):
    file = tmp_path / "counter"
    file.write_text(layout.format(4))
    monkeypatch.setattr(memory, "_counter_paths", lambda: [tmp_path / "absent", file])
    counter = memory.OomCounter()
    start = counter.read()
    assert not counter.claim(start)
    file.write_text(layout.format(5))
    assert [counter.claim(start), counter.claim(start)] == [True, False]
