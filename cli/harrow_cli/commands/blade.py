"""`harrow blade`, as the help and shell completion know it. main.py starts a blade without coming here."""

import sys

import click

from harrow_blade.main import main


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def blade(arguments: tuple[str, ...]) -> None:
    """Run tasks on this machine for a farm."""
    sys.exit(main(list(arguments)))
