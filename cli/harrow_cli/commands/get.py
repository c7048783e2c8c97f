"""`harrow get`."""

import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import click

from harrow.client import Client
from harrow_cli import views
from harrow_cli.options import SHOWN, all_rows, data_option, stacked
from harrow_cli.output import as_data, note
from harrow_cli.selection import complete_jobs, job_filters, selectors

WATCH_SECONDS = 1
SORTS = ("jid", "name", "title", "owner", "phase", "priority", "tier", "pool", "branch", "progress", "errors")
TASK_STATES = ("blocked", "ready", "active", "error", "done", "skipped", "detached")
BLADE_STATES = ("idle", "busy", "draining", "closed", "benched", "sick", "lost")


class Shown(NamedTuple):
    data: Any
    text: Callable[[], str]
    remark: str = ""


class Subjects(click.Group):
    """`job` means `jobs`, and so on."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next(filter(None, (self.commands.get(cmd_name + ending) for ending in ("", "s", "es"))), None)


@click.group(cls=Subjects, subcommand_metavar="WHAT [NAME]")
def get() -> None:
    """Show what is on the farm, as a table or, with -o, as data."""


def _subject(name: str, *options: Callable[[Any], Any]) -> Callable[[Callable[..., Shown]], click.Command]:
    """Make a command of a function that reads something. It is told whether data is wanted, which is never cut."""

    def register(read: Callable[..., Shown]) -> click.Command:
        @get.command(name, help=read.__doc__)
        @stacked(*options)
        @data_option()
        @click.option("-w", "--watch", is_flag=True, help="Show it again whenever it changes.")
        def command(output: str | None, watch: bool, **given: Any) -> None:
            client, before = Client(), None
            while True:
                shown = client.patiently(lambda: read(client, bool(output), **given))
                redraws = watch and not output and sys.stdout.isatty()
                if redraws or shown.data != before:
                    if redraws:
                        click.clear()
                    elif before is not None:
                        click.echo("---" if output == "yaml" else "")
                    click.echo(as_data(shown.data, output) if output else shown.text())
                    if shown.remark:
                        note(shown.remark)
                if not watch:
                    return
                before = shown.data
                time.sleep(WATCH_SECONDS)

        return command

    return register


def _listed(columns: views.Columns, found: Iterable[Any], whole: bool = True) -> Shown:
    items = list(found if whole else islice(found, SHOWN + 1))
    remark = ""
    if not whole and len(items) > SHOWN:
        items, remark = items[:SHOWN], f"These are the first {SHOWN}; --all shows the rest."
    return Shown({"items": items}, lambda: views.render(columns, items), remark)


def _one(columns: views.Columns, item: Any) -> Shown:
    return Shown(item, lambda: views.render(columns, [item]))


_job = click.argument("job", shell_complete=complete_jobs)
_any_job = click.argument("job", required=False, shell_complete=complete_jobs)
_name = click.argument("name", required=False)


@_subject(
    "jobs",
    _any_job,
    selectors,
    click.option("--sort", type=click.Choice(SORTS), help="Order by this."),
    click.option("--descending", is_flag=True, help="Largest first."),
    click.option("--save", metavar="NAME", help="Keep these selectors, for --filter NAME and the dashboard."),
    all_rows,
)
def _jobs(client: Client, wants_data: bool, job: str | None, save: str | None, everything: bool, **given: Any) -> Shown:
    """The latest jobs, or one job with its steps."""
    query = job_filters(client, **given)
    if job is not None:
        if query:
            raise click.UsageError("either name a job, or select jobs")
        manifest = client.job(job)
        return Shown(manifest, lambda: views.job_details(manifest, client.call("GET", "jobs", job, "overview")))
    if save:
        client.call("PUT", "filters", save, body=query)
    if wants_data:
        return _listed({}, client.jobs(**query, page=2000))
    if everything:
        return _listed(views.JOBS, client.pages("board", **query, limit=2000))
    latest = query.get("sort", "jid") == "jid" and not query.get("descending")
    board = client.call("GET", "board", **query | ({"descending": True} if latest else {}), limit=SHOWN)
    shown = _listed(views.JOBS, reversed(board["items"]) if latest else board["items"])
    if board["total"] <= SHOWN:
        return shown
    remark = f"These are the {'latest' if latest else 'first'} {SHOWN} of {board['total']:,}; --all shows the rest."
    return shown._replace(remark=remark)


@_subject(
    "tasks",
    _job,
    click.argument("tid", type=click.IntRange(0), required=False),
    click.option("--state", type=click.Choice(TASK_STATES, case_sensitive=False), help="Only tasks in this state."),
    all_rows,
)
def _tasks(client: Client, wants_data: bool, job: str, tid: int | None, state: Any, everything: bool) -> Shown:
    """A job's tasks, or one task with its command and attempts."""
    if tid is not None:
        task = client.task(job, tid)
        return Shown(task, lambda: views.task_details(task))
    whole = wants_data or everything
    return _listed(views.TASKS, client.tasks(job, state=state, page=5000 if whole else SHOWN + 1), whole)


@_subject("subtasks", _job, click.argument("tid", type=click.IntRange(0), default=0), all_rows)
def _subtasks(client: Client, wants_data: bool, job: str, tid: int, everything: bool) -> Shown:
    """One level of a Tractor script's tree: below a task, or else the top."""
    return _listed(views.SUBTASKS, client.pages("jobs", job, "tree", parent=tid, limit=2000), wants_data or everything)


@_subject("images", _job, all_rows)
def _images(client: Client, wants_data: bool, job: str, everything: bool) -> Shown:
    """The first image that each finished task wrote, if the farm has storage.previewFolders."""
    return _listed(views.IMAGES, client.pages("jobs", job, "images", limit=100), wants_data or everything)


@_subject("deleted", all_rows)
def _deleted(client: Client, wants_data: bool, everything: bool) -> Shown:
    """The jobs that `harrow undelete` can bring back, latest first."""
    return _listed(views.DELETED, client.deleted_jobs(), wants_data or everything)


@_subject("errors", _job)
def _errors(client: Client, wants_data: bool, job: str) -> Shown:
    """A job's failed tasks, grouped by cause."""
    errors = client.errors(job)
    remark = f"{errors['unexamined']:,} more failed tasks were not examined." if errors["unexamined"] else ""
    return Shown(errors, lambda: views.causes(errors["causes"]), remark)


@_subject("costs", _job, click.option("--step", help="Only this step."))
def _costs(client: Client, wants_data: bool, job: str, step: str | None) -> Shown:
    """The time and memory that a job's frames took."""
    return _listed(views.COSTS, client.pages("jobs", job, "costs", step=step))


@_subject("events", _any_job, all_rows)
def _events(client: Client, wants_data: bool, job: str | None, everything: bool) -> Shown:
    """Who did what to a job, or else to the farm."""
    return _listed(views.EVENTS, client.events(job, latest=10_000 if wants_data or everything else SHOWN))


@_subject(
    "blades",
    _name,
    click.option("--pool", help="Only those assigned to this pool."),
    click.option("--state", type=click.Choice(BLADE_STATES, case_sensitive=False), help="Only those in this state."),
    click.option("--search", help="Only those with this in their name or their host's."),
    all_rows,
)
def _blades(client: Client, wants_data: bool, name: str | None, everything: bool, **chosen: Any) -> Shown:
    """Blades, and what they run."""
    if name is not None:
        return _one(views.BLADES, client.blade(name))
    whole = wants_data or everything
    return _listed(views.BLADES, client.blades(**chosen, page=2000 if whole else SHOWN + 1), whole)


@_subject("hosts")
def _hosts(client: Client, wants_data: bool) -> Shown:
    """The machines that blades run on."""
    return _listed(views.HOSTS, client.hosts())


@_subject("pools", _name)
def _pools(client: Client, wants_data: bool, name: str | None) -> Shown:
    """Pools, with their blades and any trouble in starting more; or one pool, size by size."""
    if name is None:
        return _listed(views.POOLS, client.all("pool"))
    pool = client.get("pool", name)
    return Shown(pool, lambda: views.pool_details(pool))


@_subject("tiers", _name)
def _tiers(client: Client, wants_data: bool, name: str | None) -> Shown:
    """Tiers, highest first."""
    if name is not None:
        return _one(views.TIERS, client.get("tier", name))
    return _listed(views.TIERS, sorted(client.all("tier"), key=lambda tier: -tier["spec"]["priority"]))


@_subject("branches", _name)
def _branches(client: Client, wants_data: bool, name: str | None) -> Shown:
    """The tree of branches, with the share that each is entitled to and the share that it has."""
    if name is not None:
        return _one(views.BRANCHES, client.get("branch", name))
    branches = list(client.all("branch"))
    return _listed(views.BRANCHES, branches if wants_data else views.as_tree(branches))


@_subject("limits", _name)
def _limits(client: Client, wants_data: bool, name: str | None) -> Shown:
    """Limits, their use, and the jobs that hold them."""
    holders = [] if wants_data else list(client.pages("holders"))

    def holders_of(limit: Any) -> list[Any]:
        return [it for it in holders if it["limit"] == limit["metadata"]["name"]]

    def held_by(limit: Any) -> str:
        return ", ".join(f"job {it['jid']} ({it['tasks']})" for it in holders_of(limit))

    if name is None:
        return _listed(views.LIMITS | {"HELD BY": held_by}, client.all("limit"))
    limit = client.get("limit", name)
    own = holders_of(limit)
    return Shown(limit, lambda: f"{views.render(views.LIMITS, [limit])}\n\n{views.render(views.HOLDERS, own)}")


@_subject("usage", click.option("--hours", type=click.FloatRange(0.1), help="Show the past so many hours, too."))
def _usage(client: Client, wants_data: bool, hours: float | None) -> Shown:
    """How busy the farm is, and what is wrong with it."""
    if hours:
        return _listed(views.USAGE, client.pages("usage", seconds=int(hours * 3600), points=24))
    summary = client.call("GET", "summary")
    return _one(views.USAGE | {"TROUBLES": lambda it: "; ".join(it["troubles"])}, summary)


@_subject("filters")
def _filters(client: Client, wants_data: bool) -> Shown:
    """Your saved selectors."""
    return _listed(views.FILTERS, client.pages("filters"))
