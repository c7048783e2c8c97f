"""tractor.config and the files beside it, as settings and as resources."""

import subprocess
from pathlib import Path

import pytest

from harrow.errors import Invalid
from harrow.manifests import read_documents
from harrow.resources import parse_resource
from harrow_cli.server.settings import SettingsSource
from harrow_engine.settings import Settings
from tests.operator import helm
from tests.support.processes import HARROW

SITE = Path(__file__).with_name("site")
TEXT = (SITE / "tractor.config").read_text()


def read(tmp_path, text, **options):
    (tmp_path / "tractor.config").write_bytes(text.encode())
    return SettingsSource(tractor_config=tmp_path / "tractor.config", **options).read().as_written()


def test_every_key_becomes_a_setting_or_a_notice():
    source = SettingsSource(tractor_config=SITE / "tractor.config")
    assert source.read().as_written() == {
        "server": {
            "user": "tractor",
            "listen": "localhost:8181",
            "listenBacklog": 512,
            "workerThreads": 32,
            "logFile": "/ssd/tractor/engine.log",
            "logLevel": "debug",
            "loadProgressJobs": 5,
            "slowWaitSeconds": 0.5,
            "slowRequestSeconds": 7,
        },
        "access": {"origins": ["https://pipeline.example"]},
        "storage": {"data": "/ssd/tractor", "logTemplate": "/ssd/tractor/cmd-logs/%u/J%j/T%t.log"},
        "scheduling": {"mode": "P+ATCL", "maxConcurrentDispatch": 255},
        "failures": {"retries": 2, "retryCodeRetries": 3, "fatalCodes": [20002]},
        "tiers": {"rush": {"priority": 120}, "night-shift": {"priority": 5, "schedulingMode": "P+RR"}},
        "limits": {"nuke-render": {"max": 20, "maxPerOwner": 5, "maxPerHost": 1, "counting": "perHost"}, "prman": {}},
        "branches": {
            "/train": {"path": "/train", "priority": 106.27, "solveJobs": True},
            "/boat": {"path": "/boat", "priority": 99, "solveJobs": True},
        },
        "tractor": {
            "crews": {
                "ValidLogins": ["@syslogins"],
                "Wranglers": ["wendy", "Administrators"],
                "Administrators": ["ada"],
            },
            "quotingMode": "alfred",
            "maxListReplyCount": 1000,
            "logRetrievalUrl": "http://logs.example:8000/tractor/cmd-logs/%u/J%j/T%t.log",
            "urlMap": [
                {"prefix": "/tractor/cmd-logs/", "folder": "/ssd/tractor/cmd-logs/"},
                {"prefix": "/tractor/previews/", "folder": "/mnt/prévisions #1,]/"},
            ],
            "contentTypes": {".exr": "image/x-exr", ".log": "text/plain"},
            "mail": {"server": "", "domain": "studio.example"},
        },
    }
    noticed = "\n".join(source.notices)
    for name in "EngineDiscovery", "LicenseLocation", "SiteCmdLogServerStartup", "/tractor/dashboard/", "DBPort", "g++":
        assert name in noticed


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("MaxConcurrentDispatch", "maxconcurrentdispatch")
        .replace("255", '"255"')
        .replace("DEBUG", "Trace"),
        TEXT.replace("\n{\n", "\n").removesuffix("}\n"),
    ],
    ids=["windows", "other spellings", "no outer braces"],
)
def test_the_file_means_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, TEXT)


def test_a_file_that_was_left_empty_does_not_reset_everything(tmp_path):
    with pytest.raises(Invalid, match="it is empty"):
        read(tmp_path, "\n")


def test_no_keys_give_tractors_defaults_but_open_nothing_and_send_no_mail(tmp_path):
    settings = Settings.parse(read(tmp_path, "{}"))
    assert (settings.server.listen, settings.server.user) == ("0.0.0.0:80", "")
    assert (settings.storage.data, settings.server.log_file) == ("/var/spool/tractor", "/var/spool/tractor/engine.log")
    assert (settings.access.origins, settings.tractor.trusted_networks, settings.tractor.mail.server) == ([], [], "")


def test_flags_win_and_variables_follow_them_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOW", "train")
    text = '{"TractorDataDirectory": "/old", "EngineLogFile": "${TractorDataDirectory}/${SHOW}.log"}'
    settings = read(tmp_path, text, flags={"storage": {"data": "/new"}})
    assert (settings["storage"]["data"], settings["server"]["logFile"]) == ("/new", "/new/train.log")


def test_in_a_cluster_port_owner_and_data_are_ignored_with_a_notice():
    source = SettingsSource(None, SITE / "tractor.config", {"storage": {"data": "/data"}}, in_cluster=True)
    settings = source.read()
    assert (settings.server.user, settings.server.listen) == ("", Settings().server.listen)
    assert settings.storage.log_template == "/data/cmd-logs/%u/J%j/T%t.log"
    assert sum("up to Kubernetes" in notice for notice in source.notices) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"EngineOwner": "root"', "line 3, column 1: EngineOwner: the server may not be told to run as root"),
        ('"ListenerPort": 99999', "ListenerPort: expected a port"),
        ('"JobSchedulingMode": "P+LIFO"', "line 3, column 1: JobSchedulingMode: scheduling.mode: "),
        ('"MaxConcurrentDispatch": "lots"', 'expected a number, not "lots"'),
        ('"EngineLogFile": "${NO_SUCH_VARIABLE}/a"', "${NO_SUCH_VARIABLE} has no value"),
        ('"TractorDataDirectory": "${TractorDataDirectory}/a"', "${TractorDataDirectory} has no value"),
        ('"SiteURLMap": ["/tractor/a/"]', "expected pairs"),
        ('"SiteCmdLogServerStartup": "x --filetemplate /logs/%j.log"', "needs both %j and %t"),
        ('"A": 1 "B": 2', "line 3, column 8: Expecting ',' delimiter"),
        ('"A":\u00a01', r"line 3, column 5: Expecting value, not '\xa01"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(tmp_path, line, message):
    with pytest.raises(Invalid, match=r"tractor\.config: line ") as caught:
        read(tmp_path, f"{{ # a comment\n\n{line}\n}}")
    assert message in str(caught.value)


def test_import_prints_values_resources_and_what_is_left():
    printed = subprocess.run([HARROW, "import-tractor", SITE], capture_output=True, check=True).stdout
    values, *manifests = read_documents(printed, "the output")
    settings = Settings.parse(values["settings"])
    assert (settings.scheduling.mode, settings.storage.data, settings.server.log_file) == ("P+ATCL", "", "")
    assert (settings.storage.log_template, settings.tractor.url_map[0].folder) == (
        "cmd-logs/%u/J%j/T%t.log",
        "cmd-logs/",
    )
    assert settings.tractor.crews["Administrators"] == ["ada"]
    specs = {(each.kind, getattr(each.spec, "path", each.name)): each.spec for each in map(parse_resource, manifests)}
    assert " ".join(name for _, name in specs) == "rush night-shift nuke-render prman /train /boat default linux-comp"
    assert 1.1 ** (specs["Branch", "/train"].priority - specs["Branch", "/boat"].priority) == pytest.approx(2, 0.001)
    assert specs["Pool", "linux-comp"].as_written() == {
        "blades": {"max": 0, "slots": 4, "provides": ["Nuke"]},
        "dirmapZone": "NFS",
        "envKeys": [{"keys": ["prman-*"], "env": {"PATH": "@+:/opt/prman/bin"}}],
    }
    left = printed.decode().partition("# Not carried over")[2]
    for name in "Desktops", "MaxLoad", "rmanhandler", "Nuke(max:2)", "cap of train", "@merge", "SitePasswordValidator":
        assert name in left


def test_the_chart_takes_the_imported_values_and_hands_them_to_the_server(tmp_path):
    printed = subprocess.run([HARROW, "import-tractor", SITE, "--only", "values"], capture_output=True, check=True)
    (tmp_path / "values.yaml").write_bytes(printed.stdout)
    rendered = helm.render("--values", tmp_path / "values.yaml")
    [text] = [it["data"]["settings.yaml"] for it in rendered if "settings.yaml" in it.get("data", ())]
    [imported], [served] = read_documents(printed.stdout, "values"), read_documents(text.encode(), "settings")
    wanted, settings = Settings.parse(imported["settings"]), Settings.parse(served)
    for section in "tractor", "scheduling", "failures", "access":
        assert getattr(settings, section) == getattr(wanted, section)
