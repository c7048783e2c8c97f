"""Sends the bytes that Tractor's own client sends, and reads the reply the way it does."""

import json
import re
import socket
import struct
import time
from typing import NamedTuple
from urllib.parse import quote


class Reply(NamedTuple):
    status: int
    head: str
    text: str

    @property
    def data(self):
        version = re.search(r"^Server:\s*\S+/(\d+)\.(\d+)", self.head, re.MULTILINE)
        assert version and not (1, 0) <= (int(version[1]), int(version[2])) <= (1, 5), "the client would use eval"
        return json.loads(self.text)


def exchange(port, *pieces, pause=0, source="127.0.0.1"):
    """Reads until the server closes, whatever the headers say, and then resets the connection."""
    with socket.create_connection(("127.0.0.1", port), timeout=60, source_address=(source, 0)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(pause)  # so that the pieces arrive as separate reads
        received = b""
        while data := connection.recv(65536):
            received += data
    head, _, body = received.decode().partition("\r\n\r\n")
    return Reply(int(head.split(" ", 2)[1]), head, body)


def request(port, target, body="", content_type=None, headers=None):
    """As the Python 3 client writes it: Content-Length counts characters."""
    body = body.strip() + "\r\n" if body else ""
    fields = {
        "User-Agent": "Pixar-EngineClient/1.0 (app date)",
        "X-Tractor-Blade": "0",
        "Host": f"127.0.0.1:{port}",
        "Cookie": "TractorUser=alice",
        "Content-Type": content_type,
        "Content-Length": str(len(body)),
    } | (headers or {})
    lines = [f"POST /Tractor/{target} HTTP/1.0", *(f"{name}: {value}" for name, value in fields.items() if value)]
    return ("\r\n".join(lines) + "\r\n\r\n" + body).encode()


def call(port, target, body="", content_type=None, headers=None):
    return exchange(port, request(port, target, body, content_type, headers))


def try_spool(port, script, owner="alice", cwd="/", **more):
    """As the authoring API's Job.spool() does."""
    fields = {"spvers": "2.0", "hnm": "ws1", "jobOwner": owner, "jobAuthor": owner}
    fields |= {"jobFile": "no filename specified", "cwd": cwd} | more
    query = "&".join(f"{name}={quote(str(value))}" for name, value in fields.items())
    return call(port, f"spool?{query}", script, "application/tractor-spool")


def spool(port, script, **fields):
    reply = try_spool(port, script, **fields)
    assert reply.status == 200, reply.text
    return reply.data["jid"]
