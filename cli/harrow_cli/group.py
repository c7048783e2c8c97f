"""The table of commands. Each is imported only when it is used, so that `harrow` starts quickly."""

from importlib import import_module
from typing import Any

import click

from harrow.errors import HarrowError

# Section of the help -> command -> (its module in commands/, a summary).
SECTIONS = {
    "Run a farm": {
        "serve": ("serve", "Start the engine, the API and the dashboard."),
        "blade": ("blade", "Run tasks on this machine for a farm."),
        "backup": ("backup", "Write a copy of the farm's database."),
        "restore": ("backup", "Fill an empty database from a copy."),
    },
}
COMMANDS = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"harrow_cli.commands.{COMMANDS[cmd_name]}")
        return next(it for it in vars(module).values() if isinstance(it, click.Command) and it.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HarrowError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="harrow-farm")
def harrow() -> None:
    """A render farm manager for Kubernetes."""
