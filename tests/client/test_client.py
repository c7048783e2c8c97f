import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harrow import Client, JobSpec, Step, Unanswered, errors, new_job
from harrow.resources import Job
from tests.support.processes import Farm, free_port, job


def test_a_job_is_built_watched_and_wrangled(farm):
    farm.blade()
    client = Client(farm.url, farm.token)
    spec = JobSpec(paused=True, steps=[Step(name="a", frames="1-5", command=["test", "$(FRAME)", "!=", "2"])])
    jid = client.submit(new_job("Shot 010", spec))["status"]["jid"]
    assert [it["reason"] for it in client.why("shot-010")] == ["JobPaused"]
    with pytest.raises(TimeoutError):
        client.wait(jid, timeout=0.05)
    watching = client.watch(jid)
    assert next(watching)["status"]["phase"] == "Paused"
    client.resume(jid)
    assert [*watching][-1]["status"]["phase"] == "Failed"
    assert [task["state"] for task in client.tasks(jid, page=2)] == ["done", "error", "done", "done", "done"]
    assert (client.act("skip", jid, []), client.act("skip", jid)) == (0, 1)
    assert client.wait(jid)["status"]["phase"] == "Succeeded"

    as_alice = Client(farm.url, client.create_token("alice"))
    for error, call in (
        (errors.NotFound, lambda: client.job("a b?c#d")),
        (errors.Invalid, lambda: client.edit("job", jid, {"priority": "high"})),
        (errors.Conflict, lambda: client.delete("tier", "batch")),
        (errors.TooLarge, lambda: client.submit(job("true", comment="x" * 30_000_000))),
        (errors.Forbidden, lambda: as_alice.delete("job", jid)),
        (errors.Unauthenticated, Client(farm.url, "wrong").whoami),
    ):
        with pytest.raises(error):
            call()

    reading = f"""if True:
        import sys
        sys.path.append({str(Path(errors.__file__).parents[1])!r})
        from harrow import Client, new_job
        client = Client({farm.url!r}, {farm.token!r})
        job = client.submit(new_job("bare", {{"steps": [{{"name": "a", "command": ["true"]}}]}}))
        client.wait(job["status"]["jid"])"""
    subprocess.run([sys.executable, "-S", "-c", reading], check=True)  # -S hides every installed package


def test_waiting_for_a_job_just_submitted_takes_one_request(farm, monkeypatch):
    farm.blade()
    client, looks = Client(farm.url, farm.token), []
    jid, look = client.submit(job("sleep", "0.2"))["status"]["jid"], client.job
    monkeypatch.setattr(client, "job", lambda *job, **options: looks.append(job) or look(*job, **options))
    assert (client.wait(jid)["status"]["phase"], len(looks)) == ("Succeeded", 1)


def test_waiting_and_following_a_log_outlast_a_server_restart(farm, tmp_path):
    farm.blade()
    client = Client(farm.url, farm.token)
    script = "echo before; until test -e go; do sleep 0.05; done; head -c 9000000 /dev/zero; echo after"
    jid = client.submit(job("sh", "-c", script, workingDir=str(tmp_path)))["status"]["jid"]
    log, followed = client.log(jid, 1, follow=True), b""
    while b"before" not in followed:
        followed += next(log)
    with ThreadPoolExecutor() as threads:
        waiting, rest = threads.submit(client.wait, jid), threads.submit(b"".join, log)
        farm.kill_server()
        (tmp_path / "go").touch()
        farm.start()
        assert waiting.result()["status"]["phase"] == "Succeeded"
        followed += rest.result()
    assert b"before\n" + bytes(9_000_000) + b"after\n" in followed
    assert followed == farm.log(jid, 1).encode()


def test_a_submission_whose_answer_is_lost_is_not_sent_again():
    requests = []

    def answer_only_reads(listener):
        with listener.accept()[0] as link:
            while (request := link.recv(65536)).startswith(b"GET"):
                requests.append("GET")
                link.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
            requests.append(request[:4].decode())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_only_reads, args=[listener], daemon=True).start()
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        client.whoami()
        client.whoami()
        with pytest.raises(Unanswered, match="may or may not"):
            client.submit(job("true"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert requests == ["GET", "GET", "POST"]  # all on one kept connection


def test_an_address_that_never_answered_fails_at_once():
    with pytest.raises(errors.Unavailable, match="check HARROW_URL"):
        Client(f"http://127.0.0.1:{free_port()}").wait(1)


@pytest.mark.parametrize("url", ["", "farm:8080", "ftp://farm", "http://farm:port", "http://[::1"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(errors.Invalid, match="HARROW_URL"):
        Client(url)


@pytest.mark.parametrize(
    ("text", "name"),
    [("shot010", "shot010"), ("Shot_010 (v2).ma", "shot-010-v2.ma"), ("镜头", "job"), ("-a..b-", "a.b")],
)
def test_any_text_can_name_a_job(text, name):
    built = Job.parse(new_job(text, job("true")["spec"]))
    assert (built.name, built.spec.title or built.name) == (name, text)


def test_https_is_verified_against_the_sites_own_authority(tmp_path, request):
    pem, key = str(tmp_path / "farm.pem"), str(tmp_path / "farm.key")
    openssl = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=farm -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*openssl.split(), "-out", pem, "-keyout", key], check=True, capture_output=True)
    farm = Farm(tmp_path, settings={"server": {"tlsCertificate": pem, "tlsKey": key}})
    request.addfinalizer(farm.close)
    url = farm.url = f"https://127.0.0.1:{farm.port}"
    farm.start()
    assert Client(url, farm.token, pem).whoami()["role"] == "admin"
    with pytest.raises(errors.HarrowError, match="HARROW_CA_FILE"):
        Client(url, farm.token).whoami()
