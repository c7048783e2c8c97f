"""`harrow serve`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from harrow_cli.server.settings import SettingsSource

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def store_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `settings_source` takes to find a farm's store."""
    for option in (
        click.option("--tractor-config", type=_FILE, help="A site's tractor.config."),
        click.option("--settings", type=_FILE, help="A YAML file of settings. A server follows changes to it."),
        click.option("--database", metavar="URL", help="PostgreSQL, instead of SQLite. Also HARROW_DATABASE."),
        click.option("--data", metavar="DIR", help="The folder for the store, the logs and the first tokens."),
    ):
        command = option(command)
    return command


def settings_source(
    data: str | None,
    database: str | None,
    settings: Path | None,
    tractor_config: Path | None,
    listen: str | None = None,
    trust: tuple[str, ...] = (),
) -> "SettingsSource":
    from harrow_cli.server.settings import SettingsSource

    from_environment = os.environ.pop("HARROW_DATABASE", "").strip()  # popped, so that no child inherits a password
    given: dict[str, dict[str, Any]] = {
        "storage": {"data": data, "database": database or from_environment},
        "server": {"listen": listen},
        "tractor": {"trustedNetworks": list(trust)},
    }
    flags = {section: {name: value for name, value in fields.items() if value} for section, fields in given.items()}
    return SettingsSource(settings, tractor_config, flags)


@click.command()
@store_options
@click.option("--listen", metavar="HOST:PORT", help="Where to answer.  [default: 127.0.0.1:8080]")
@click.option("--trust", metavar="CIDR", multiple=True, help="Admit Tractor spoolers from this network.")
def serve(**options: Any) -> None:
    """Run the farm's server."""
    import uvloop

    from harrow_cli.server import run

    uvloop.run(run.serve(settings_source(**options)))
