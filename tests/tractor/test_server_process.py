"""The keys of tractor.config that shape the server's process: its port, its account and its log."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import unavailable, wait_until
from tests.support.processes import Farm
from tests.tractor import client

LOOP = "Job -subtasks {Iterate f -from 1 -to 2 -template {Task f$f -cmds {RemoteCmd {echo $f}}}}"
SERVE = "from harrow_cli.main import main; main()"


class Site(Farm):
    """A server that takes its port and its data folder from tractor.config alone."""

    def __init__(self, folder, python, **config):
        super().__init__(folder, settings={"failures": {"sickSeconds": 1}})
        self.data, self.python = folder / "spool" / "tractor", python
        config |= {"ListenerPort": f"127.0.0.1:{self.port}", "TractorDataDirectory": str(self.data)}
        (folder / "tractor.config").write_text(json.dumps(config))

    def spawn(self, name, *arguments, env=None):
        if name != "server":
            return super().spawn(name, *arguments, env=env)
        executable, variables = self.python
        command = [executable, "-c", SERVE, "serve", "--tractor-config=tractor.config", "--trust=127.0.0.1/32"]
        with (self.folder / "server.log").open("ab") as log:
            started = subprocess.Popen([*command, *self.arguments], stderr=log, env=variables, cwd=self.folder)
        self.processes.append(started)
        return started

    def engine_log(self):
        return (self.data / "engine.log").read_text()


def open_to_all(path):
    return all(folder.stat().st_mode & 0o001 for folder in Path(path).resolve().parents)


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def folder():
    """Unlike pytest's own folders, one that other accounts can enter."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def python(folder):
    """An interpreter that any account can read, and its environment. Root's own often lies in root's home."""
    if os.geteuid() or open_to_all(os.__file__):
        return sys.executable, None
    base, home = Path(sys.base_prefix), folder / "python"
    needless = shutil.ignore_patterns("site-packages", "test", "*.opt-?.pyc", "config-*", "include", "share")
    shutil.copytree(base, home, symlinks=True, ignore=needless, copy_function=link_or_copy)
    packages = os.pathsep.join(path for path in sys.path if not Path(path).is_relative_to(base))
    variables = {"PYTHONPATH": packages, "LD_LIBRARY_PATH": str(home / "lib")}
    return home / Path(sys.executable).resolve().relative_to(base.resolve()), os.environ | variables


@pytest.fixture(scope="module")
def site(folder, python, smtp):
    can_switch = not os.geteuid() and open_to_all(__file__)
    site = Site(
        folder,
        python,
        EngineOwner="nobody" if can_switch else "",
        ListenBacklog=77,
        EngineWorkerThreads=1,
        EngineLogVerbosity="DEBUG",
        InitialJobLoadProgressLog=1,
        LogLongRunningRequests=[0, 0.000001],
        SiteCmdLogServerStartup="tractor-cmdlogger --filetemplate='${TractorDataDirectory}/out/%j.%t.%u.txt'",
        SiteSMTPServer=f"127.0.0.1:{smtp.server_address[1]}",
    )
    (folder / "crews.config").write_text('{"Crews": {"Administrators": ["ada"]}}')
    try:
        site.start()
        site.first_blade = site.blade()
        site.jid = client.spool(site.port, LOOP)
        assert site.wait(site.jid)["phase"] == "Succeeded"
        yield site
    finally:
        site.close()


def test_the_owner_runs_the_server_and_owns_all_that_it_writes(site):
    if os.geteuid():
        unavailable("switching user takes root")
    if not open_to_all(__file__):
        pytest.skip("only root can read this checkout")
    nobody, server = pwd.getpwnam("nobody"), psutil.Process(site.server.pid)
    assert ({*server.uids()}, {*server.gids()}) == ({nobody.pw_uid}, {nobody.pw_gid})
    assert {path.stat().st_uid for path in (site.data, *site.data.rglob("*"))} == {nobody.pw_uid}


def test_logs_follow_the_log_servers_template(site):
    assert "\n2\n" in (site.data / "out" / f"{site.jid}.2.alice.txt").read_text()
    assert "\n2\n" in site.log(site.jid, 2)


def test_slow_requests_are_logged(site):
    wait_until(lambda: "POST '/Tractor/spool' took" in site.engine_log())


def test_the_port_has_the_backlog(site):
    if not shutil.which("ss"):
        pytest.skip("it takes ss to see a listener's backlog")
    listed = subprocess.run(["ss", "-Hltn", f"sport = :{site.port}"], capture_output=True, text=True, check=True)
    assert listed.stdout.split()[2] == "77"


def test_a_lost_blade_is_mailed_to_the_admins(site, smtp):
    site.first_blade.kill()
    ((to, message),) = wait_until(lambda: smtp.mail, "a mail")
    assert (to, message.get_content().strip()) == (["ada"], "a blade was lost: blade blade1 was silent for 1 s")


def test_a_restart_logs_its_progress(site):
    site.kill_server()
    assert "DEBUG loaded 1 jobs" in site.start().engine_log()


def test_files_that_cannot_be_reached_leave_the_server_running(site):
    config = site.folder / "tractor.config"
    saved = config.rename(site.folder / "saved")
    config.symlink_to("x" * 300)
    wait_until(lambda: "the last good settings stay in force: cannot read" in site.engine_log())
    saved.replace(config)
    assert site.leads()


def test_an_owner_without_an_account_is_refused(tmp_path):
    site = Site(tmp_path, (sys.executable, None), EngineOwner="no-such-account")
    assert site.spawn("server").wait(60) == 1
    assert "there is no account no-such-account" in site.output("server")


def test_an_owner_who_cannot_read_the_installation_is_refused(tmp_path):
    if os.geteuid() or open_to_all(os.__file__):
        pytest.skip("it takes root, and a Python that only root can read")
    site = Site(tmp_path, (sys.executable, None), EngineOwner="nobody")
    assert site.spawn("server").wait(60) == 1
    assert "nobody, who cannot read" in site.output("server")
