"""`harrow import-tractor`."""

from pathlib import Path
from typing import Any

import click
import yaml

_FILES = ("tractor.config", "limits.config", "blade.config", "crews.config")


@click.command("import-tractor")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(["resources", "values"]), help="Print one part, to apply or to save.")
def import_tractor(folder: Path, only: str | None) -> None:
    """Print the resources and Helm values for a Tractor site's configuration files, and what could not be carried over.

    DIR holds any of tractor.config, limits.config, blade.config and crews.config. Nothing is changed.
    """
    from harrow_api.tractor.site.folder import Site

    if not any((folder / name).exists() for name in _FILES):
        raise click.ClickException(f"{folder} holds none of {', '.join(_FILES)}")
    site = Site(folder)
    settings, resources = site.for_cluster()
    if only != "resources":
        _print("Helm values", [{"settings": settings}])
    if only != "values":
        _print("Resources", [resource.manifest() for resource in resources])
    if site.notices:
        click.echo("# Not carried over, or left for you to finish:")
    for notice in site.notices:
        click.echo("# - " + "".join(character if character.isprintable() else " " for character in notice))


def _print(heading: str, documents: list[Any]) -> None:
    click.echo(f"# {heading}")
    click.echo(yaml.safe_dump_all(documents, explicit_start=True, sort_keys=False, allow_unicode=True))
