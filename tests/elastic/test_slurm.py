"""examples/slurm, on a real Slurm of one node that listens on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from harrow.resources.common import merge_patch
from tests.elastic.watching import held_until, wait_for_blades, wait_for_runs, wait_for_why
from tests.support import unavailable, wait_until
from tests.support.processes import HARROW, free_port, job

EXAMPLE = Path(__file__).parents[2] / "examples" / "slurm"
CONFIG = """
ClusterName=harrow
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=16384
PartitionName=render Nodes=localhost State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


@pytest.fixture
def slurm(monkeypatch):
    if os.getuid() or not shutil.which("slurmctld"):
        unavailable("Slurm's tests need root, and Debian's slurm-wlm")
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        folder, daemons = Path(name), []
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, ports=[free_port(), free_port()]))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        # Slurm listens on the address of the host's name, so its daemons are told that the name is localhost.
        on_loopback = "unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"
        try:
            daemons.append(subprocess.Popen(["munged", "--foreground", f"--socket={folder}/munge.socket", *files]))
            wait_until((folder / "munge.socket").exists, "munged")
            daemons += [subprocess.Popen([*on_loopback, daemon, "-D"]) for daemon in ("slurmctld", "slurmd")]
            wait_until(lambda: ask("sinfo", "--noheader", "--format=%T") == ["idle"], "Slurm's node")
            sockets = [it for daemon in daemons for it in psutil.Process(daemon.pid).net_connections()]
            assert {it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
            yield
            ask("scancel", "--me", "--full", "--signal=QUIT")
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_a_job_runs_through_slurm_and_leaves_nothing_queued(slurm, start_farm, tmp_path):
    queue = {"blade": [HARROW, "blade"], "logFolder": str(tmp_path), "checkSeconds": 0.2}
    here = {
        "elastic": {"url": None, "baseQueue": queue, "hooks": str(EXAMPLE / "hooks.py")},
        "pools": {"default": {"blades": {"maxIdleSeconds": 0, "max": 3}}},
    }
    farm = start_farm(settings=merge_patch(yaml.safe_load((EXAMPLE / "settings.yaml").read_text()), here))

    ask("scontrol", "update", "PartitionName=render", "State=DOWN")
    jid = farm.submit(job(*held_until(tmp_path), frames="1-6"))
    wait_for_why(farm, jid, "partition render is not up")
    ask("scontrol", "update", "PartitionName=render", "State=UP")
    farm.api.post(f"/jobs/{jid}/resume").raise_for_status()

    # The node has room for two small blades, so Slurm keeps the third waiting.
    wait_for_runs(tmp_path, 2)
    assert sorted(ask("squeue", "--noheader", "--format=%T/%c/%m")) == ["PENDING/4/8G", "RUNNING/4/8G", "RUNNING/4/8G"]
    script = subprocess.check_output(
        ["scontrol", "write", "batch_script", ask("squeue", "-h", "-o%i")[0], "-"], text=True
    )
    token = script.partition("HARROW_TOKEN=")[2].split()[0]
    assert not any(token in " ".join(it.info["cmdline"] or ()) for it in psutil.process_iter(["cmdline"]))

    farm.kill_server()
    farm.start()
    (tmp_path / "go").touch()
    assert farm.wait(jid)["phase"] == "Succeeded"
    assert len(wait_for_runs(tmp_path)) == 6
    wait_for_blades(farm, 0)
    assert ask("squeue", "--noheader") == []
    assert len(ask("squeue", "--noheader", "--states=all", "--format=%i")) == 3
