"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

SHOWN = 100  # rows of a table that can be long

all_rows = click.option("--all", "everything", is_flag=True, help=f"Show more than {SHOWN} rows. -o always does.")


def data_option(instead_of: str = "a table") -> Callable[[F], F]:
    """`-o`, whose value `output.as_data` takes."""
    return click.option(
        "-o", "--output", type=click.Choice(["json", "yaml"]), help=f"Print data instead of {instead_of}."
    )


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several click decorators as one."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
