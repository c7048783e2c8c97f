"""Oversized, deep, slow, endless and costly input is refused, in bounded memory, while another job keeps running."""

import json
import resource
import selectors
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from harrow_blade.messages import MAX_FRAME_BYTES, pack
from tests.production.scripted_blade import ScriptedBlade, dial, output, result
from tests.support import wait_until
from tests.support.processes import Farm, job

MOST_MEMORY = 600 * 2**20
MOST_CPU_SECONDS = 5  # of the server's own, for one refusal; each of these once took minutes or gigabytes


@pytest.fixture(scope="module")
def working_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm"), "--trust", "127.0.0.1/32").start()
    resource.prlimit(farm.server.pid, resource.RLIMIT_DATA, (2**31, 2**31))  # so that a failure spares the machine
    farm.blade("--provides", "real", slots=1)
    farm.submit(job("sleep", "0.1", frames="1-100000", service="real"))
    yield farm
    farm.close()


@pytest.fixture
def farm(working_farm):
    farm, server = working_farm, psutil.Process(working_farm.server.pid)
    spent = sum(server.cpu_times()[:2])
    yield farm
    done = farm.status(1)["tasks"]["done"]
    wait_until(lambda: farm.status(1)["tasks"]["done"] > done, "dispatch to go on")
    assert sum(server.cpu_times()[:2]) - spent < MOST_CPU_SECONDS
    peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    assert int(peak) * 1024 < MOST_MEMORY
    assert "Traceback" not in farm.output("server")


def begin(farm, line, *headers, token=True):
    connection = socket.create_connection(("127.0.0.1", farm.port), timeout=60)
    headers = [*headers, f"Host: 127.0.0.1:{farm.port}", *[f"Authorization: Bearer {farm.token}"] * token]
    connection.sendall("\r\n".join([f"{line} HTTP/1.1", *headers, "", ""]).encode())
    return connection


def status_on(connection):
    """None if it was closed without a word."""
    with suppress(ConnectionError, IndexError):
        return int(connection.recv(4096).split()[1])


def steps(count, fields):
    return job(steps=[{"name": f"s{number}", "command": ["true"], **fields(number)} for number in range(count)])


def two_steps(first, second, needs=1, window=0, **both):
    waiting = {"frames": second, "needs": [{"step": "s0", "frames": {"before": window}}] * needs}
    return steps(2, lambda number: both | (waiting if number else {"frames": first}))


BODIES = {
    "large": (lambda: job("true", comment="x" * 5 * 2**20), 413, "at most 4 MiB; write frames as ranges"),
    "deep": (lambda: b"[" * 200_000, 400, "nested too deeply"),
    "many values": (lambda: job(*[[]] * 500_000), 413, "250,000 commas"),
    "many faults": (lambda: job(*[None] * 200_000), 422, "spec.steps[0].command[0]"),
    "many tasks": (lambda: job("true", frames="1-2000000000"), 422, "a job may have 5,000,000"),
    "overlaps": (lambda: steps(300, lambda it: {"frames": f"1-999000,{it + 1}", "chunk": 9999}), 422, "overlap"),
    "unlike frames": (lambda: two_steps("1-2000000", "2000001-4000000"), 422, "frame by frame"),
    "unlike strides": (lambda: two_steps("0-2000000000x3", "1-2000000000x3", chunk=10_000), 422, "frame by frame"),
    "repeated needs": (lambda: two_steps("1-1000", "1-2000", needs=20_000), 422, "frame by frame"),
    "wide window": (lambda: two_steps("1-2000000", "1-2000000", window=2_000_000), 422, "may span 10,000"),
    "large patterns": (lambda: steps(2000, lambda it: {"failOn": [rf"(\pL{{100}}){{4}}{it}"]}), 422, "too large"),
    "many patterns": (lambda: steps(2000, lambda it: {"failOn": [rf"\pL{{9}}{it}"]}), 422, "128 different patterns"),
    "long command": (
        lambda: steps(1, lambda _: {"command": ["$(FRAMES)" * 20_000], "frames": "1-20000", "chunk": 10_000}),
        422,
        "would take over 4 MiB",
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_manifest_past_a_limit_is_refused_by_that_limit(farm, name):
    make, status, words = BODIES[name]
    body = body if isinstance(body := make(), bytes) else json.dumps(body)
    reply = farm.api.post("/jobs", content=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, words in reply.text) == (status, True), reply.text[:500]
    assert len(reply.content) < 10_000


@pytest.mark.parametrize(("line", "token"), [("POST /api/v1/jobs", 1), ("POST /api/v1/jobs", 0), ("GET /healthz", 0)])
def test_an_endless_body_is_cut_off(farm, line, token):
    with begin(farm, line, "Transfer-Encoding: chunked", token=token) as connection, pytest.raises(ConnectionError):
        for _ in range(4096):
            connection.sendall(b"100000\r\n" + b" " * 2**20 + b"\r\n")


def test_a_tractor_client_hears_of_its_refusal_while_it_is_still_sending(farm):
    with begin(farm, "POST /Tractor/queue", "Transfer-Encoding: chunked", token=False) as connection:
        connection.sendall((b"100000\r\n" + b" " * 2**20 + b"\r\n") * 20)
        assert status_on(connection) == 413


def test_endless_headers_are_cut_off(farm):
    with socket.create_connection(("127.0.0.1", farm.port)) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\n")
        for _ in range(100_000):
            connection.sendall(b"X-More: " + b"x" * 1000 + b"\r\n")


def test_a_crowd_of_slow_requests_is_turned_away_and_keeps_nobody_else_out(farm):
    with ExitStack() as stack:

        def stall(connection, data):
            with suppress(ConnectionError):
                stack.enter_context(connection).sendall(data)
            return connection

        def bare():
            return socket.create_connection(("127.0.0.1", farm.port), timeout=60)

        heads = [stall(bare(), data) for data in (b"", b"GET /healthz HT", b"POST /Tractor/spool?")]
        heads += [stall(bare(), b"GET /Tractor/monitor?" + b"x" * 1_000_000) for _ in range(500)]
        paths = "/api/v1/jobs", "/api/v1/scripts", "/Tractor/spool"
        slow = [stall(begin(farm, f"POST {path}", "Content-Length: 100"), b"{") for path in paths]
        with ExitStack() as crowd:
            large = [begin(farm, "POST /api/v1/jobs", "Content-Length: 4000000") for _ in range(200)]
            for connection in large:
                stall(crowd.enter_context(connection), b" " * 3_900_000)
            assert farm.wait(farm.submit(job("true", service="real", priority=1)))["phase"] == "Succeeded"
            answered = crowd.enter_context(selectors.DefaultSelector())
            for connection in large:
                answered.register(connection, selectors.EVENT_READ)
            wait_until(lambda: len(answered.select(0)) >= 180, "all but 64 MiB of them to be refused")
            assert 429 in {status_on(key.fileobj) for key, _ in answered.select(0)}
        assert [status_on(connection) for connection in slow] == [408] * 3
        assert {status_on(connection) for connection in heads} == {None, 400}
    farm.submit(job("true", comment="x" * 2**20, paused=True))


def array_of(count):
    return b"\xdd" + struct.pack(">I", count)


FRAMES = {
    "large": lambda: bytes(MAX_FRAME_BYTES + 1),
    "deep": lambda: b"\x91" * 100_000,
    "lengths that lie": lambda: array_of(1_000_000) * 1000 + bytes(1_000_000),
    "many messages": lambda: array_of(16_000_000) + b"\x80" * 16_000_000,
    "many values": lambda: b"\x91\x81\xa1a" + array_of(16_000_000) + b"\x80" * 16_000_000,
    "many faults": lambda: pack([{"type": "heartbeat", "metrics": {f"{it:x}": None for it in range(250_000)}}]),
    "no number": lambda: pack([output(("uid", 1, 1), b"", offset=float("inf"))]),
    "text": lambda: "hello",
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_blade_that_sends_a_frame_past_a_limit_is_hung_up_on_before_or_after_its_hello(farm, name):
    with dial(farm) as stranger, ScriptedBlade(farm, name.replace(" ", "-")) as blade:
        for connection in stranger, blade.socket:
            with pytest.raises(ConnectionClosed):
                connection.send(FRAMES[name]())
                while True:
                    connection.recv(60)


def test_endless_output_is_taken_no_faster_than_it_is_stored_and_cannot_make_a_vast_log(farm):
    jid = farm.submit(job("render", service="loud"))
    with ScriptedBlade(farm, "loud", provides=["loud"]) as blade, ThreadPoolExecutor() as pool:
        key = blade.hear("run")["key"]
        acknowledged = pool.submit(blade.hear, "acknowledge")
        for _ in range(100):
            blade.say(output(key, bytes(8 * 2**20)))
        blade.say(output(key, b"far", offset=2**40), result(key, output_size=8 * 2**20))
        acknowledged.result()
    assert (farm.data / f"cmd-logs/admin/J{jid}/T1.log").stat().st_size < 9 * 2**20


def test_large_commands_reach_a_blade_however_many_start_at_once(farm):
    farm.submit(job("render", frames="1-40", service="roomy", env={"SCENE": "x" * 2**20}))
    with ScriptedBlade(farm, "roomy", provides=["roomy"], slots=40) as blade:
        assert len({blade.hear("run")["key"] for _ in range(40)}) == 40
