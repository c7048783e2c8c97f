"""`harrow serve`."""

from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--data", metavar="DIR", help="The folder for the store, the logs and the first tokens.")
@click.option("--listen", metavar="HOST:PORT", help="Where to answer.  [default: 127.0.0.1:8080]")
@click.option("--settings", type=_FILE, help="A YAML file of settings, read again when it changes.")
@click.option("--tractor-config", type=_FILE, help="A site's tractor.config.")
@click.option("--trust", metavar="CIDR", multiple=True, help="Admit Tractor spoolers from this network.")
def serve(
    data: str | None, listen: str | None, settings: Path | None, tractor_config: Path | None, trust: tuple[str, ...]
) -> None:
    """Run the farm's server."""
    import uvloop

    from harrow_cli.server import run
    from harrow_cli.server.settings import SettingsSource

    given: dict[str, dict[str, Any]] = {
        "storage": {"data": data},
        "server": {"listen": listen},
        "tractor": {"trustedNetworks": list(trust)},
    }
    flags = {section: {name: value for name, value in fields.items() if value} for section, fields in given.items()}
    uvloop.run(run.serve(SettingsSource(settings, tractor_config, flags)))
