import subprocess

import pytest

from harrow.errors import Forbidden, Invalid
from harrow_api.tractor.admission import passwords, sessions
from harrow_api.tractor.admission.crews import role_of
from harrow_engine.farm.farm import Farm
from harrow_engine.settings import Settings
from tests.support.processes import HARROW, job
from tests.tractor.client import call, spool
from tests.tractor.control.script_client import PAUSED, Script, get, obscured


def test_the_tests_obscure_a_password_as_the_real_client_does():
    assert obscured("0123456789abcdef", "secret") == "303132333435363738396162636465667c31343335343531343135313431"


def test_without_passwords_a_name_is_enough_and_logging_out_ends_the_session(open_farm):
    script = Script(open_farm, "zoë b")
    assert script.login_step("monitor?q=loginscheme").data == {"rc": 0, "validation": ""}
    assert (script.login["login"], script.login["user"], script.login["host"]) == ("ok", "zoë b", "127.0.0.1")
    assert len(script.tsid) <= 35 and script.tsid.isalnum()
    script.ok("ctrl", "status")
    script.ok("monitor", "logout", user="zoë b")
    assert script.send("ctrl", "status").status == 403


def test_a_password_gives_the_role_of_the_users_crew_from_any_network(guarded_farm):
    own, other = (guarded_farm.submit(job("true", owner=owner, paused=True)) for owner in ("alice", "bob"))
    alice, wendy, ada = (Script(guarded_farm, it, f"{it}'s secret", "127.0.0.2") for it in ("alice", "wendy", "ada"))
    assert wendy.login["crews"] == ["ValidLogins", "Wranglers"]
    alice.ok("queue", "jattr", jid=own, set_priority=3)
    assert alice.send("queue", "jattr", jid=other, set_priority=3).status == 403
    wendy.ok("queue", "jattr", jid=other, set_priority=3)
    assert wendy.send("ctrl", "reconfigure").status == 403
    ada.ok("ctrl", "reconfigure")
    [log] = alice.ok("monitor", "tasklogs", jid=own, tid=1)["LoggingRedirect"]
    assert get(guarded_farm.port, log, source="127.0.0.2").status == 200
    assert get(guarded_farm.port, log.partition("?")[0], source="127.0.0.2").status == 401


def test_with_passwords_spooling_needs_none_and_a_bare_name_wrangles_nothing(guarded_farm):
    jid = spool(guarded_farm.port, PAUSED)
    assert call(guarded_farm.port, f"queue?q=jdelete&jid={jid}&user=wendy").status == 403
    assert call(guarded_farm.port, f"queue?q=jdelete&jid={jid}&user=alice").status == 200


@pytest.mark.parametrize(("user", "password"), [("alice", "wrong"), ("nobody", "alice's secret"), ("alice", None)])
def test_a_refusal_is_a_200_with_a_null_tsid(guarded_farm, user, password):
    login = Script(guarded_farm, user, password).login
    assert (login["rc"], login["login"], login["tsid"]) == (1, "denied", None)


def test_a_challenge_works_once_and_only_if_the_farm_made_it(guarded_farm):
    script = Script(guarded_farm, "alice", "alice's secret")
    assert script.tsid and script.login_step(script.login_target).data["tsid"] is None
    for answer in obscured("0" * 128, "alice's secret"), "zz", "ff":
        assert script.login_step(f"monitor?q=login&user=alice&c={answer}").data["tsid"] is None


def test_a_page_cannot_try_passwords(guarded_farm):
    assert get(guarded_farm.port, "/Tractor/monitor?q=gentoken", {"Referer": "http://page.example/"}).status == 403


def test_a_token_serves_as_a_password_until_it_is_revoked(guarded_farm):
    script = Script(guarded_farm, "root", guarded_farm.new_token("pipeline", "wrangler"))
    assert script.login["user"] == "pipeline"
    script.ok("queue", "jattr", jid=spool(guarded_farm.port, PAUSED), set_priority=1)
    guarded_farm.api.delete("/tokens/pipeline").raise_for_status()
    guarded_farm.new_token("pipeline", "admin")
    assert script.send("ctrl", "status").status == 403
    assert Script(guarded_farm, "root", (guarded_farm.data / "blade-token").read_text().strip()).tsid is None


def test_a_session_is_stored_hashed_outlives_a_restart_and_ends_with_its_password(guarded_farm):
    file = guarded_farm.folder / "passwords"
    subprocess.run([HARROW, "password", file, "carol", "--password", "first"], check=True)
    script = Script(guarded_farm, "carol", "first")
    guarded_farm.kill_server()
    assert not any(script.tsid.encode() in it.read_bytes() for it in guarded_farm.data.glob("harrow.db*"))
    guarded_farm.start()
    script.ok("ctrl", "status")
    passwords.set_password(file, "carol", "second")
    assert script.send("ctrl", "status").status == 403
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_list_keeps_the_newest_jobs_under_the_sites_cap(guarded_farm):
    jids = [spool(guarded_farm.port, PAUSED, owner="capped") for _ in range(3)]
    script = Script(guarded_farm, "root", guarded_farm.token)
    listed = script.ok("monitor", "jobs", owner="capped")
    assert list(listed["users"]["capped"]) == [str(jid) for jid in jids[1:]]
    assert listed["recordlimit"] == {"limit": 2, "visible": 2, "truncated": 1}
    assert [len(script.select("job", "owner=capped", limit=limit)) for limit in ("NULL", 0)] == [2, 3]


def test_an_address_that_keeps_guessing_is_stopped(guarded_farm):
    guesses = (Script(guarded_farm, "ada", "guess", "127.0.0.3").login["msg"] for _ in range(22))
    assert any("too many wrong passwords" in message for message in guesses)


def test_sessions_lapse_and_a_flood_of_them_pushes_out_only_its_own_kind(monkeypatch):
    now = [0.0]
    farm = Farm(Settings(), lambda: now[0])
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    used, idle = (sessions.begin(farm, "alice", "password", "") for _ in range(2))
    for _ in range(10):
        sessions.begin(farm, "anyone", "none", "")
    assert len(farm.documents[sessions.KIND]) == 5
    for _ in range(2):
        now[0] += sessions.IDLE_SECONDS - 1
        assert sessions.find(farm, used)
    assert not sessions.find(farm, idle)
    sessions.begin(farm, "anyone", "none", "")
    assert len(farm.documents[sessions.KIND]) == 2


def test_a_password_file_may_be_saved_by_any_editor_and_a_fault_names_its_line(tmp_path):
    file = tmp_path / "passwords"
    passwords.set_password(file, "zoë", "secret")
    stored = passwords.stored_hash(file, "zoë")
    file.write_bytes(f"\ufeff# artists\r\n\r\n zoë : {stored} \r\n".encode())
    assert passwords.stored_hash(file, "zoë") == stored != ""
    file.write_text("\nalice:in the clear\n")
    with pytest.raises(Invalid, match="line 2") as fault:
        passwords.stored_hash(file, "alice")
    assert "in the clear" not in str(fault.value)
    with pytest.raises(Invalid, match="ASCII"):
        passwords.set_password(file, "alice", "пароль")


def test_crews_nest_and_may_loop():
    crews = {"ValidLogins": ["fx"], "fx": ["alice", "ValidLogins"], "Administrators": ["ada"]}
    assert (role_of(crews, "alice"), role_of(crews, "ada")) == ("user", "admin")
    assert role_of({"ValidLogins": ["@syslogins"]}, "anyone") == "user"
    for outsider in "bob", "fx":
        with pytest.raises(Forbidden, match="ValidLogins"):
            role_of(crews, outsider)
