"""TractorBuiltIn, as a program for the blade's own Python, so that it works in an image without coreutils.

It runs as any command does, with the command's folder, variables and user, and imports only the standard library.
"""

import glob
import os
import shutil
import sys
import time
from collections.abc import Callable


def _delete(paths: list[str]) -> None:
    if any(os.path.realpath(path) == "/" and not os.path.islink(path) for path in paths):
        raise ValueError("refusing to delete /")
    for path in paths:
        if os.path.basename(path.rstrip("/")) in (".", ".."):
            raise ValueError(f"refusing to delete {path}")
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.unlink(path)


def _make_folders(paths: list[str]) -> None:
    for path in paths:
        os.makedirs(path, exist_ok=True)


def _copy(paths: list[str]) -> None:
    *sources, target = paths
    if not sources or (len(sources) > 1 and not os.path.isdir(target)):
        raise ValueError("copy needs a file and a target, or several files and a folder")
    for source in sources:
        copy = os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target
        if os.path.exists(copy) and not os.access(copy, os.W_OK) and not os.path.samefile(source, copy):
            os.unlink(copy)
        shutil.copy2(source, copy)


def _list(paths: list[str]) -> None:
    for path in paths:
        os.lstat(path)
        for name in sorted(glob.glob("*", root_dir=path)) if os.path.isdir(path) else [path]:
            print(name)


_FILE_ACTIONS: dict[str, Callable[[list[str]], None]] = {
    "delete": _delete,
    "mkdir": _make_folders,
    "copy": _copy,
    "list": _list,
}


def _matches(word: str) -> list[str]:
    return sorted(glob.glob(word.replace("[", "[[]"))) if "*" in word or "?" in word else [word]


def run(words: list[str]) -> None:
    match [word.lower() for word in words[:2]]:
        case ["file", action] if action in _FILE_ACTIONS:
            paths = [path for word in words[2:] for path in _matches(word)]
            if not paths:
                raise ValueError(f"no files to {action}")
            _FILE_ACTIONS[action](paths)
        case ["sleep", seconds]:
            time.sleep(float(seconds))
        case ["echo", *_]:
            print(*words[1:])
        case ["printenv"]:
            print(*(f"{name}={value}" for name, value in os.environ.items()), sep="\n")
        case ["printenv", _]:
            if words[1] not in os.environ:
                raise ValueError(f"{words[1]} is not set")
            print(os.environ[words[1]])
        case _:
            raise ValueError("expected File delete|mkdir|copy|list, Sleep, Echo, PrintEnv or System, with arguments")


if __name__ == "__main__":
    try:
        run(sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"TractorBuiltIn {' '.join(sys.argv[1:3])}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
