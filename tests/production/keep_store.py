"""Writes stores/VERSION.sql. Run `python -m tests.production.keep_store` once for each release."""

import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests.production.scripted_blade import ScriptedBlade, result
from tests.support.processes import Farm, job

STORES = Path(__file__).with_name("stores")
TOKENS = {"token": "the-admin-token-of-a-test-store", "blade-token": "the-blade-token-of-a-test-store"}
POLICY = {
    "limits/nuke": {"max": 2},
    "tiers/dailies": {"priority": 80},
    "pools/comp": {},
    "branches/train": {"path": "/train", "maxRunningTasks": 7},
}
SCRIPT = """Job -title {Zoë's shot} -subtasks {
    Task movie -subtasks {Task maker -cmds {RemoteCmd {make frames} -expand 1}} -cmds {RemoteCmd {encode movie}}
}"""


def farm_in(folder, *arguments):
    farm = Farm(folder, *arguments)
    farm.data.mkdir()
    for name, token in TOKENS.items():
        (farm.data / name).write_text(token)
    return farm


def fill(farm):
    for path, spec in POLICY.items():
        farm.api.put(f"/{path}", json={"metadata": {"name": path.split("/")[1]}, "spec": spec}).raise_for_status()
    farm.new_token("alice")
    farm.api.put("/filters/mine", json={"owner": "alice"}).raise_for_status()
    farm.api.patch("/hosts/node2", json={"closed": True}).raise_for_status()
    with ScriptedBlade(farm, "node1", slots=2) as blade:

        def finish(*codes):
            for code in codes:
                blade.say(result(blade.hear("run")["key"], code))
                blade.hear("acknowledge")

        farm.submit(job("render", "$(FRAME)", name="succeeded", frames="1-2", owner="alice", tier="dailies"))
        finish(0, 0)
        farm.submit(job(name="failed", steps=[{"name": "sim", "command": ["simulate"], "retries": 1}]))
        finish(3, 4)
        farm.submit(job("render", name="deleted"))
        finish(0)
        farm.api.delete("/jobs/deleted").raise_for_status()
        farm.api.post("/scripts", params={"cwd": "/shows/train"}, content=SCRIPT).raise_for_status()
        key, added = blade.hear("run")["key"], b"Task frame -cmds {RemoteCmd {render frame}}"
        blade.say({"type": "expansion", "key": key, "number": 0, "siblings": False, "script": added}, result(key))
        blade.hear("run")
        farm.submit(job("comp", "$(FRAME)", name="running", frames="1-3", limits=["nuke"], branch="/train"))
        blade.hear("run")
        farm.submit(job("publish", name="waiting", afterJobs=["running"]))
        farm.api.patch("/blades/node1", json={"excludedPools": ["comp"]}).raise_for_status()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with closing(farm_in(Path(folder))) as farm:
            fill(farm.start())
        with closing(sqlite3.connect(farm.data / "harrow.db")) as store:
            (STORES / f"{version('harrow-farm')}.sql").write_text("".join(f"{line}\n" for line in store.iterdump()))
