"""A real server that tractor.config has set up: its files, its URL map and its mail."""

import json

import pytest

from tests.support import wait_until
from tests.support.processes import Farm, job
from tests.tractor import client
from tests.tractor.control import script_client

SIGN_ON = {"access": {"signOn": {"proxies": ["127.0.0.2/32"]}}}


@pytest.fixture(scope="module")
def farm(tmp_path_factory, smtp):
    folder = tmp_path_factory.mktemp("farm")
    config = {
        "SiteCmdLogRetrievalURL": "/tractor/cmd-logs/%j/%t.txt",
        "SiteURLMap": [
            *("/tractor/cmd-logs/", "${TractorConfigDirectory}/logs/"),
            *("/tractor/data/", "${TractorDataDirectory}"),
            *("previews/", "${TractorConfigDirectory}/previews"),
        ],
        "SiteContentTypeMap": {".exr": "image/x-exr"},
        "JobScriptQuotingMode": "alfred",
        "SiteSMTPServer": f"127.0.0.1:{smtp.server_address[1]}",
        "SiteDefaultMainDomain": "studio.example",
        "EngineDiscovery": "@",
    }
    (folder / "tractor.config").write_text(json.dumps(config))
    (folder / "crews.config").write_text('{"Crews": {"Administrators": ["ada", "it@other.example"]}}')
    (folder / "limits.config").write_text('{"Limits": {"prman": {"Shares": {"train": {"nominal": 0.5}}}}}')
    (folder / "previews").mkdir()
    (folder / "previews" / "a b.EXR").write_text("pixels")
    (folder / "previews" / "link").symlink_to(folder / "tractor.config")
    farm = Farm(folder, "--tractor-config", folder / "tractor.config", "--trust", "127.0.0.1/32", settings=SIGN_ON)
    farm.start().blade()
    yield farm
    farm.close()


def get(farm, path, token=None):
    headers = f"Authorization: Bearer {token}\r\n" if token else ""
    return client.exchange(farm.port, f"GET {path} HTTP/1.0\r\n{headers}\r\n".encode())


def test_the_servers_log_is_in_the_data_folder_and_names_what_was_ignored(farm):
    assert "tractor.config: EngineDiscovery is ignored" in (farm.data / "engine.log").read_text()


def test_logs_are_written_where_the_site_serves_them_from(farm):
    jid = client.spool(farm.port, "Job -subtasks {Task a -cmds {RemoteCmd {echo [format %04d 7]}}}")
    farm.wait(jid)
    assert "\n0007\n" in (farm.folder / "logs" / str(jid) / "1.txt").read_text()
    (url,) = client.call(farm.port, f"monitor?q=tasklogs&jid={jid}&tid=1").data["LoggingRedirect"]
    assert url == f"/tractor/cmd-logs/{jid}/1.txt"
    assert "\n0007\n" in get(farm, url).text


def test_a_project_with_a_share_in_limits_config_gets_its_branch(farm):
    assert farm.status(client.spool(farm.port, "Job -projects train -subtasks {Task a}"))["branch"] == "/train"


def test_sign_on_holds_for_logs_but_not_where_a_get_changes_state(farm):
    jid = client.spool(farm.port, "Job -subtasks {Task a}")

    def signed_on(path):
        return script_client.get(farm.port, path, {"X-Forwarded-User": "alice"}, source="127.0.0.2")

    assert signed_on(f"/tractor/cmd-logs/alice/J{jid}/T1.log").status == 200
    refused = signed_on(f"/Tractor/queue?q=jretire&jid={jid}")
    assert (refused.status, "single sign-on does not hold" in refused.text) == (403, True)


def test_other_mapped_files_take_credentials_and_have_the_sites_types(farm):
    assert get(farm, "/tractor/previews/a%20b.EXR").status == 403
    reply = get(farm, "/tractor/previews/a%20b.EXR", farm.token)
    assert (reply.status, reply.text) == (200, "pixels")
    assert "content-type: image/x-exr" in reply.head
    assert "content-security-policy: sandbox" in reply.head


@pytest.mark.parametrize(
    "path",
    [
        "cmd-logs/../tractor.config",
        "previews/%2e%2e/tractor.config",
        "previews/link",
        "previews/%00",
        "previews/",
        "previews/" + "x" * 5000,
        "data/token",
        "unmapped/a",
    ],
    ids=lambda path: path[:30],
)
def test_nothing_outside_a_mapped_folder_is_served_and_no_token(farm, path):
    assert get(farm, f"/tractor/{path}", farm.token).status == (422 if "%00" in path else 404)


def test_only_owners_who_ask_get_mail_when_their_job_ends(farm, smtp):
    farm.wait(client.spool(farm.port, "Job -subtasks {Task a}", owner="quiet"))
    jid = client.spool(farm.port, "Job -mail 1 -title {雪\nBcc: x} -subtasks {Task a -cmds {RemoteCmd false}}")
    farm.wait(jid)
    native = job("true", owner="bob")
    native["metadata"]["annotations"] = {"harrow.farm/mail": "true"}
    second = farm.submit(native)
    wait_until(lambda: len(smtp.mail) == 2, "two mails")
    assert [(to, message["Subject"]) for to, message in smtp.mail] == [
        (["alice@studio.example"], f"Job {jid} failed: 雪 Bcc: x"),
        (["bob@studio.example"], f"Job {second} succeeded: job"),
    ]
    smtp.mail.clear()


def test_a_change_is_taken_up_and_a_broken_one_is_mailed_to_the_admins(farm, smtp):
    limits, admin = farm.folder / "limits.config", {"Authorization": f"Bearer {farm.token}"}
    limits.write_text('{"Limits": {"nuke": {"SiteMax": 3}}}')
    reply = client.call(farm.port, "ctrl?q=reconfigure&file=limits.config", headers=admin)
    assert reply.data == {"rc": 0, "msg": "the settings were read again"}
    assert farm.api.get("/limits/nuke").json()["spec"]["max"] == 3
    limits.write_text('{"Limits": {"nuke": {"SiteMax": "many"}}}')
    ((to, message),) = wait_until(lambda: smtp.mail, "a mail")
    assert to == ["ada@studio.example", "it@other.example"]
    assert "limits.config: line 1, column 13: nuke: expected a number" in message.get_content()
    assert farm.api.get("/limits/nuke").json()["spec"]["max"] == 3
    smtp.mail.clear()
