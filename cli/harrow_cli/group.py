"""The table of commands. Each is imported only when it is used, so that `harrow` starts quickly."""

import re
from importlib import import_module
from typing import Any

import click

from harrow.errors import HarrowError, Unauthenticated
from harrow_cli.output import clean

# Section of the help -> command -> (its module in commands/, a summary).
SECTIONS = {
    "Start work": {
        "run": ("run", "Run jobs on a temporary farm on this machine."),
        "submit": ("submit", "Submit jobs: manifests, Tractor scripts or a command."),
        "apply": ("submit", "Create or update resources of any kind."),
    },
    "Look": {
        "get": ("get", "Show jobs, tasks, errors, blades, pools, branches, tiers, limits and more."),
        "logs": ("follow", "Print a task's log."),
        "why": ("follow", "Say why a job waits."),
        "forecast": ("forecast", "Say when jobs will finish, also after a change."),
        "wait": ("follow", "Show progress until jobs have ended."),
    },
    "Wrangle": {
        "pause": ("actions", "Start nothing new in jobs, a tier or a branch."),
        "resume": ("actions", "Let them go on."),
        "retry": ("actions", "Run tasks again."),
        "skip": ("actions", "Count tasks as done."),
        "kill": ("actions", "Stop tasks, and leave them in error."),
        "requeue": ("actions", "Stop tasks, and queue them again."),
        "approve": ("actions", "Run the frames that wait on scouts."),
        "edit": ("edit", "Change a priority, a tier, a blade's pools or any other field."),
        "create": ("edit", "Add a pool, tier, branch or limit."),
        "delete": ("actions", "Delete jobs or other resources."),
        "undelete": ("actions", "Bring deleted jobs back."),
        "close": ("machines", "Give blades or hosts no more tasks."),
        "reopen": ("machines", "Use them again."),
        "eject": ("machines", "Requeue what a blade runs."),
        "outside": ("machines", "Report licences that are in use outside the farm."),
    },
    "Set up": {
        "tokens": ("tokens", "Create, list and revoke tokens."),
        "whoami": ("tokens", "Print your user and role."),
        "password": ("password", "Set a password for Tractor logins."),
        "completion": ("completion", "Print the script for shell completion."),
        "import-tractor": ("import_tractor", "Turn a Tractor site's configuration into Harrow's."),
    },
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

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click would look for a similar name only among imported commands
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HarrowError as error:
            raise click.ClickException(clean(error) + _next_step(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(clean(f"{error.filename}: {error.strerror}")) from None


def _next_step(error: HarrowError) -> str:
    if isinstance(error, Unauthenticated):
        return "\nAn admin makes one with `harrow tokens create NAME`. The first is DIR/token, on the server."
    if str(error).startswith("there is no deleted job"):
        return "; `harrow get deleted` lists those that can come back"
    missing = re.fullmatch(r"there is no (job|pool|branch|tier|limit|blade|host) [^;]*", str(error))
    return f"; `harrow get {missing[1]}{'es' if missing[1] == 'branch' else 's'}` lists them" if missing else ""


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="harrow-farm")
def harrow() -> None:
    """A render farm manager for Kubernetes.

    Commands find the farm by HARROW_URL and HARROW_TOKEN. `harrow run` needs neither.
    """
