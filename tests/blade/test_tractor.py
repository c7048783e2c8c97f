import os
import sys

import pytest

from harrow_blade.tractor import builtin
from tests.support import wait_until

LAUNCH = {
    "cid": 5,
    "projects": ["train", "ads"],
    "spool_host": "ws1",
    "spool_address": "192.0.2.7",
    "spool_uuid": "abc",
    "dirmaps": [("X:/prj", "/mnt/prj"), ("X:/", "/mnt/x/")],
}


def spooled(farm, command, tractor=None, **fields):
    return farm.run(command, tractor=LAUNCH | (tractor or {}), **fields)


def variables(farm, **tractor):
    return dict(line.split("=", 1) for line in spooled(farm, ["env"], tractor)["log"].splitlines())


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("-o=%D(X:/prj/a (1)\\b).exr", "-o=/mnt/prj/a (1)\\b.exr"),
        ("%D(X:/other)", "/mnt/x/other"),
        ("%D(x:/prj)", "x:/prj"),
        ("$SHOT ${SHOT}x $FROM_IMAGE $UNKNOWN $$SHOT $HARROW_TOKEN", "010 010x yes $UNKNOWN $SHOT $HARROW_TOKEN"),
        ("%D(X:/prj/$CODE)", "/mnt/prj/7"),
        ("%j %J", "7 7"),
        ("%t %c", "{tid} 5"),
        ("%n", "2"),
        ("%h %s", "node12 node12"),
        ("%H", "-T=/J7/T{tid}/C5\n-h\nnode12"),
        ("%r %i %R %q %Y", "0 0 0 1.0 0"),
        ("%x", "Active"),
        ("%% %%j %04d 5%", "% %j %04d 5%"),
    ],
)
def test_substitutions(farm, word, expected):
    result = spooled(farm, ["printf", "%%s\n", word], env={"SHOT": "010", "CODE": "%j"}, slots=2)
    assert result["log"] == expected.format(tid=result["key"][1]) + "\n"


def test_a_later_attempt_knows_that_it_resumes(farm):
    assert spooled(farm, ["echo", "%r %R %i"], {"resumes": 2, "retried": True})["log"] == "2 2 1\n"


def test_a_native_command_gets_no_substitutions(farm):
    assert farm.run(["echo", "%j $PATH %D(a)"])["log"] == "%j $PATH %D(a)\n"


def test_a_program_name_is_split_before_an_option_or_a_path(farm):
    assert spooled(farm, ["echo -n", "a"])["log"] == "a"
    assert spooled(farm, ["echo /a b"])["log"] == "/a b\n"


def test_tractors_variables(farm):
    seen = variables(farm)
    assert int(seen["TR_ENV_TID"]) == farm.seen("result")[-1]["key"][1]
    assert seen.items() >= {
        ("TR_ENV_JID", "7"),
        ("TR_ENV_CID", "5"),
        ("TR_ENV_JOB_PROJECT", "train ads"),
        ("TR_ENV_KEY", ""),
        ("TR_SPOOLHOST", "ws1"),
        ("TR_SPOOLADDR", "192.0.2.7"),
        ("TR_SPOOLUUID", "abc"),
        ("REMOTEHOST", "ws1"),
        ("TR_ENV_TRACTOR_ROOT", sys.prefix),
        ("TRACTOR_JOB_OWNER", "alice"),
        ("TRACTOR_ENGINE", f"localhost:{farm.port}"),
    }


def test_environment_keys_apply_after_the_default_and_unknown_ones_are_ignored(farm):
    rules = [(["prman-*"], {"RMANTREE": "$ROOT/prman", "PATH": "@+:$RMANTREE/bin"}), (["default"], {"ROOT": "/opt"})]
    seen = variables(farm, env_keys=["nuke", "prman-24.1"], env_key_rules=rules)
    assert (seen["PATH"], seen["TR_ENV_KEY"]) == (f"{os.defpath}:/opt/prman/bin", "default,prman-24.1")


@pytest.mark.parametrize("keys", [["setenv A=x B y C"], ["setenv", "A=x", "B", "y", "C"]])
def test_setenv(farm, keys):
    assert variables(farm, env_keys=keys).items() >= {("A", "x"), ("B", "y"), ("C", "1")}


def test_a_message_goes_to_standard_input_whether_or_not_it_is_read(farm):
    assert spooled(farm, ["cat"], {"stdin": "é" * 100_000})["log"] == "é" * 100_000 + "\n"
    assert spooled(farm, ["true"], {"stdin": "é" * 100_000})["code"] == 0


def test_a_command_runs_even_if_its_folder_cannot_be_entered(farm):
    result = spooled(farm, ["echo", "ran"], cwd="/no/such/folder")
    assert result["code"] == 0
    assert result["log"].startswith("[harrow: Cannot enter the working folder /no/such/folder")
    assert result["log"].endswith("]\nran\n")


def test_a_stop_interrupts_before_it_terminates(farm):
    script = "trap 'echo INT' INT; trap 'echo TERM; exit 1' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    key = farm.start(script, tractor={})
    farm.printed(key)
    farm.send("stop", key=key)
    assert farm.result(key)["log"] == "ready\nINT\nTERM\n"


@pytest.mark.parametrize(
    ("script", "code"),
    [("echo TR_EXIT_STATUS 0; exit 9", 0), ("echo ALF_EXIT_STATUS -4 >&2", -4), ("printf 'TR_EXIT_STATUS 3'", 3)],
)
def test_a_declared_exit_status_replaces_the_real_one(farm, script, code):
    result = spooled(farm, script)
    assert (result["code"], result["log"]) == (code, "")


def test_a_process_that_lingers_after_its_exit_status_can_be_ended(farm):
    result = spooled(farm, "echo TR_EXIT_STATUS 0; exec sleep 600", {"exit_status_terminates": True})
    assert (result["code"], result.get("cause")) == (0, None)


def expansions(farm, key):
    return [(each["number"], each["siblings"], each["script"]) for each in farm.seen("expansion", key)]


def test_expand_takes_standard_output_and_logs_standard_error(farm):
    result = spooled(farm, "echo TR_PROGRESS 50; echo Task a; echo note >&2", {"expand": "1"})
    assert (result["code"], result["log"]) == (0, "note\n")
    assert expansions(farm, result["key"]) == [(0, False, b"Task a\n")]


def test_expand_reads_and_deletes_a_file(farm, tmp_path):
    result = spooled(farm, "echo Task a > more.alf; echo hi", {"expand": "more.alf"}, cwd=str(tmp_path))
    assert (result["log"], expansions(farm, result["key"])) == ("hi\n", [(0, False, b"Task a\n")])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "expand", "code", "reason"),
    [
        ("true", "1", 20003, "it is empty"),
        ("true", "absent.alf", 20003, "No such file"),
        ("head -c 15000000 /dev/zero", "1", 20003, "14 MiB"),
        ("echo 'TR_EXPAND_CHUNK \"absent.alf\"'", "", 20003, "No such file"),
        ("echo Task a; echo broke >&2; exit 2", "1", 2, "broke"),
    ],
)
def test_a_failed_expansion_adds_nothing(farm, script, expand, code, reason):
    result = spooled(farm, script, {"expand": expand})
    assert (result["code"], expansions(farm, result["key"])) == (code, [])
    assert reason in result["log"]


def test_chunks_are_sent_while_the_command_runs(farm, tmp_path):
    script = """for n in a b; do echo Task $n > $n; echo TR_EXPAND_CHUNK '"'$n'"'; done; exec sleep 60"""
    key = farm.start(script, tractor={}, cwd=str(tmp_path))
    wait_until(lambda: len(expansions(farm, key)) == 2)
    assert expansions(farm, key) == [(0, True, b"Task a\n"), (1, True, b"Task b\n")]
    assert not list(tmp_path.iterdir())
    farm.send("stop", key=key)
    assert farm.result(key)["log"] == ""


def test_built_in_file_actions_need_no_programs(farm, tmp_path):
    def file(*words):
        result = spooled(farm, ["TractorBuiltIn", "fILE", *words], cwd=str(tmp_path), env={"PATH": "/nowhere"})
        return result["code"], result["log"]

    (tmp_path / "a[1].rib").write_text("scene")
    os.utime(tmp_path / "a[1].rib", (1000, 1000))
    assert file("mkdir", "x/y", "x") == file("copy", "a[1].r?b", "x") == (0, "")
    assert (tmp_path / "x/a[1].rib").stat().st_mtime == 1000
    assert file("list", "x") == (0, "a[1].rib\ny\n")
    assert file("delete", "*.exr") == (1, "TractorBuiltIn fILE delete: no files to delete\n")
    assert file("delete", ".")[0] == 1
    assert file("Delete", "x", "*.rib", "absent") == (0, "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("root", ["/", "//", "/tmp/.."])
def test_the_built_in_refuses_to_delete_the_root(monkeypatch, root):
    monkeypatch.setattr(builtin.shutil, "rmtree", pytest.fail)
    with pytest.raises(ValueError, match=r"refusing to delete /$"):
        builtin.run(["File", "delete", root])


@pytest.mark.parametrize(
    ("words", "code", "log"),
    [
        (["Echo", "a", "B"], 0, "a B\n"),
        (["PrintEnv", "TR_ENV_JID"], 0, "7\n"),
        (["printenv"], 0, "TR_ENV_JID=7\n"),
        (["System", "echo {1..3}; exit 4"], 4, "1 2 3\n"),
        (["Dance"], 1, "expected File"),
    ],
)
def test_other_built_ins(farm, words, code, log):
    result = spooled(farm, ["TractorBuiltIn", *words])
    assert result["code"] == code
    assert log in result["log"]


def test_the_built_in_sleeps(farm):
    assert spooled(farm, ["TractorBuiltIn", "Sleep", "60"], max_seconds=0.3)["cause"] == "timeout"
