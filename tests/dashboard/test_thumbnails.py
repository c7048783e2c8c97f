"""Pictures of finished frames."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from harrow_api.native.image_reader import _open_within
from tests.support.processes import job


def write_image(path, colour=(0.2, 0.0, 4.0, 1.0), tiled=False):
    """By the library's own tool: imported here, the library would report its types as leaked when pytest exits."""
    pattern = ["--pattern", f"constant:color={','.join(map(str, colour))}", "960x540", str(len(colour))]
    tiles = ["--tile", "64", "64"] if tiled else []
    subprocess.run([Path(sys.executable).with_name("oiiotool"), *pattern, "-d", "half", *tiles, "-o", path], check=True)
    return path


def produce(farm, command, output, frames=None):
    steps = [{"name": "render", "command": list(map(str, command)), "frames": frames, "outputs": [output]}]
    jid = farm.submit(job(steps=steps, workingDir=str(farm.folder / "renders")))
    assert farm.wait(jid)["phase"] == "Succeeded"
    return jid


def thumbnail(farm, source, copy=("cp",)):
    jid = produce(farm, [*copy, source, source.name], source.name)
    return farm.api.get(f"/jobs/{jid}/tasks/1/thumbnails/0")


@pytest.mark.parametrize(
    ("name", "colour", "shown"),
    [("tiled.EXR", (0.2, 0.0, 4.0, 1.0), (123, 0, 255)), ("grey.png", (0.2,), (51, 51, 51))],
)
def test_a_thumbnail_is_small_and_only_linear_light_is_brightened(farm, tmp_path, name, colour, shown):
    reply = thumbnail(farm, write_image(tmp_path / name, colour, tiled="tiled" in name))
    picture = Image.open(io.BytesIO(reply.raise_for_status().content))
    assert picture.size == (480, 270)
    assert picture.convert("RGB").getpixel((200, 100)) == pytest.approx(shown, abs=3)


def test_nothing_outside_the_listed_folders_is_shown(farm, tmp_path):
    secret = write_image(tmp_path / "secret.exr")
    assert thumbnail(farm, secret, ("ln", "-s")).status_code == 403
    jid = produce(farm, ["cp", secret, "../renders-private.exr"], "../renders-private.exr")
    assert "storage.previewFolders" in farm.api.get(f"/jobs/{jid}/tasks/1/thumbnails/0").json()["detail"]


def test_a_link_put_in_place_after_the_check_is_not_followed(tmp_path):
    (tmp_path / "listed").mkdir()
    (tmp_path / "listed/shot").symlink_to(write_image(tmp_path / "secret.exr").parent)
    with pytest.raises(OSError, match="symbolic links"):
        _open_within(tmp_path / "listed", tmp_path / "listed/shot/secret.exr")


def test_a_damaged_or_vast_image_is_refused_by_name(farm, tmp_path):
    cut, vast = write_image(tmp_path / "cut.exr"), write_image(tmp_path / "vast.png")
    cut.write_bytes(cut.read_bytes()[:900])
    png = bytearray(vast.read_bytes())
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    vast.write_bytes(png)
    assert thumbnail(farm, cut).json()["detail"].startswith("cut.exr cannot be shown")
    assert thumbnail(farm, vast).json()["detail"].startswith("vast.png has over 40,000,000 pixels")


def test_the_job_page_shows_each_finished_frame(page, farm, tmp_path):
    jid = produce(farm, ["cp", write_image(tmp_path / "in.exr"), "f$(FRAME:4).exr"], "f$(FRAME:4).exr", "7-8")
    page.goto(f"/#/jobs/{jid}")
    page.get_by_alt_text("f0008.exr").click()
    expect(page.get_by_role("complementary").get_by_alt_text("f0008.exr")).to_have_js_property("naturalWidth", 480)
