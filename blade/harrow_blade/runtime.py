"""Build a blade that brings everything with it, to run in an image that has no Python, or nothing at all.

    python -m harrow_blade.runtime build DIR
    DIR/ld.so --library-path DIR/lib DIR/bin/python -I -m harrow_blade

DIR holds this CPython with its own loader and C library, so the image's C library does not matter. It can be moved.
"""

import argparse
import compileall
import importlib.util
import marshal
import py_compile
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Iterable
from pathlib import Path

from harrow_blade.machine import BUNDLED_CERTIFICATES, LOADER

PACKAGES = ("harrow_blade", "msgpack", "re2", "websockets")
_UNUSED_MODULES = re.compile(
    r"site-packages|dist-packages|sitecustomize|lib-dynload|config-|test|idlelib|tkinter|turtle|lib2to3|ensurepip|venv"
    r"|distutils|pydoc|unittest|asyncio|multiprocessing|xml|sqlite3|curses|dbm|wsgiref|doctest|pdb"
)
_UNUSED_EXTENSIONS = re.compile(
    r"_?test|_ctypes_test|_?xx|_tkinter|_sqlite3|_curses|readline|_g?dbm|nis|_crypt|_codecs_|pyexpat|_elementtree"
    r"|_asyncio|_decimal|_lzma|_bz2|_zstd|audioop|ossaudiodev"
)
# The C library opens these by name, so no program lists them: for name lookup before glibc 2.34, and for threads.
_OPENED_LATER = ("libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2", "libgcc_s.so.1")


def build(target: Path) -> None:
    major, minor = sys.version_info[:2]
    library = target / sys.platlibdir / f"python{major}.{minor}"
    for folder in (target / "bin", target / "lib", library / "lib-dynload"):
        folder.mkdir(parents=True, exist_ok=True)
    python = Path(sys.executable).resolve()
    shutil.copy(python, target / "bin/python")
    archive = library.with_name(f"python{major}{minor}.zip")
    _zip_standard_library(archive)
    extensions = [
        path
        for path in Path(sysconfig.get_config_var("DESTSHARED")).glob("*.so")
        if not _UNUSED_EXTENSIONS.match(path.name)
    ]
    for path in extensions:
        shutil.copy(path, library / "lib-dynload")
    packages = library / "site-packages"
    _copy_packages(packages)
    # Debian's Python looks in dist-packages, and this file settles the path for every build.
    entries = (archive, library / "lib-dynload", packages)
    (target / "bin/python._pth").write_text("".join(f"../{entry.relative_to(target)}\n" for entry in entries))
    _copy_libraries([python, *extensions, *packages.rglob("*.so")], target)
    if certificates := ssl.get_default_verify_paths().cafile:
        shutil.copy(certificates, target / BUNDLED_CERTIFICATES)
    for path in (target, *target.rglob("*")):  # for any uid, whatever the umask was
        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)


def _zip_standard_library(archive_path: Path) -> None:
    """Bytecode only, and one file, which a pod copies far sooner than a thousand."""
    root = Path(sysconfig.get_path("stdlib"))
    header = importlib.util.MAGIC_NUMBER + bytes(12)
    with zipfile.ZipFile(archive_path, "w") as archive:
        for entry in sorted(root.iterdir()):
            if _UNUSED_MODULES.match(entry.name):
                continue
            for source in [entry] if entry.suffix == ".py" else sorted(entry.rglob("*.py")):
                name = str(source.relative_to(root))
                code = compile(source.read_bytes(), name, "exec", dont_inherit=True, optimize=2)
                archive.writestr(zipfile.ZipInfo(name + "c"), header + marshal.dumps(code))


def _copy_packages(target: Path) -> None:
    ignored = shutil.ignore_patterns("__pycache__", "*.c", "*.pyi", "*.pyx", "legacy", "asyncio", "trio", "sync")
    for name in PACKAGES:
        shutil.copytree(importlib.import_module(name).__path__[0], target / name, ignore=ignored)
    # Copying changes a file's time, and a read-only volume could not take fresh bytecode.
    compileall.compile_dir(target, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)


def _copy_libraries(programs: Iterable[Path], target: Path) -> None:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    libraries = {name: Path(path) for name, path in re.findall(r"(?m)^\s+([^/\s]+) => (/.*) \(0x", listing)}
    loader = re.search(r"(?m)^\s+(/\S*/ld[^/\s]*) ", listing)
    if not loader or "libc.so.6" not in libraries:
        raise SystemExit("The runtime can be built only from a Python that is dynamically linked with glibc.")
    for name in _OPENED_LATER:
        if (path := libraries["libc.so.6"].with_name(name)).exists():
            libraries[name] = path
    for name, path in libraries.items():
        shutil.copy(path, target / "lib" / name)
    shutil.copy(loader[1], target / LOADER)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m harrow_blade.runtime", description="Build the blade's runtime.")
    parser.add_argument("action", choices=["build"])
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    folder = parser.parse_args().folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder")
    build(folder)


if __name__ == "__main__":
    main()
