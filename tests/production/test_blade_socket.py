"""The server's end of a blade's socket, plain and under TLS."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from harrow_blade.messages import pack
from tests.production.scripted_blade import ScriptedBlade, output, result
from tests.support import wait_until
from tests.support.processes import job


@pytest.fixture(params=["farm", "tls_farm"])
def server(request):
    return request.getfixturevalue(request.param)


def test_a_blade_that_returns_before_its_old_socket_is_seen_to_close_goes_on_getting_work(server):
    jid = server.submit(job("render", frames="1-2"))
    with ScriptedBlade(server, "node1") as old:
        key = old.hear("run")["key"]
        with ScriptedBlade(server, "node1", attempts=[(key, 1)]) as new:
            with pytest.raises(ConnectionClosed):
                old.hear("run")
            assert server.api.get("/blades/node1").json()["state"] != "sick"
            new.say(result(key))
            new.say(result(new.hear("run")["key"]))
            assert server.wait(jid)["phase"] == "Succeeded"
    wait_until(lambda: server.api.get("/blades/node1").json()["state"] == "sick")
    assert [task["attempts"] for task in server.tasks(jid)] == [1, 1]
    assert "Traceback" not in server.output("server")


def test_frames_that_arrive_while_a_blade_is_held_back_are_taken_in_order(server):
    jid = server.submit(job("render"))
    lines = [b"%3999d\n" % number for number in range(6000)]
    with ScriptedBlade(server, "node1") as blade, ThreadPoolExecutor() as pool:
        key = blade.hear("run")["key"]
        acknowledged = pool.submit(blade.hear, "acknowledge")
        frames = [pack([output(key, line, 4000 * number)]) for number, line in enumerate(lines)]
        blade.socket.socket.sendall(b"".join(Frame(Opcode.BINARY, frame).serialize(mask=True) for frame in frames))
        blade.say(result(key, output_size=4000 * len(lines)))
        acknowledged.result()
    assert b"".join(lines) in (server.data / f"cmd-logs/admin/J{jid}/T1.log").read_bytes()
    assert "Traceback" not in server.output("server")
