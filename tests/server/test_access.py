"""Who may do what. The routes come from the app itself, so a new one cannot be left out."""

import asyncio
import re
import ssl

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harrow_api.access import Rule
from harrow_api.app import create_app
from harrow_cli.server.run import running
from harrow_cli.server.settings import SettingsSource
from tests.support import wait_until
from tests.support.processes import job

ADMINS = {"admin"}
WRANGLERS = ADMINS | {"wrangler"}
USERS = WRANGLERS | {"user"}
ANYONE = USERS | {"blade", None}

# The first pattern that matches "METHOD PATH" says who is let in.
EXPECTED = [
    (r"SOCKET /api/v1/blades/socket", {"blade"}),
    (r"(GET|HEAD) /(healthz|readyz|dashboard/.*|tractor/(dashboard|tv).*|)", ANYONE),
    (r"\w+ /api/v1/tokens.*", ADMINS),
    (r"GET /(api/v1/.*|metrics)", USERS),
    (r"\w+ /api/v1/(jobs|deleted-jobs|bulk|scripts|filters|forecast).*", USERS),
    (r"\w+ /api/v1/(blades|hosts)/.*", WRANGLERS),
    (r"PATCH /api/v1/(pools|branches|tiers|limits)/.*", WRANGLERS),
    (r"\w+ /api/v1/(pools|branches|tiers|limits)/.*", ADMINS),
    (r"\w+ /(Tractor|tractor)/.*", USERS),
]


async def routes(folder):
    flags = {"storage": {"data": str(folder)}, "server": {"listen": "127.0.0.1:0"}}
    async with running(SettingsSource(flags=flags)) as server:
        found = iter_route_contexts(create_app(server.services).routes)
        return [(method, route) for route in found for method in route.methods or ["SOCKET"]]


def has_rule(dependant):
    return isinstance(dependant.call, Rule) or any(map(has_rule, dependant.dependencies))


def status_of(farm, client, method, path):
    if method != "SOCKET":
        with client.stream(method, path, json={} if method in ("POST", "PUT", "PATCH") else None) as reply:
            return reply.status_code
    try:
        headers = {name: value for name, value in client.headers.items() if name == "authorization"}
        with connect(farm.url.replace("http", "ws") + path, additional_headers=headers, proxy=None):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_every_route_has_a_rule_and_admits_exactly_its_roles(farm, tmp_path):
    clients = {role: farm.client(role and farm.new_token(f"a-{role}", role), root="") for role in ANYONE}
    walked = asyncio.run(routes(tmp_path))
    assert len(walked) > 40
    for method, route in walked:
        assert has_rule(route.dependant), f"{route.path} has no rule"
        path = re.sub(r"\{[^}]*\}", "1", route.path)
        admitted = next((roles for pattern, roles in EXPECTED if re.fullmatch(pattern, f"{method} {path}")), None)
        assert admitted, f"this test does not know who may {method} {route.path}"
        for role, client in clients.items():
            status = status_of(farm, client, method, path)
            assert status < 500, (role, method, path)
            assert (status not in (401, 403)) == (role in admitted), (role, method, path, status)


def test_a_user_changes_only_their_own_jobs_and_a_wrangler_any(farm):
    alice, bob = (farm.client(farm.new_token(name)) for name in ("alice", "bob"))
    wendy = farm.client(farm.new_token("wendy", "wrangler"))
    assert alice.post("/jobs", json=job("true")).json()["spec"]["owner"] == "alice"
    assert alice.post("/jobs", json=job("true", owner="bob")).status_code == 403
    assert wendy.post("/jobs", json=job("true", owner="bob")).json()["spec"]["owner"] == "bob"
    assert bob.get("/jobs/1").status_code == 200
    attempts = [bob.post(f"/jobs/1/{action}") for action in ("pause", "resume", "retry", "skip", "kill", "requeue")]
    attempts += bob.delete("/jobs/1"), bob.put("/jobs/job", json=job("evil")), bob.patch("/jobs/1", json={"spec": {}})
    assert [reply.status_code for reply in attempts] == [403] * 9
    assert alice.patch("/jobs/1", json={"spec": {"owner": "bob"}}).status_code == 422
    assert alice.post("/jobs/1/pause").is_success and wendy.post("/jobs/1/resume").is_success
    assert wendy.patch("/tiers/batch", json={"spec": {"paused": True}}).is_success
    assert wendy.patch("/tiers/batch", json={"spec": {"priority": 500}}).status_code == 403


def test_tokens_are_stored_hashed_outlast_a_restart_and_can_be_revoked(farm):
    secret = farm.new_token("alice")
    assert [token["name"] for token in farm.api.get("/tokens").json()["items"]] == ["admin", "alice", "blade"]
    assert not any(secret.encode() in file.read_bytes() for file in farm.data.glob("harrow.db*"))
    assert secret not in farm.api.get("/tokens").text
    farm.kill_server()
    alice = farm.start().client(secret)
    assert alice.get("/whoami").json() == {"name": "alice", "role": "user"}
    farm.api.delete("/tokens/alice").raise_for_status()
    assert alice.get("/whoami").status_code == 401


def test_the_first_tokens_are_private_and_a_revoked_one_returns_only_if_its_file_is_removed(farm):
    assert [(farm.data / name).stat().st_mode & 0o777 for name in ("token", "blade-token")] == [0o600, 0o600]
    farm.api.delete("/tokens/admin").raise_for_status()
    farm.kill_server()
    assert farm.start().api.get("/whoami").status_code == 401
    farm.kill_server()
    (farm.data / "token").unlink()
    assert farm.start().api.get("/whoami").json()["role"] == "admin"


def test_only_a_listed_proxy_can_name_a_user(start_farm):
    farm = start_farm(settings={"access": {"signOn": {"proxies": ["127.0.0.2"], "wranglerGroups": ["night"]}}})
    headers = {"X-Forwarded-User": "zoë".encode(), "X-Forwarded-Groups": "fx, night", "X-Forwarded-For": "127.0.0.2"}
    assert farm.client(None).get("/whoami", headers=headers).status_code == 401
    with httpx.Client(base_url=f"{farm.url}/api/v1", transport=httpx.HTTPTransport(local_address="127.0.0.2")) as proxy:
        assert proxy.get("/whoami", headers=headers).json() == {"name": "zoë", "role": "wrangler"}
        assert proxy.get("/whoami").status_code == 401
        assert proxy.get("/whoami", headers=[("X-Forwarded-User", "a"), ("X-Forwarded-User", "b")]).status_code == 401
        assert proxy.post("/jobs", json=job("true"), headers=headers | {"Origin": farm.url}).is_success
        assert proxy.post("/jobs/1/kill", headers=headers | {"Origin": "https://other.example"}).status_code == 403


@pytest.mark.parametrize(
    ("origins", "with_token", "without_token"),
    [([], None, None), (["https://a.example"], "https://a.example", "https://a.example"), (["*"], "*", None)],
)
def test_other_origins_are_shut_out_until_named_and_a_star_needs_credentials(
    start_farm, origins, with_token, without_token
):
    farm = start_farm(settings={"access": {"origins": origins}})
    replies = [farm.client(token).get("/jobs", headers={"Origin": "https://a.example"}) for token in (farm.token, None)]
    assert [reply.headers.get("access-control-allow-origin") for reply in replies] == [with_token, without_token]


def test_api_and_blades_work_over_tls(tls_farm):
    tls_farm.blade("--ca-file", tls_farm.certificate)
    assert tls_farm.wait(tls_farm.submit(job("true")))["phase"] == "Succeeded"
    trust = ssl.create_default_context(cafile=tls_farm.certificate)
    assert httpx.get(f"{tls_farm.url}/healthz", verify=trust, trust_env=False).is_success


def test_revoking_a_blade_token_disconnects_its_blades(farm):
    farm.blade()
    farm.api.delete("/tokens/blade").raise_for_status()
    wait_until(lambda: farm.api.get("/blades/blade1").json().get("state", "sick") == "sick")
