"""The examples, with their real renderers."""

import os
import shutil
import subprocess
from pathlib import Path

from PIL import Image

from tests.support import unavailable
from tests.support.processes import HARROW

CHECKOUT = Path(__file__).parents[2]


def test_the_demo_renders_an_animation(tmp_path):
    shutil.copytree(CHECKOUT / "examples/bounce", tmp_path / "examples/bounce")
    small = ["steps.render.frames=1-3", "env.WIDTH=96", "env.SAMPLES=4"]
    command = [HARROW, "run", "examples/bounce/job.yaml", *(f"--set={change}" for change in small)]
    path = f"{Path(HARROW).parent}:{os.environ['PATH']}"
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    with Image.open(tmp_path / "out/bounce.gif") as animation:
        assert (animation.n_frames, animation.size) == (3, (96, 54))  # frames that were alike would have been merged


def test_blender_submits_its_own_scene(farm, tmp_path):
    if not shutil.which("blender"):
        unavailable("Blender is not installed")
    scene = f"""if True:
        import bpy, sys
        sys.path.append({str(CHECKOUT / "sdk")!r})
        scene = bpy.context.scene
        scene.frame_start, scene.frame_end, scene.frame_step = 1, 5, 2
        scene.render.engine, scene.render.filepath, scene.render.resolution_percentage = "CYCLES", "//frames/f", 5
        scene.cycles.samples, scene.cycles.use_denoising = 2, False
        bpy.ops.wm.save_as_mainfile(filepath={str(tmp_path / "Shot 010.blend")!r})"""
    blender = ["blender", "--background", "--factory-startup", "--python-exit-code", "1", "--python-expr", scene]
    # Blender looks for its Python's library along the PATH, where a virtual environment would mislead it.
    environment = os.environ | {"PATH": f"{Path(shutil.which('blender')).parent}:{os.defpath}"}
    subprocess.run([*blender, "--python", CHECKOUT / "examples/blender/submit.py"], env=environment, check=True)
    assert farm.wait("shot-010")["phase"] == "Succeeded"
    assert sorted(path.name for path in (tmp_path / "frames").iterdir()) == ["f0001.png", "f0003.png", "f0005.png"]
