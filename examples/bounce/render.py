"""Render one frame of a ring of balls that bounce round a golden one: render.py FRAME FILE"""

import colorsys
import math
import os
import sys
from pathlib import Path

import drjit
import mitsuba as mi

mi.set_variant("scalar_rgb")
drjit.set_thread_count(1)  # the farm runs one frame on each core

BALLS, RADIUS, SUNS = 12, 0.36, 24
frame, target = int(sys.argv[1]), Path(sys.argv[2])
loop, width, samples = (int(os.environ[name]) for name in ("LOOP_FRAMES", "WIDTH", "SAMPLES"))
time = (frame - 1) / loop
place = mi.ScalarTransform4f()


def rgb(*value):
    return {"type": "rgb", "value": value}


def ball(number):
    turn = number / BALLS
    flight = (time + 2 * turn) % 1
    colour = colorsys.hsv_to_rgb(turn, 0.94, 0.8)
    return {
        "type": "sphere",
        "radius": RADIUS,
        "center": [
            2.2 * math.cos(math.tau * turn),
            2.2 * math.sin(math.tau * turn),
            RADIUS + 4 * flight * (1 - flight),
        ],
        "bsdf": {"type": "roughplastic", "alpha": 0.13, "diffuse_reflectance": rgb(*colour)},
    }


def sun(number):
    """A spiral of small suns casts soft shadows, without the speckles of an area light that a mirror reflects."""
    spread, angle = 0.12 * math.sqrt(number / SUNS), 2.4 * number
    direction = [0.55 + spread * math.cos(angle), 0.4 + spread * math.sin(angle), -1]
    return {"type": "directional", "direction": direction, "irradiance": rgb(2.7 / SUNS, 2.4 / SUNS, 2 / SUNS)}


scene = {
    "type": "scene",
    "integrator": {"type": "path", "max_depth": 4},
    "camera": {
        "type": "perspective",
        "fov": 37,
        "to_world": place.look_at([0, -9.5, 5], [0, 0, 0.55], [0, 0, 1]),
        "film": {"type": "hdrfilm", "width": width, "height": width * 9 // 16},
        "sampler": {"type": "multijitter", "sample_count": samples},
    },
    "sky": {"type": "constant", "radiance": rgb(0.42, 0.5, 0.62)},
    **{f"sun{number}": sun(number) for number in range(SUNS)},
    "floor": {
        "type": "rectangle",
        "to_world": place.scale(60),
        "bsdf": {
            "type": "diffuse",
            "reflectance": {
                "type": "checkerboard",
                "color0": 0.62,
                "color1": 0.5,
                "to_uv": place.rotate([0, 0, 1], 35).scale(45),
            },
        },
    },
    "gold": {"type": "sphere", "center": [0, 0, 1.1], "radius": 1.1, "bsdf": {"type": "conductor", "material": "Au"}},
    **{f"ball{number}": ball(number) for number in range(BALLS)},
}

image = mi.render(mi.load_dict(scene))
target.parent.mkdir(parents=True, exist_ok=True)
mi.util.write_bitmap(str(target), image, write_async=False)
print(f"Wrote {target}")
