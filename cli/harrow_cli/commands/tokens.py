"""`harrow tokens` and `harrow whoami`."""

import click

from harrow.client import Client
from harrow_cli import views
from harrow_cli.options import data_option
from harrow_cli.output import as_data, note, say


@click.group()
def tokens() -> None:
    """Create, list and revoke tokens. It takes an admin."""


@tokens.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["user", "wrangler", "admin", "blade"]), default="user", show_default=True)
@click.option("--user", help="Whose jobs it submits.  [default: NAME]")
def create(name: str, role: str, user: str | None) -> None:
    """Print a new token."""
    say(Client().create_token(name, role=role, user=user))
    note("It is shown only this once. Its holder puts it in HARROW_TOKEN.")


@tokens.command("list")
@data_option()
def list_tokens(output: str | None) -> None:
    """List the tokens, without their secrets."""
    found = list(Client().tokens())
    click.echo(as_data({"items": found}, output) if output else views.render(views.TOKENS, found))


@tokens.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Make a token useless, at once."""
    Client().revoke_token(name)
    say(f"token {name}: revoked")


@click.command()
def whoami() -> None:
    """Print the user and the role of your token."""
    say("{name} ({role})".format_map(Client().whoami()))
