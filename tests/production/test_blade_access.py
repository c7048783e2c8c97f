"""A blade's token, which any task may read, is good for a blade's own work and nothing else."""

from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import wait_until
from tests.support.processes import job


def test_no_blade_can_take_over_anothers_name(farm):
    other = farm.new_token("other", "blade")
    jid = farm.submit(job("render"))
    with ScriptedBlade(farm, "node1") as honest:
        key = honest.hear("run")["key"]
        with ScriptedBlade(farm, "node1", instance="second") as twin:
            assert "is connected" in twin.greeting["message"]
        with ScriptedBlade(farm, "node1", other, attempts=[(key, 1)]) as impostor:
            assert "another credential" in impostor.greeting["message"]
    wait_until(lambda: farm.api.get("/blades/node1").json()["state"] == "sick")
    for restart in False, True:
        if restart:
            farm.kill_server()
            farm.start()
        with ScriptedBlade(farm, "node1", other, instance="second") as impostor:
            assert "another credential" in impostor.greeting["message"]
    assert [(task["state"], task["attempts"]) for task in farm.tasks(jid)] == [("active", 1)]


def test_no_blade_can_report_anothers_attempt_even_with_the_same_token(farm):
    jid = farm.submit(job("render"))
    with ScriptedBlade(farm, "node1") as honest:
        key = honest.hear("run")["key"]
        with ScriptedBlade(farm, "node2", attempts=[(key, 1)]) as meddler:
            assert meddler.hear("stop")["key"] == key
            expansion = {"type": "expansion", "key": key, "number": 0, "siblings": False, "script": b"Task added"}
            meddler.say(output(key, b"forged"), {"type": "progress", "key": key, "percent": 99}, expansion, result(key))
            meddler.hear("acknowledge")
        assert [(task["state"], task["progress"]) for task in farm.tasks(jid)] == [("active", 0)]
        honest.say(output(key, b"real"), result(key, 3, output_size=4))
        assert farm.wait(jid)["phase"] == "Failed"
    assert "real" in farm.log(jid, 1) and "forged" not in farm.log(jid, 1)


def test_a_blades_token_reads_and_changes_nothing_even_from_a_trusted_network(start_farm):
    farm = start_farm("--trust", "127.0.0.1/32")
    jid = farm.submit(job("render"))
    blade = farm.client((farm.data / "blade-token").read_text().strip(), root="")
    replies = [
        blade.get(f"/api/v1/jobs/{jid}"),
        blade.post("/api/v1/jobs", json=job("true")),
        blade.post("/api/v1/tokens", json={"name": "mine", "role": "admin"}),
        blade.get("/metrics"),
        blade.get(f"/tractor/cmd-logs/admin/J{jid}/T1.log"),
        blade.post("/Tractor/spool?jobOwner=admin", content="Job -subtasks {Task a -cmds {RemoteCmd true}}"),
    ]
    assert [reply.status_code for reply in replies] == [403] * 6
