import os
import signal
import sys

import pytest

from tests.support import wait_until


def test_a_command_reports_its_output_and_exit_code(farm):
    result = farm.run("echo out; echo err >&2; cat; exit 3")
    assert (result["code"], result["log"]) == (3, "out\nerr\n")
    assert "cause" not in result


def test_a_deliberate_kill_is_not_blamed_on_memory(farm):
    result = farm.run("kill -9 $$")
    assert result["code"] == -9
    assert "cause" not in result


def test_a_command_gets_its_folder_and_variables_and_none_of_the_blades(farm, tmp_path):
    log = farm.run(["env"], cwd=str(tmp_path), env={"SHOT": "é=1"})["log"]
    variables = dict(line.split("=", 1) for line in log.splitlines())
    del variables["HARROW_ATTEMPT_ID"]
    assert variables == {"SHOT": "é=1", "FROM_IMAGE": "yes", "PATH": os.defpath, "PWD": str(tmp_path)}
    assert farm.run(["pwd", "-P"], cwd=str(tmp_path))["log"] == f"{tmp_path.resolve()}\n"
    assert farm.run(["printenv", "FROM_IMAGE"], env={"FROM_IMAGE": "no"})["log"] == "no\n"


def test_a_command_inherits_no_ignored_signal_and_no_open_file(engine):
    with open(os.devnull) as extra:
        engine.start_blade(pass_fds=[extra.fileno()], preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_IGN))
    masks = engine.run(["grep", "-E", "SigIgn|SigBlk", "/proc/self/status"])["log"].split()[1::2]
    assert [int(mask, 16) & 0x7FFFFFFF for mask in masks] == [0, 0]  # the C library keeps the next two for itself
    assert engine.run("ls /proc/$$/fd")["log"].split() == ["0", "1", "2"]


def test_the_program_is_found_by_the_commands_own_path(farm, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\necho found\n")
    (tmp_path / "tool").chmod(0o755)
    assert farm.run(["tool"], env={"PATH": str(tmp_path)})["log"] == "found\n"
    assert farm.run(["tool"], env={"PATH": "."}, cwd=str(tmp_path))["log"] == "found\n"


@pytest.mark.parametrize(
    ("argv", "fields", "reason"),
    [
        (["no-such-renderer"], {}, "no such program in PATH"),
        (["/etc/passwd"], {}, "Permission denied"),
        (["true"], {"cwd": "/no/such/folder"}, "Cannot enter the working folder /no/such/folder"),
        (["echo", "a\0b"], {}, "NUL"),
        (["true"], {"env": {"A=B": "1"}}, "name of a variable"),
        (["true"], {"gpus": 1}, "needs 1 GPU"),
        ([], {}, "empty"),
    ],
)
def test_a_command_that_cannot_start_says_why_in_its_log(farm, argv, fields, reason):
    result = farm.run(argv, **fields)
    assert (result["code"], result["cause"]) == (20002, "launch")
    assert reason in result["message"]
    assert reason in result["log"]


def test_odd_bytes_and_a_huge_line_arrive_unchanged(farm):
    key = farm.start(r"printf '\202\0'; head -c 10000000 /dev/zero")
    assert farm.result(key)["code"] == 0
    assert farm.logs[key] == b"\x82" + bytes(10_000_001)


def test_a_capped_log_keeps_its_start_and_end(farm):
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    gap = f"\n[harrow: {len(whole) - 1000} bytes of output were dropped here: the log reached its size limit]\n"
    assert farm.run(["seq", "100000"], max_output=1000)["log"] == whole[:500] + gap + whole[-500:]
    assert farm.run(["seq", "100000"], max_output=len(whole))["log"] == whole


def test_cpu_time_and_peak_memory_are_the_commands_own(farm):
    script = "import time\nb = b'x' * 100_000_000\nwhile time.process_time() < 0.2: pass"
    large = farm.run([sys.executable, "-S", "-c", script])
    assert 100e6 < large["peak_memory"] < 130e6
    assert large["cpu_seconds"] >= 0.19
    assert 0 < farm.run(["sleep", "0.5"])["peak_memory"] < 5e6
    assert farm.run(["true"])["peak_memory"] < 5e6


def test_progress_is_live_throttled_and_stays_in_a_native_log(farm):
    key = farm.start("seq -f 'TR_PROGRESS %g%%' 41; echo 'TR_EXIT_STATUS 5'; echo 'PROGRESS: 42%'; exec sleep 60")
    wait_until(lambda: [each for each in farm.seen("progress", key) if each["percent"] == 42])
    farm.send("stop", key=key)
    assert farm.result(key)["log"].endswith("TR_PROGRESS 41%\nTR_EXIT_STATUS 5\nPROGRESS: 42%\n")
    assert len(farm.seen("progress", key)) < 5


def test_a_repeated_run_and_unknown_orders_are_ignored(farm, tmp_path):
    script = f"echo ran >> {tmp_path}/ledger; echo started; exec sleep 60"
    key = farm.start(script)
    farm.start(script, key=key)
    farm.send("stop", key=("other", 1, 1))
    farm.send("invented-later", key=key)
    farm.printed(key)
    farm.send("stop", key=key)
    farm.result(key)
    assert (tmp_path / "ledger").read_text() == "ran\n"
    assert len(farm.seen("hello")) == 1


def test_commands_run_the_same_on_a_system_without_pidfd_or_spawn_with_a_folder(engine):
    older = """if True:
        import os, sys
        from harrow_blade import main, spawn
        del os.pidfd_open
        spawn._CAN_CHANGE_FOLDER = False
        sys.exit(main.main())
    """
    engine.start_blade(program=[sys.executable, "-c", older])
    result = engine.run("sleep 60 & pwd; exit 3", cwd="/")
    assert (result["code"], result["log"]) == (3, "/\n")
    assert engine.run("exec >&- 2>&-; sleep 0.1; exit 4")["code"] == 4
    assert "Cannot enter" in engine.run(["true"], cwd="/no/such/folder")["log"]


def test_each_task_gets_gpus_of_its_own(engine):
    engine.start_blade("--slots", 3, "--gpus", 3, env={"CUDA_VISIBLE_DEVICES": "4,5,6,7"})
    show = 'echo "<$CUDA_VISIBLE_DEVICES>"'
    holder = engine.start(f"{show}; exec sleep 60", gpus=2)
    assert engine.printed(holder) == ["<4,5>"]
    assert [engine.run(show, gpus=count)["log"] for count in (1, 1, 0)] == ["<6>\n", "<6>\n", "<>\n"]


def test_flags_reach_the_engine_and_the_wrapper_comes_first(engine):
    flags = "--pools a,b --exclude-pools c --provides k --bucket maya/big --cpu 1500 --memory 4096"
    engine.start_blade(*flags.split(), "--wrapper", '["echo", "in"]', env={"CUDA_VISIBLE_DEVICES": "0"})
    expected = {"pools": ("a", "b"), "excluded_pools": ("c",), "provides": ("k",), "bucket": ("maya", "big")}
    expected |= {"millicores": 1500, "memory": 4096, "gpus": 1, "name": "node12"}
    assert expected.items() <= engine.seen("hello")[0].items()
    assert engine.run(["render"])["log"] == "in render\n"
