"""A client that stops sending does not hold its connection for ever."""

import asyncio
import socket

import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from harrow_api.tractor import wire
from harrow_cli.server import http
from harrow_engine.settings.server import ServerSettings


async def slow_echo(scope, receive, send):
    try:
        body = await Request(scope, receive).body()
    except ClientDisconnect:
        return
    await asyncio.sleep(2 * wire.HEAD_SECONDS)
    await Response(body)(scope, receive, send)


@pytest.mark.parametrize(
    ("sent", "replies"),
    [
        (b"", 0),
        (b"GET /healthz HTTP/1.1\r\nHo", 0),
        (b"POST /Tractor/spool?a", 0),
        (b"POST /Tractor/spool HTTP/1.0\r\nContent-Length: 9\r\n\r\nJob", 0),
        (b"POST /Tractor/spool HTTP/1.0\r\nContent-Length: 3\r\n\r\nJob", 1),
        (b"GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", 1),
    ],
)
def test_a_stalled_request_is_dropped_and_a_slow_reply_is_not(monkeypatch, sent, replies):
    monkeypatch.setattr(wire, "HEAD_SECONDS", 0.1)
    monkeypatch.setattr(wire, "STALL_SECONDS", 0.1)

    async def exchange():
        listener = socket.create_server(("127.0.0.1", 0))
        with listener, socket.create_connection(listener.getsockname(), timeout=30) as connection:
            connection.sendall(sent)
            async with http.answering(slow_echo, listener, ServerSettings()):
                return await asyncio.to_thread(connection.makefile("rb").read)

    assert asyncio.run(exchange()).count(b"200 OK") == replies
