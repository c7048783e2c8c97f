"""Join a folder of frames into a looping GIF: assemble.py FOLDER FILE"""

import sys
from pathlib import Path

from PIL import Image

folder, target = map(Path, sys.argv[1:])
first, *rest = [Image.open(path).convert("RGB") for path in sorted(folder.glob("f*.png"))]
palette = first.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=4)  # one for all frames, or the floor would flicker
first, *rest = [frame.quantize(palette=palette) for frame in (first, *rest)]
first.save(target, save_all=True, append_images=rest, duration=40, loop=0)
print(f"Wrote {target}, with {1 + len(rest)} frames")
