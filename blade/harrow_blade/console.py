"""The blade's own messages, as opposed to its commands' output."""

import os
import time
from contextlib import suppress


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not end a render
        os.write(2, f"{time.strftime('%Y-%m-%d %H:%M:%S')} blade: {text}\n".encode(errors="replace"))
