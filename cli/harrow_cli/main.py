"""The `harrow` command."""

import sys

import click

from harrow.errors import HarrowError
from harrow_cli.commands.serve import serve

harrow = click.Group("harrow", [serve], help="A render farm manager for Kubernetes.")


def main() -> None:
    try:
        harrow()
    except HarrowError as error:
        sys.exit(f"harrow: {error}")
