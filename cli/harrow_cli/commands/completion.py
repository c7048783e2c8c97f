"""`harrow completion`."""

import click
from click.shell_completion import get_completion_class

from harrow_cli.group import harrow


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that lets a shell complete commands, options and the names of jobs.

    \b
      eval "$(harrow completion bash)"      in ~/.bashrc, and likewise for zsh
      harrow completion fish | source       in ~/.config/fish/config.fish
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(harrow, {}, "harrow", "_HARROW_COMPLETE").source())
