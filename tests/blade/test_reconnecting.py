import os
import ssl
from contextlib import closing

import pytest

from tests.chaos.relay import Relay
from tests.support import wait_until
from tests.support.tls import self_signed

WAIT_FOR_GO = "echo started; until [ -e go ]; do sleep 0.02; done"


def test_a_result_is_sent_again_until_it_is_acknowledged(engine):
    engine.acknowledging = False
    engine.start_blade()
    key = engine.start(["echo", "Task a"], slots=2, tractor={"expand": "1"})
    engine.result(key)
    engine.send("stop", key=key)
    for count in (2, 3):
        engine.go_away()
        assert engine.come_back()["attempts"] == ((key, 2),)
        wait_until(lambda count=count: len(engine.seen("result", key)) == count)
    assert {(each["code"], each.get("cause")) for each in engine.seen("result")} == {(0, None)}
    assert [each["number"] for each in engine.seen("expansion")] == [0, 0, 0]
    engine.send("acknowledge", key=key)
    engine.go_away()
    assert engine.come_back()["attempts"] == ()
    assert len({each["instance"] for each in engine.seen("hello")}) == 1


def render_during_an_outage(engine, **variables):
    engine.start_blade(env=variables)
    key = engine.start(f"{WAIT_FOR_GO}; seq 1000000; touch finished")
    engine.printed(key)
    engine.go_away()
    engine.logs.clear()
    (engine.folder / "go").touch()
    wait_until((engine.folder / "finished").exists, "the render to go on")
    engine.come_back()
    return engine.result(key), "started\n" + "".join(f"{number}\n" for number in range(1, 1_000_001))


def test_a_result_that_a_hello_named_is_sent_even_if_its_earlier_acknowledgement_comes_first(engine):
    """The engine counts what a hello names as taking a slot, until it hears the result."""
    engine.start_blade()
    engine.acknowledging = False
    key = engine.start("true")
    engine.result(key)
    engine.with_welcome = [{"type": "acknowledge", "key": key}]
    engine.socket.close()
    wait_until(lambda: len(engine.seen("result", key)) == 2, "the result again", 10)


def test_output_from_an_outage_arrives_whole(engine):
    result, printed = render_during_an_outage(engine)
    assert result["code"] == 0
    assert result["log"].splitlines() == printed.splitlines()


def test_with_nowhere_to_spill_the_render_goes_on_and_the_log_says_what_it_lacks(engine):
    result, printed = render_during_an_outage(engine, HARROW_SPILL_DIR="/no/such/folder")
    assert result["code"] == 0
    start, rest = result["log"].split("\n[harrow: ")
    note, end = rest.split("]\n")
    assert printed.startswith(start)
    assert printed.endswith(end)
    assert len(start) + int(note.split()[0]) + len(end) == len(printed)


def test_with_nowhere_to_spill_a_present_engine_gets_everything(engine):
    engine.start_blade(env={"HARROW_SPILL_DIR": "/no/such/folder"})
    assert engine.run(["head", "-c", "20000000", "/dev/zero"])["output_size"] == 20_000_000


def test_unconfirmed_output_in_flight_is_bounded(engine):
    engine.acknowledging = False
    engine.start_blade()
    key = engine.start("head -c 5000000 /dev/zero; touch finished")
    wait_until((engine.folder / "finished").exists)
    engine.run(["true"])
    assert len(engine.logs[key]) == 2**20


def test_a_connection_that_goes_silent_is_replaced(engine):
    with closing(Relay(lambda: engine.port)) as relay:
        engine.start_blade(env={"HARROW_URL": f"http://127.0.0.1:{relay.port}"})
        wait_until(lambda: engine.seen("heartbeat"))
        relay.flowing.clear()
        wait_until(lambda: "stopped answering" in engine.said())
        relay.flowing.set()
        wait_until(lambda: len(engine.seen("hello")) == 2, "a reconnect")


def test_a_wrong_token_ends_an_idle_blade_with_the_reason(engine):
    assert engine.start_blade(env={"HARROW_TOKEN": "wrong"}, wait=False).wait(10) == 1
    assert "token was not accepted" in engine.said()


def test_a_refusal_ends_the_blade_only_when_it_is_final(engine):
    engine.refusal = {"type": "refusal", "message": "name in use", "final": False}
    blade = engine.start_blade()
    wait_until(lambda: len(engine.seen("hello")) > 1)
    engine.refusal = {"type": "refusal", "message": "protocol too old", "final": True}
    assert blade.wait(10) == 1
    assert "protocol too old" in engine.said()


def test_a_refused_blade_keeps_its_render_and_reads_its_token_again(engine):
    token = engine.folder / "token"
    token.write_text("secret\n")
    engine.start_blade("--token-file", token, "--give-up-seconds", 5, env={"HARROW_TOKEN": ""})
    key = engine.start(WAIT_FOR_GO)
    engine.printed(key)
    engine.token = "rotated"
    engine.go_away(status=None)
    wait_until(lambda: engine.denied > 2)
    token.write_bytes(b"\xef\xbb\xbfrotated\r\n")
    (engine.folder / "go").touch()
    assert engine.result(key)["code"] == 0


def test_an_idle_blade_gives_up_on_an_absent_engine_when_told_to(engine):
    engine.status = 503
    assert engine.start_blade("--give-up-seconds", 0.2, wait=False).wait(10) == 1
    assert "giving up" in engine.said()


def test_a_blade_gives_up_a_result_only_once_it_is_draining_and_its_commands_have_ended(engine):
    blade = engine.start_blade("--give-up-seconds", 0.1)
    engine.printed(engine.start(WAIT_FOR_GO + "; touch finished"))
    engine.go_away()
    blade.terminate()
    denied = engine.denied
    wait_until(lambda: engine.denied >= denied + 4, "the blade to keep trying")
    (engine.folder / "go").touch()
    assert blade.wait(30) == 1
    assert (engine.folder / "finished").exists() and "giving up" in engine.said()


def test_https_is_verified(make_engine, tmp_path):
    certificate, key = self_signed(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    engine = make_engine(tls=tls)
    engine.start_blade(wait=False)
    wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in engine.said())
    engine.start_blade("--ca-file", certificate)
    padding = {f"V{number}": os.urandom(20_000).hex() for number in range(5)}  # many TLS records in one frame
    assert engine.run("head -c 5000000 /dev/zero", env=padding)["output_size"] == 5_000_000


@pytest.mark.parametrize(
    ("flags", "variables", "complaint"),
    [
        ([], {"HARROW_URL": "farm:8080"}, "set HARROW_URL"),
        ([], {"HARROW_TOKEN": ""}, "set HARROW_TOKEN"),
        (["--slots", "0"], {}, "the least is 1"),
        (["--wrapper", "rez env"], {}, "not a JSON list"),
        (["--gpus", "2"], {"CUDA_VISIBLE_DEVICES": "0"}, "names only 1"),
    ],
)
def test_bad_settings_are_refused_by_name(engine, flags, variables, complaint):
    assert engine.start_blade(*flags, env=variables, wait=False).wait(10) == 2
    assert complaint in engine.said()
