"""Input that cannot be stored or shown is refused at the door of a real server, and far times are shown."""

import json
import socket
import subprocess
from contextlib import suppress

import pytest

from harrow.client import Client
from harrow.errors import HarrowError
from tests.support.processes import HARROW, Farm, job


@pytest.fixture(scope="module")
def running_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm"), "--trust", "127.0.0.1/32").start()
    farm.submit(job("true", paused=True))
    yield farm
    farm.close()


@pytest.fixture
def farm(running_farm):
    seen = len(running_farm.output("server"))
    yield running_farm
    assert "Traceback" not in running_farm.output("server")[seen:]


def pool(**blades):
    return {"kind": "Pool", "metadata": {"name": "odd"}, "spec": {"blades": blades}}


def send(farm, line, body):
    return farm.api.request(*line.split(), content=body, headers={"Content-Type": "application/json"})


def nested(levels):
    return "[" * levels + "]" * levels


def test_a_pool_whose_containers_lack_their_dash_is_refused(farm):
    reply = farm.api.put("/pools/odd", json=pool(template={"spec": {"containers": {"image": "maya"}}}))
    assert reply.status_code == 422
    assert reply.json()["detail"].startswith("spec.blades.template.spec.containers: it must be a list")
    assert "`- image: ...`" in reply.text
    assert farm.api.get("/pools/odd").status_code == 404


FREE_FORM = {
    "spec.blades.template.x": ("PUT /pools/odd", pool(template={"x": "ODD"})),
    "spec.blades.sizes[0].tolerations[0].key": (
        "PUT /pools/odd",
        pool(sizes=[{"name": "a", "tolerations": [{"key": "ODD"}]}]),
    ),
    "spec.blades.template.y": ("PATCH /pools/default", {"spec": {"blades": {"template": {"y": "ODD"}}}}),
    "spec.title": ("PATCH /jobs/1", {"spec": {"title": "ODD"}}),
    "spec.comment": ("POST /bulk", {"jobs": [1], "action": "edit", "spec": {"comment": "ODD"}}),
    "changes[0].kind": ("POST /forecast", {"changes": [{"kind": "ODD"}]}),
}
TEXT = {
    "search": ("PUT /filters/mine", {"search": "ODD"}),
    "jobs[1]": ("POST /bulk", {"jobs": [1, "ODD"], "action": "pause"}),
    "matching.owner": ("POST /bulk", {"jobs": [1], "action": "pause", "matching": {"owner": "ODD"}}),
    "name": ("POST /tokens", {"name": "ODD"}),
    "metadata.namespace": ("POST /jobs", job("true") | {"metadata": {"namespace": "ODD"}}),
    "spec.steps[0].failOn[0]": ("POST /jobs", job(steps=[{"name": "a", "command": ["a"], "failOn": ["ODD"]}])),
    "spec.hostsMask": ("PUT /branches/odd", {"metadata": {"name": "odd"}, "spec": {"path": "a", "hostsMask": "ODD"}}),
}
KEYS = {
    "spec": ("POST /bulk", {"jobs": [1], "action": "edit", "spec": {"ODD": 1}}),
    "spec.blades.template": ("PUT /pools/odd", pool(template={"ODD": 1})),
    "spec.blades.sizes[0].nodeSelector": ("PUT /pools/odd", pool(sizes=[{"name": "a", "nodeSelector": {"ODD": "a"}}])),
    "metadata.labels": ("POST /jobs", job("true") | {"metadata": {"labels": {"ODD": "a"}}}),
}


def refusal(farm, line, body, odd):
    lists = "/pools", "/filters", "/jobs", "/tokens", "/events"
    before = [farm.api.get(path).raise_for_status().json() for path in lists]
    reply = send(farm, line, json.dumps(body).replace('"ODD"', odd))
    assert reply.status_code == 422, reply.text
    assert [farm.api.get(path).raise_for_status().json() for path in lists] == before
    return reply.json()["detail"]


@pytest.mark.parametrize(("odd", "cause"), [(r'"a\ud800b"', "half a surrogate pair"), (r'"a\u0000b"', "NUL")])
@pytest.mark.parametrize(("place", "request_"), [*FREE_FORM.items(), *TEXT.items(), *KEYS.items()])
def test_text_that_cannot_be_stored_is_refused_wherever_it_is(farm, place, request_, odd, cause):
    message = refusal(farm, *request_, odd)
    assert message.startswith(place) and cause in message, message


@pytest.mark.parametrize(("odd", "cause"), [(nested(600), "64 levels"), ("NaN", "finite"), ("1e999", "finite")])
@pytest.mark.parametrize("place", FREE_FORM)
def test_free_form_data_that_cannot_be_stored_is_refused(farm, place, odd, cause):
    message = refusal(farm, *FREE_FORM[place], odd)
    assert message.startswith(place) and cause in message, message


def test_the_nesting_limit_is_exact(farm):
    line, body = FREE_FORM["spec.blades.template.x"]
    assert "64 levels" in refusal(farm, line, body, nested(64))
    assert send(farm, line, json.dumps(body).replace('"ODD"', nested(63))).status_code == 201
    assert nested(63) in farm.api.get("/pools").text
    farm.api.delete("/pools/odd").raise_for_status()


@pytest.mark.parametrize("field", ["after", "title", "tier", "steps", "unknown"])
def test_nesting_just_short_of_what_the_parser_can_read_is_refused_too(farm, field):
    body = json.dumps(job("true", **{field: "ODD"}))
    replies = [send(farm, "POST /jobs", body.replace('"ODD"', nested(levels))) for levels in range(900, 1001, 2)]
    assert {reply.status_code for reply in replies} == {400, 422}
    assert "64 levels" in replies[-1].text


def test_an_unknown_field_with_half_a_surrogate_pair_is_refused(farm):
    assert "half a surrogate pair" in refusal(farm, "POST /jobs", job("true", ODD=1), r'"a\ud800b"')


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("GET /jobs/a%00b", "the URL's path"),
        ("DELETE /tokens/a%00b", "the URL's path"),
        ("PATCH /branches//a%00b", "the URL's path"),
        ("GET /jobs?limit=5&search=a%00b", "search"),
        ("GET /board?owner=%00", "owner"),
        ("GET /forecast?job=%00", "job"),
    ],
)
def test_a_url_may_not_hold_nul(farm, line, place):
    reply = send(farm, line, None)
    assert (reply.status_code, reply.json()) == (422, {"detail": f"{place}: text may not hold a NUL character"})


def test_odd_urls_that_hold_no_nul_are_answered(farm):
    assert farm.api.get("/jobs?search=%2500&owner=%ED%A0%80").json()["items"] == []
    assert farm.api.get("/jobs/%ED%A0%80").status_code == 404


def head_of(size, start="GET /healthz?", version="1.1"):
    end = f" HTTP/{version}\r\nHost: 127.0.0.1\r\n\r\n"
    return (start + "x" * (size - len(start) - len(end)) + end).encode()


def answers(farm, *pieces):
    with socket.create_connection(("127.0.0.1", farm.port), timeout=60) as connection:
        received = b""
        with suppress(ConnectionError):
            for piece in pieces:
                connection.sendall(piece)
        with suppress(ConnectionError):
            while piece := connection.recv(2**16):
                received += piece
        return received.decode()


@pytest.mark.parametrize("size", [2**16 + 1, 66_000, 130_000])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_a_head_past_64_kib_is_refused_by_name(farm, method, size):
    answer = answers(farm, head_of(size, f"{method} /healthz?", "1.0"))
    assert answer.startswith("HTTP/1.1 400") and "URL and headers may have at most 64 KiB" in answer


def test_the_client_passes_on_why_its_url_was_refused(farm):
    with pytest.raises(HarrowError, match="at most 64 KiB"):
        Client(farm.url, farm.token).job("x" * 66_000)


def test_the_limit_is_on_each_head_of_a_connection_and_not_on_what_follows_it(farm):
    answer = answers(farm, head_of(2**16) + head_of(2**16), head_of(2**16 + 1, version="1.0"))
    assert (answer.count("HTTP/1.1 200"), answer.count("HTTP/1.1 400")) == (2, 1)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_tractors_clients_may_send_a_head_of_exactly_1_mib(farm, version):
    start = "GET /Tractor/monitor?q=jobs&unused="
    assert answers(farm, head_of(2**20, start, version)).startswith("HTTP/1.1 200")
    assert "at most 1 MiB" in answers(farm, head_of(2**20 + 1, start, version))


FAR_TIMES = {
    "0001-01-01T00:00:00Z": "0001-01-01 00:00:00.000+00",
    "0001-01-01T00:00:00+14:00": "0001-01-01 00:00:00.000+00",
    "9999-12-31T23:59:59Z": "9999-12-31 23:59:59.000+00",
    "9999-12-31T23:59:59.999999999-12:00": "9999-12-31 23:59:59.000+00",
}


@pytest.mark.parametrize("zone", ["UTC0", "EAST-14", "WEST+12"])
def test_the_first_and_last_times_are_accepted_and_shown_in_any_zone(start_farm, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    farm = start_farm("--trust", "127.0.0.1/32")
    monkeypatch.setenv("HARROW_URL", farm.url)
    monkeypatch.setenv("HARROW_TOKEN", farm.token)
    for number, time in enumerate(FAR_TIMES):
        manifest = job("true", after=time, deadline=time)
        manifest["metadata"]["annotations"] = {"harrow.farm/locked-by": "admin", "harrow.farm/locked-at": time}
        farm.submit(manifest)
        limit = {"metadata": {"name": f"l{number}"}, "spec": {"outside": {"count": 1, "until": time}}}
        farm.api.put(f"/limits/l{number}", json=limit).raise_for_status()

    def select(where):
        query = {"q": f"tractorselect('job','{where}','','jid',0,'f','{{}}')"}
        return farm.api.get(f"{farm.url}/Tractor/db", params=query).raise_for_status().json()["rows"]

    assert [row["aftertime"] for row in select("")] == list(FAR_TIMES.values())
    assert [row["jid"] for row in select("aftertime like 9999")] == [3, 4]
    for path in "/board", "/limits", "/forecast", "/jobs/1/why", "/jobs/4/why", "/jobs/4/overview":
        farm.api.get(path).raise_for_status()
    for query in "jobs", "jdetails&jid=1", "jtree&jid=4":
        farm.api.get(f"{farm.url}/Tractor/monitor?q={query}").raise_for_status()

    def harrow(*arguments):
        return subprocess.run([HARROW, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    assert "9999-12-31T23:59:59" in harrow("why", "4")
    assert ("deadline, 0000-12-31" if zone == "WEST+12" else "deadline, 0001-01-01") in harrow("forecast")
    assert "Traceback" not in farm.output("server")
