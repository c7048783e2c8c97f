import pytest

from tests.support.processes import job
from tests.tractor.client import call, exchange, request, spool, try_spool
from tests.tractor.control.script_client import PAUSED, Script, as_admin, get

CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"


@pytest.fixture(scope="module")
def jid(open_farm):
    return spool(open_farm.port, PAUSED)


def doors(jid):
    yield "/Tractor/monitor?q=jobs"
    yield "/Tractor/monitor?q=login&user=alice"
    yield f"/Tractor/queue?q=jattr&jid={jid}&set_pause=0&user=alice"
    yield "/Tractor/spool?jobOwner=alice"
    yield "/Tractor/config?file=crews.config"
    yield f"/tractor/cmd-logs/alice/J{jid}/T1.log"


def test_another_address_is_refused_and_told_which_setting_admits_it(open_farm, jid):
    for path in doors(jid):
        reply = get(open_farm.port, path, source="127.0.0.2")
        assert reply.status in (401, 403)
        assert "127.0.0.2" in reply.text and "tractor.trustedNetworks" in reply.text


def test_a_trusted_network_does_not_open_the_native_api(open_farm, jid):
    assert get(open_farm.port, f"/tractor/cmd-logs/alice/J{jid}/T1.log").status == 200
    assert get(open_farm.port, "/api/v1/jobs").status == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://page.example"},
        {"Origin": "null"},
        {"Origin": "*"},
        {"Referer": "http://page.example/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"User-Agent": CHROME, "Accept": "image/*"},
        {"Accept-Language": "en"},
        {"Host": "rebound.example"},
        {"Host": "tractor-engine.page.example:80"},
        {"Host": "127.0.0.1.page.example"},
        {"Forwarded": "for=203.0.113.9"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
    ],
    ids=lambda headers: "{}={:.20}".format(*next(iter(headers.items()))),
)
def test_a_page_or_a_proxy_on_a_trusted_network_can_neither_spool_change_nor_read(open_farm, jid, headers):
    for path in doors(jid):
        reply = get(open_farm.port, path, headers)
        assert reply.status in (401, 403), path
        assert "access-control-allow-origin" not in reply.head.lower()
    assert open_farm.status(jid)["phase"] == "Paused"


@pytest.mark.parametrize("host", ["tractor-engine", "farm:80", "[::1]:80", "farm.studio.example:8", "h.harrow.svc"])
def test_the_farms_own_names_are_admitted(open_farm, host):
    assert get(open_farm.port, "/Tractor/ctrl?q=status", {"Host": host}).status == 200


def test_tractors_own_client_may_call_the_farm_by_any_name(open_farm):
    assert call(open_farm.port, "ctrl?q=status", headers={"Host": "unlisted.example:80"}).status == 200
    assert "tractor.allowedHosts" in get(open_farm.port, "/Tractor/ctrl?q=status", {"Host": "unlisted.example"}).text


def test_a_page_of_a_named_origin_is_admitted(open_farm):
    reply = get(open_farm.port, "/Tractor/monitor?q=jobs", {"Origin": "http://tools.example", "User-Agent": CHROME})
    assert reply.status == 200 and "access-control-allow-origin: http://tools.example" in reply.head.lower()


def test_a_session_without_a_password_is_worth_nothing_elsewhere(open_farm):
    script = Script(open_farm)
    script.source = "127.0.0.2"
    assert script.send("monitor", "jobs").status == 403


def test_a_bearer_token_works_from_anywhere_except_a_blades(open_farm):
    def status(token):
        headers = {"Authorization": f"Bearer {token}", "Via": "1.1 proxy"}
        return exchange(open_farm.port, request(0, "monitor?q=jobs", headers=headers), source="127.0.0.2").status

    assert status(open_farm.token) == 200
    assert status("wrong") == status((open_farm.data / "blade-token").read_text().strip()) == 403


@pytest.mark.parametrize("user", ["alice", "wendy"])
def test_without_credentials_only_jobs_spooled_that_way_can_be_changed(open_farm, user):
    native = open_farm.submit(job("true", owner="alice", paused=True))
    with_token = call(
        open_farm.port,
        "spool?jobOwner=alice",
        PAUSED,
        "application/tractor-spool",
        {"Authorization": f"Bearer {open_farm.token}"},
    ).data["jid"]
    script = Script(open_farm, user)
    for jid in native, with_token:
        for verb in "jattr", "cattr", "jinterrupt", "jrestart", "tretry", "tskip", "jretire":
            reply = script.send("queue", verb, jid=jid, tid=1, cid=1, set_service="x")
            assert reply.status == 403 and "password" in reply.data["msg"], verb
    assert as_admin(open_farm, f"queue?q=jretire&jid={native}").status == 200
    assert script.send("queue", "jrestore", jid=native).status == 403


def test_a_job_is_its_owners_and_the_wranglers(open_farm, jid):
    assert Script(open_farm, "bob").send("queue", "jattr", jid=jid, set_priority=1).status == 403
    assert call(open_farm.port, f"queue?q=jattr&jid={jid}&set_priority=1", headers={"Cookie": None}).status == 403
    Script(open_farm, "wendy").ok("queue", "jattr", jid=jid, set_priority=2)


def test_blades_and_settings_take_a_password_whatever_the_crew(open_farm):
    wendy = Script(open_farm, "wendy")
    assert wendy.send("ctrl", "battribute", b="blade1", nimby=1).status == 403
    assert wendy.send("queue", "ejectall", blade="blade1").status == 403
    assert wendy.send("btrack", "delist", id="blade1").status == 403
    for verb in "reconfigure", "dbreconnect", "loglevel":
        assert wendy.send("ctrl", verb, v="debug").status == 403


def test_a_banned_user_can_neither_log_in_nor_spool(open_farm):
    assert Script(open_farm, "mallory").tsid is None
    assert try_spool(open_farm.port, PAUSED, owner="mallory").status == 403


def test_no_owner_reaches_outside_the_logs(open_farm):
    for owner in "..", "%2e%2e", "..%2f..":
        assert get(open_farm.port, f"/tractor/cmd-logs/{owner}/J1/T1.log").status in (400, 404, 422)
