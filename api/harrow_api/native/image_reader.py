"""Makes one thumbnail. It runs in a process of its own, since a damaged image can crash the library that reads it."""

import os
import resource
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harrow.errors import Invalid, NotFound, TooLarge

MAX_PIXELS = 40_000_000  # 8K is 35 million
MAX_MEMORY_BYTES = 2**30
LONGEST_SIDE = 480


def make_thumbnail(folder: Path, path: Path) -> bytes:
    """A JPEG of the image at `path`, which is a real path within `folder`."""
    os.nice(10)
    try:
        with TemporaryDirectory() as scratch:
            # The library takes only a name, and picks its reader by the suffix.
            source, target = Path(scratch, f"image{path.suffix}"), Path(scratch, "thumbnail.jpg")
            source.symlink_to(f"/dev/fd/{_open_within(folder, path)}")
            _shrink(str(source), str(target), path.name)
            return target.read_bytes()
    except OSError as error:
        raise NotFound(f"the server cannot read {path.name}: {error.strerror}") from None


def _open_within(folder: Path, path: Path) -> int:
    """Follows no link, so one that was put in place since the path was checked leads nowhere."""
    descriptor = os.open(folder, os.O_RDONLY)
    for name in path.relative_to(folder).parts:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
    return descriptor


def _shrink(source: str, target: str, name: str) -> None:
    import OpenImageIO

    oiio: Any = OpenImageIO
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for setting, value in ("try_all_readers", 0), ("threads", 1), ("exr_threads", -1):
        oiio.attribute(setting, value)
    image = oiio.ImageBuf(source)
    spec = image.spec()
    width, height, linear = spec.full_width, spec.full_height, spec.format.basetype in (oiio.HALF, oiio.FLOAT)
    if spec.image_pixels() > MAX_PIXELS:
        raise TooLarge(f"{name} has over {MAX_PIXELS:,} pixels, which is too many for a thumbnail")
    channels = 3 if spec.nchannels >= 3 else 1
    if image.has_error or spec.deep or not image.read(0, 0, 0, channels, True, oiio.TypeHalf):
        raise Invalid(f"{name} cannot be shown: {image.geterror().replace(source, name)[:300] or 'it is a deep image'}")
    scale = min(1, LONGEST_SIDE / max(width, height))
    size = oiio.ROI(0, max(1, round(width * scale)), 0, max(1, round(height * scale)), 0, 1, 0, channels)
    # Only the pixels go on, so that none of the file's metadata is given away.
    pixels = oiio.ImageBufAlgo.resize(image, "triangle", roi=size).get_pixels(oiio.FLOAT).clip(0, 1)
    thumbnail = oiio.ImageBuf(pixels ** (1 / 2.2) if linear else pixels)
    thumbnail.specmod().attribute("compression", "jpeg:85")
    thumbnail.write(target, oiio.UINT8)
