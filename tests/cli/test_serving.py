"""What `harrow serve` makes of the files and the address that it is started with."""

import pytest

from harrow.errors import Conflict, Invalid
from harrow_api.tokens import Tokens
from harrow_cli.commands.serve import settings_source
from harrow_cli.server.first_tokens import provide_first_tokens
from harrow_cli.server.process import claim_folder
from tests.support.virtual import VirtualFarm

SECRET = "a-secret-of-some-length"


def first_tokens(data, files):
    for name, content in files.items():
        (data / name).write_bytes(content)
    provide_first_tokens(tokens := Tokens(VirtualFarm().farm), data, first_start=True)
    return tokens


@pytest.mark.parametrize("name", ["token", "blade-token"])
@pytest.mark.parametrize("content", [b"", b"\r\n", b"short", SECRET.encode("utf-16"), f"{SECRET}\nmore".encode()])
def test_a_token_file_that_would_admit_anyone_or_nobody_is_refused(tmp_path, name, content):
    with pytest.raises(Invalid, match=f"/{name} needs at least 16 characters"):
        first_tokens(tmp_path, {name: content})


def test_a_token_file_may_be_saved_on_windows(tmp_path):
    assert first_tokens(tmp_path, {"token": f"{SECRET}\r\n".encode("utf-8-sig")}).principal(SECRET).role == "admin"


def test_blades_are_never_given_the_admins_token(tmp_path):
    with pytest.raises(Invalid, match=r"blade-token .* holds a token with the role admin"):
        first_tokens(tmp_path, dict.fromkeys(["token", "blade-token"], SECRET.encode()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits:{nuke:{max:2}}", "settings are a mapping"),
        ("- limits: {nuke: {max: 2}}", "settings are a mapping"),
        ("server: 0.0.0.0:80", "server: "),
        ("storage:\n- keepDeletedDays: 365", "storage: "),
    ],
)
def test_settings_of_the_wrong_shape_are_refused_and_not_passed_over(tmp_path, text, message):
    (file := tmp_path / "farm.yaml").write_text(text)
    with pytest.raises(Invalid, match=f"farm.yaml: {message}"):
        settings_source(str(tmp_path), None, file, None).read()


@pytest.mark.parametrize("password", ["plain", "a[b", "a#b", "a?b"])
def test_servers_share_a_folder_by_their_database_whatever_its_password(tmp_path, password):
    with claim_folder(tmp_path, f"postgresql://harrow:{password}@db:5432/farm?sslmode=require"):
        assert (tmp_path / "lock").read_text() == "db:5432/farm"
        claim_folder(tmp_path, "postgres://db:5432/farm?password=a@b").close()
        with pytest.raises(Conflict):
            claim_folder(tmp_path, f"postgresql://harrow:{password}@db:5432/other")
