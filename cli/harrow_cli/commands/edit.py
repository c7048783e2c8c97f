"""`harrow edit` and `harrow create`."""

from collections.abc import Sequence
from typing import Any

import click

from harrow.client import Client
from harrow.errors import Conflict, NotFound
from harrow.resources import parse_resource
from harrow.resources.branch import normalise_path
from harrow.resources.common import merge_patch
from harrow_cli.fields import comma_list, patch_from
from harrow_cli.output import say
from harrow_cli.selection import KINDS, bulk, choose, complete_jobs, for_each, key, kind_and_names, label


@click.command()
@click.argument("words", nargs=-1, metavar="[KIND] [NAME]... FIELD=VALUE...", shell_complete=complete_jobs)
@bulk
@click.option("--reset", is_flag=True, help="For a blade: go back to the pools that it or its Pool names.")
def edit(words: tuple[str, ...], reset: bool, **options: Any) -> None:
    """Change fields of jobs, or of a tier, pool, branch, limit or blade.

    Fields are spelled as in a manifest's spec. A list is split at commas, and an empty value removes the field. A
    change to a step applies to its later attempts.

    \b
      harrow edit 7 priority=10 tier=rush
      harrow edit --owner alice tier=batch
      harrow edit 7 steps.render.resources.memory=32Gi env.SAMPLES=64
      harrow edit branch /prj priority=105 maxRunningTasks=
      harrow edit blade node12 pools=maya,nuke excludedPools=sim
    """
    assignments = [word for word in words if "=" in word]
    kind, names = kind_and_names([word for word in words if "=" not in word], KINDS | {"blade": "blade"})
    if reset and kind != "blade":
        raise click.UsageError("--reset is for a blade; FIELD= with no value resets a field")
    if not assignments and not reset:
        raise click.UsageError("say what to change, such as priority=10 or tier=rush")
    client = Client()
    if kind == "blade":
        if not names or any(options.values()):
            raise click.UsageError("name the blades; selectors and --dry-run are for jobs")
        _edit_blades(client, names, assignments, reset)
        return
    patch_from(kind, [word for word in assignments if "steps." not in word], {})  # say once that a field is unknown

    def change(resource: dict[str, Any]) -> str:
        client.edit(kind, key(resource), patch_from(kind, assignments, resource["spec"]))
        return "changed"

    for_each(choose(client, kind, names, **options), change)


def _edit_blades(client: Client, names: Sequence[str], assignments: Sequence[str], reset: bool) -> None:
    changes: dict[str, Any] = {"resetPools": True} if reset else {}
    for field, _, text in (assignment.partition("=") for assignment in assignments):
        if field not in ("pools", "excludedPools"):
            raise click.UsageError(f"a blade has no field {field}; it has pools and excludedPools")
        changes[field] = comma_list(text)
    for name in names:
        blade = client.edit_blade(name, changes)
        pools, excluded = (", ".join(listed) or "none" for listed in (blade["pools"], blade["excludedPools"]))
        say(f"blade {name}: pools {pools}; excluded {excluded}")


@click.command()
@click.argument("kind", type=click.Choice(["pool", "tier", "branch", "limit"]), metavar="KIND")
@click.argument("name")
@click.argument("assignments", nargs=-1, metavar="[FIELD=VALUE]...")
def create(kind: Any, name: str, assignments: tuple[str, ...]) -> None:
    """Add a pool, tier, branch or limit, with fields as for `harrow edit`.

    \b
      harrow create limit nuke max=10
      harrow create branch /prj/train priority=105
    """
    spec = merge_patch({}, patch_from(kind, assignments, {}))
    known_as = name
    if kind == "branch":
        from harrow_engine.policy import branch_name

        known_as = spec["path"] = normalise_path(name)
        name = branch_name(known_as)
    resource, client = parse_resource({"kind": kind.title(), "metadata": {"name": name}, "spec": spec}), Client()
    try:
        client.get(kind, known_as)
    except NotFound:
        say(f"{label(client.apply(resource))}: created")
    else:
        raise Conflict(f"{kind} {known_as} exists; change it with `harrow edit {kind} {known_as} FIELD=VALUE`")
