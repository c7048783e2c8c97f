"""Submit the open scene from inside Blender: run this in its text editor, or

    blender --background shot.blend --python examples/blender/submit.py

It needs HARROW_URL and HARROW_TOKEN, and Harrow's `harrow` package on Blender's path; that package's client uses only
the standard library. Blades need the same Blender, and must see the file at the same path.
"""

from pathlib import Path

import bpy

from harrow import Client, new_job

if not bpy.data.filepath or (bpy.data.is_dirty and not bpy.app.background):
    raise RuntimeError("Save the file first: the farm renders what is on disk.")

scene, file = bpy.context.scene, Path(bpy.data.filepath)
if scene.render.is_movie_format:
    raise RuntimeError("Choose an image format: tasks cannot share one movie file.")

render = {
    "name": "render",
    "frames": f"{scene.frame_start}-{scene.frame_end}x{scene.frame_step}",
    "chunk": 4,  # Blender loads the scene once for each task
    "command": [bpy.app.binary_path, "--background", str(file), "--scene", scene.name, "--render-frame", "$(FRAMES)"],
}
job = Client().submit(new_job(file.stem, {"workingDir": str(file.parent), "steps": [render]}))
print(f"Submitted job {job['status']['jid']}")
