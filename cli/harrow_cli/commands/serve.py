"""`harrow serve`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harrow_cli.options import stacked

if TYPE_CHECKING:
    from harrow_cli.server.settings import SettingsSource

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


# What `settings_source` takes to find a farm's store.
store_options = stacked(
    click.option("--data", metavar="DIR", help="The folder for the store, the logs and the first tokens."),
    click.option("--database", metavar="URL", help="PostgreSQL, instead of SQLite. Also HARROW_DATABASE."),
    click.option("--settings", type=_FILE, help="A YAML file of settings. A server follows changes to it."),
    click.option("--tractor-config", type=_FILE, help="A site's tractor.config."),
)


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
@click.option(
    "--local-blades",
    is_flag=True,
    help="Start pools' blades on this machine. Only for a farm with one user: tasks can read the server's files.",
)
@click.option("--kubernetes", metavar="NAMESPACE", help="Run the operator for this namespace, from a pod in it.")
def serve(local_blades: bool, kubernetes: str | None, **options: Any) -> None:
    """Run the farm's server."""
    import uvloop

    from harrow_cli.server import drivers, run

    if kubernetes and local_blades:
        raise click.UsageError("--local-blades is for a server outside Kubernetes")

    source = settings_source(**options)
    blades: run.Part = partial(drivers.start_driver, local=local_blades)
    if kubernetes:
        from harrow_cli.server.cluster import in_cluster

        source.in_cluster, blades = True, partial(in_cluster, namespace=kubernetes)
    uvloop.run(run.serve(source, blades))
