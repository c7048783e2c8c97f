"""Taking blades and hosts out of use, and counting licences that are in use elsewhere."""

import click

from harrow.client import Client
from harrow.errors import NotFound
from harrow_cli.options import stacked
from harrow_cli.output import duration, say

_machines = stacked(
    click.argument("kind", type=click.Choice(["blade", "host"])),
    click.argument("names", nargs=-1, required=True, metavar="NAME..."),
)


def _set_closed(kind: str, names: tuple[str, ...], closed: bool) -> None:
    client = Client()
    if kind == "host" and (unknown := set(names) - {host["name"] for host in client.hosts()}):
        raise NotFound(f"there is no host {min(unknown)}")  # the farm would accept a typing mistake as a future host
    for name in names:
        if kind == "host":
            client.edit_host(name, closed=closed)
        else:
            client.edit_blade(name, {"closed": closed})
        say(f"{kind} {name}: {'closed' if closed else 'reopened'}")


@click.command()
@_machines
def close(kind: str, names: tuple[str, ...]) -> None:
    """Let blades, or every present and future blade of a host, finish their tasks and take no more."""
    _set_closed(kind, names, True)


@click.command()
@_machines
def reopen(kind: str, names: tuple[str, ...]) -> None:
    """Let closed blades or hosts, or a benched host, take tasks again."""
    _set_closed(kind, names, False)


@click.command()
@click.argument("blades", nargs=-1, required=True, metavar="BLADE...")
def eject(blades: tuple[str, ...]) -> None:
    """Stop and requeue everything that blades run. Close them first, or the tasks may come straight back."""
    client = Client()
    for name in blades:
        client.eject_blade(name)
        say(f"blade {name}: its tasks are requeued")


@click.command()
@click.argument("limit")
@click.argument("count", type=click.IntRange(0))
@click.option("--seconds", type=float, default=300, show_default=True, help="How long it holds, unless it is renewed.")
def outside(limit: str, count: int, seconds: float) -> None:
    """Say how many of a limit's licences are in use outside the farm."""
    Client().report_outside_use(limit, count, seconds=seconds)
    say(f"limit {limit}: {count} in use outside the farm, for the next {duration(seconds)}")
