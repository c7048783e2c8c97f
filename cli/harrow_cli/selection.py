"""Choosing what a command acts on: by name, or in bulk by selectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from harrow.client import PLURALS, Client
from harrow.errors import Conflict, Forbidden, HarrowError, Invalid, NotFound
from harrow_cli.options import stacked
from harrow_cli.output import note, say

if TYPE_CHECKING:
    from harrow.replies import Manifest


PHASES = ("Pending", "Running", "Paused", "Succeeded", "Failed")
CHANGES_AT_ONCE = 16  # the server commits together what arrives together
KINDS = {word: kind for kind, plural in PLURALS.items() for word in (kind, plural)}


def _not_empty(ctx: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.strip():  # an unset shell variable must not select every job
        raise click.BadParameter("it is empty")
    return value


selectors = stacked(
    click.option("--mine", is_flag=True, help="Your own jobs."),
    click.option("--owner", callback=_not_empty, help="Jobs of this owner."),
    click.option("--tier", callback=_not_empty, help="Jobs in this tier."),
    click.option("--pool", callback=_not_empty, help="Jobs in this pool."),
    click.option("--branch", callback=_not_empty, metavar="PATH", help="Jobs in this branch or below it."),
    click.option("--phase", type=click.Choice(PHASES, case_sensitive=False), multiple=True, help="Jobs in this phase."),
    click.option("--search", callback=_not_empty, help="Jobs with this in their name, title, owner or jid."),
    click.option("--errors", is_flag=True, help="Jobs with a failed task, whether or not they still run."),
    click.option("--filter", "saved", callback=_not_empty, metavar="NAME", help="Jobs that a saved filter selects."),
)
bulk = stacked(
    selectors,
    click.option("--all", "everything", is_flag=True, help="Every job."),
    click.option("--dry-run", is_flag=True, help="Only list what is selected."),
)


def job_filters(client: Client, mine: bool, saved: str | None, **given: Any) -> dict[str, Any]:
    """The selectors that were given, as arguments of Client.jobs."""
    if mine and given["owner"]:
        raise click.UsageError("give --mine or --owner, not both")
    filters = {name: value for name, value in given.items() if value}
    if mine:
        filters["owner"] = client.whoami()["name"]
    if saved:
        queries = {it["name"]: it["query"] for it in client.pages("filters")}
        if saved not in queries:
            raise NotFound(f"you have no filter named {saved}; `harrow get filters` lists yours")
        return {**queries[saved], **filters}
    return filters


def complete_jobs(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    try:
        names = (job["metadata"]["name"] for job in islice(Client().jobs(search=typed, descending=True), 100))
        return [name for name in names if name.startswith(typed)]
    except HarrowError:
        return []


def kind_and_names(words: Sequence[str], kinds: dict[str, str] = KINDS) -> tuple[Any, Sequence[str]]:
    """`7 8` are jobs and `tier batch` is a tier. `job tier` is the job that is named tier."""
    return (kinds[words[0]], words[1:]) if words and words[0] in kinds else ("job", words)


def choose(
    client: Client, kind: Any, names: Sequence[str], everything: bool, dry_run: bool, **options: Any
) -> list[Manifest]:
    """All are found before any is changed, so a mistyped name changes nothing."""
    filters = job_filters(client, **options)
    if kind != "job" and (filters or everything or not names):
        raise click.UsageError(f"name the {kind}; selectors choose only jobs")
    if bool(names) == bool(filters or everything):
        raise click.UsageError("either name jobs, or select them, such as with --mine or --phase failed")
    if kind == "job":
        names = [part for name in names for part in name.split(",")]
    found = [client.get(kind, name) for name in names] if names else client.jobs(**filters, page=5000)
    chosen = list({label(resource): resource for resource in found}.values())
    if not chosen:
        note("No job is selected.")
    if not dry_run:
        return chosen
    for resource in chosen:
        say(label(resource))
    return []


def label(resource: Manifest) -> str:
    name = resource["spec"]["path"] if resource["kind"] == "Branch" else resource["metadata"]["name"]
    return f"job {key(resource)} ({name})" if resource["kind"] == "Job" else f"{resource['kind'].lower()} {name}"


def key(resource: Manifest) -> Any:
    """What the API knows it by."""
    return resource["status"]["jid"] if resource["kind"] == "Job" else resource["metadata"]["name"]


def for_each(resources: Sequence[Manifest], change: Callable[[Manifest], str]) -> None:
    """One that is refused does not stop the others, but the command fails."""
    refused, threads = 0, ThreadPoolExecutor(CHANGES_AT_ONCE)
    try:
        for resource, outcome in [(resource, threads.submit(change, resource)) for resource in resources]:
            try:
                say(f"{label(resource)}: {outcome.result()}")
            except (Invalid, Forbidden, NotFound, Conflict) as error:
                note(f"Error: {label(resource)}: {error}")
                refused += 1
    finally:
        threads.shutdown(cancel_futures=True)
    if refused:
        raise click.exceptions.Exit(1)
