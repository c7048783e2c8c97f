"""What Tractor's query API does on top of the raw client: log in, select, and call."""

from urllib.parse import quote, urlencode

from tests.tractor.client import call, exchange, request

PAUSED = "Job -title t -paused 1 -subtasks {Task a -cmds {RemoteCmd true}}"
_LOGIN_HEADERS = {"Host": None, "Cookie": None}


def obscured(challenge, password):
    inner = "".join(f"{min(ord(a) ^ ord(b), 255):02x}" for a, b in zip(password, challenge, strict=False))
    return f"{challenge}|1{inner}".encode().hex()


def get(port, path, headers=None, source="127.0.0.1"):
    """An ordinary GET, as for a log."""
    fields = {"Host": f"127.0.0.1:{port}", "Connection": "close"} | (headers or {})
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return exchange(port, f"GET {path} HTTP/1.1\r\n{head}\r\n".encode(), source=source)


class Script:
    def __init__(self, farm, user="alice", password=None, source="127.0.0.1"):
        self.port, self.source = farm.port, source
        assert self.login_step("config?file=trSiteFunctions.py").status == 404
        target = f"monitor?q=login&user={user}"
        if self.login_step("monitor?q=loginscheme").data["validation"].startswith("internal:"):
            target += "&c=" + obscured(self.login_step("monitor?q=gentoken").data["challenge"], password or "")
        reply = self.login_step(target)
        assert reply.status == 200, reply.text
        self.login, self.login_target, self.tsid = reply.data, target, reply.data["tsid"]

    def login_step(self, target):
        return exchange(self.port, request(self.port, target, headers=_LOGIN_HEADERS), source=self.source)

    def send(self, path, q, **parameters):
        query = urlencode({"q": q, **parameters, "tsid": self.tsid}, safe="/", quote_via=quote)
        return exchange(self.port, request(self.port, f"{path}?{query}"), source=self.source)

    def ok(self, path, q, **parameters):
        reply = self.send(path, q, **parameters)
        assert reply.status == 200 and reply.data["rc"] == 0, reply.text
        return reply.data

    def try_select(self, table, search="", columns="", sort="", limit=0, archive="f", aliases=None):
        search, aliases = (text.replace("'", "''") for text in (search, str(aliases)))
        reply = self.send(
            "db", f"tractorselect('{table}', '{search}', '{columns}', '{sort}', {limit}, '{archive}', '{aliases}')"
        )
        assert reply.status == 200, reply.text
        return reply.data

    def select(self, *arguments, **options):
        reply = self.try_select(*arguments, **options)
        assert reply["rc"] == 0, reply
        return reply["rows"]

    def values(self, table, search, column, **options):
        return [next(iter(row.values())) for row in self.select(table, search, column, **options)]

    def states(self, jid):
        return self.values("task", f"jid={jid}", "state")


def as_admin(farm, target):
    return call(farm.port, target, headers={"Authorization": f"Bearer {farm.token}"})
