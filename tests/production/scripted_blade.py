"""A blade that says exactly what a test tells it to."""

import ssl
from contextlib import ExitStack

from websockets.sync.client import connect

from harrow_blade.messages import MAX_FRAME_BYTES, PROTOCOL, SOCKET_PATH, pack, unpack


def dial(farm, token=None):
    token = token or (farm.data / "blade-token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}"}
    url = farm.url.replace("http", "ws") + SOCKET_PATH
    trust = farm.certificate and ssl.create_default_context(cafile=farm.certificate)
    options = {"proxy": None, "ping_interval": None, "close_timeout": 1, "max_size": MAX_FRAME_BYTES}
    return connect(url, additional_headers=headers, ssl=trust, **options)


def result(key, code=0, output_size=0):
    usage = {"seconds": 1, "cpu_seconds": 1, "peak_memory": 1}
    return {"type": "result", "key": key, "code": code, "output_size": output_size, **usage}


def output(key, data, offset=0):
    return {"type": "output", "key": key, "offset": offset, "data": data}


class ScriptedBlade(ExitStack):
    def __init__(self, farm, name, token=None, **facts):
        super().__init__()
        self.socket, self.unread = self.enter_context(dial(farm, token)), []
        hello = {"type": "hello", "protocol": PROTOCOL, "name": name, "instance": "first", "slots": 1}
        hello |= dict.fromkeys(["provides", "pools", "excluded_pools", "attempts"], ())
        self.say(hello | {"millicores": 1000, "memory": 2**30, "gpus": 0, "metrics": {}, "draining": False} | facts)
        self.greeting = self.hear("welcome", "refusal")

    def say(self, *messages):
        self.socket.send(pack(messages))

    def hear(self, *kinds):
        """The next message of one of these kinds."""
        while not (found := next((each for each in self.unread if each["type"] in kinds), None)):
            self.unread += unpack(self.socket.recv(60))
        self.unread.remove(found)
        return found
