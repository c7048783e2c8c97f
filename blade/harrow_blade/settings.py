"""The blade's flags and variables."""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from harrow_blade import machine
from harrow_blade.owners import Account, read_owners


class Settings(argparse.Namespace):
    name: str
    slots: int
    pools: list[str]
    exclude_pools: list[str]
    provides: list[str]
    bucket: str | None
    cpu: int
    memory: int
    gpus: int | None
    wrapper: list[str]
    token_file: Path | None
    ca_file: Path | None
    sick_seconds: float
    give_up_seconds: float | None
    exit_with_parent: bool
    owners: dict[str, Account] | None

    url: SplitResult
    token: str
    spill_folder: str | None
    devices: list[str]  # the GPUs, as CUDA names them
    environment: dict[bytes, bytes]  # what every command inherits
    in_pod: bool

    def current_token(self) -> str:
        """Kubernetes rotates the file."""
        return (self.token_file.read_text("utf-8-sig") if self.token_file else self.token).strip()


def parse(argv: Sequence[str] | None) -> Settings:
    parser = _parser()
    settings = parser.parse_args(argv, Settings())
    try:
        settings.url = _url(os.environ.get("HARROW_URL", "").strip())
        settings.devices = _devices(settings.gpus)
    except ValueError as error:
        parser.error(str(error))
    settings.token = os.environ.get("HARROW_TOKEN", "")
    if not settings.token and not settings.token_file:
        parser.error("set HARROW_TOKEN or --token-file to a blade token; `harrow serve` writes one to DIR/blade-token")
    if settings.owners is not None and os.geteuid() != 0:
        parser.error("--owners needs a blade that runs as root, to switch user")
    settings.spill_folder = os.environ.get("HARROW_SPILL_DIR")
    settings.environment = _inherited()
    settings.in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return settings


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="harrow blade", description="Run tasks for the farm at HARROW_URL, with the token in HARROW_TOKEN."
    )
    add = parser.add_argument
    add("--name", default=os.uname().nodename, help="unique in the farm (default: the host name)")
    add("--slots", type=_at_least(1), default=1, metavar="N", help="how many tasks run at once (default: 1)")
    add("--pools", type=_names, default=[], metavar="A,B", help="pools to serve first, in order")
    add("--exclude-pools", type=_names, default=[], metavar="C,D", help="pools never to serve")
    add(
        "--provides",
        type=_names,
        default=[],
        metavar="K,L",
        help="service keys; by default those of an unconfigured Tractor blade",
    )
    add("--bucket", metavar="POOL[/SIZE]", help="what a driver started this blade for")
    add("--cpu", type=_at_least(0), default=machine.cores() * 1000, metavar="MILLICORES", help="default: all")
    add("--memory", type=_at_least(0), default=machine.total_memory(), metavar="BYTES", help="default: all")
    add("--gpus", type=_at_least(0), metavar="N", help="default: those in CUDA_VISIBLE_DEVICES")
    add("--wrapper", type=_argv, default=[], metavar="JSON", help='a prefix for every command: ["rez-env", "--"]')
    add("--token-file", type=_file, metavar="PATH", help="read at each connect, in place of HARROW_TOKEN")
    add("--ca-file", type=_file, metavar="PATH", help="the certificates to trust for https")
    add("--sick-seconds", type=_seconds, default=300, metavar="N", help="end if frozen this long (default: 300)")
    add("--give-up-seconds", type=_seconds, metavar="N", help="exit when idle and without an engine this long")
    add("--exit-with-parent", action="store_true", help="kill the tasks and exit if the starting process dies")
    add("--owners", type=_owners, metavar="FILE", help="run commands as the job's owner, by this JSON map")
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text} is out of range; the least is {least}")
        return int(text)

    return integer


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _argv(text: str) -> list[str]:
    try:
        words = json.loads(text)
    except ValueError:
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON list of strings")
    return words


def _file(text: str) -> Path:
    if not os.access(text, os.R_OK) or os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is not a readable file")
    return Path(text)


def _owners(text: str) -> dict[str, Account]:
    try:
        return read_owners(_file(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from None


def _url(text: str) -> SplitResult:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(f"set HARROW_URL to the farm's address, such as http://farm:8080 (it is {text!r})")
    return url


def _devices(count: int | None) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [str(number) for number in range(count or 0)]
    devices = [name for name in _names(visible) if not name.startswith("-")]  # -1 is a common way to say none
    if count is not None and count > len(devices):
        raise ValueError(f"--gpus is {count}, but CUDA_VISIBLE_DEVICES names only {len(devices)}")
    return devices[:count]


def _inherited() -> dict[bytes, bytes]:
    variables = {name: value for name, value in os.environb.items() if not name.startswith(b"HARROW_")}
    original = machine.read("/proc/self/environ")
    if original and b"\0LC_CTYPE=" not in b"\0" + original:
        variables.pop(b"LC_CTYPE", None)  # Python sets it for itself under the C locale
    return variables
