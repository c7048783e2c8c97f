"""Pausing, resuming and deleting, and what can be done to tasks."""

import sys
from typing import Any

import click

from harrow.client import Action, Client
from harrow.errors import Conflict
from harrow.quantities import counted
from harrow_cli.output import say
from harrow_cli.selection import KINDS, bulk, choose, complete_jobs, for_each, key, kind_and_names, label
from harrow_cli.tids import parse_tids, tids_of

_targets = click.argument("words", nargs=-1, metavar="[KIND] [NAME]...", shell_complete=complete_jobs)


def _set_paused(words: tuple[str, ...], paused: bool, options: dict[str, Any]) -> None:
    kind, names = kind_and_names(words)
    if kind in ("pool", "limit"):
        raise click.UsageError(f"a {kind} cannot be paused; jobs, tiers and branches can")
    client = Client()

    def change(resource: dict[str, Any]) -> str:
        client.edit(kind, key(resource), {"paused": paused})
        return "paused" if paused else "resumed"

    for_each(choose(client, kind, names, **options), change)


@click.command()
@_targets
@bulk
def pause(words: tuple[str, ...], **options: Any) -> None:
    """Start nothing new in jobs, a tier or a branch. Running tasks go on.

    \b
      harrow pause 7 shot010
      harrow pause --owner alice --pool maya
      harrow pause tier batch
    """
    _set_paused(words, True, options)


@click.command()
@_targets
@bulk
def resume(words: tuple[str, ...], **options: Any) -> None:
    """Let paused jobs, a tier or a branch go on. They are named as for `harrow pause`."""
    _set_paused(words, False, options)


@click.command()
@_targets
@bulk
@click.option("-y", "--yes", is_flag=True, help="Do not ask before deleting jobs that selectors chose.")
def delete(words: tuple[str, ...], yes: bool, **options: Any) -> None:
    """Delete jobs, which stops their tasks; or a pool, tier, branch or limit, which loses no job; or a saved filter.

    \b
      harrow delete 7 8
      harrow delete --mine --phase succeeded
      harrow delete pool maya
    """
    client, (kind, names) = Client(), kind_and_names(words, KINDS | {"filter": "filter"})
    if kind == "filter" and names and not any(options.values()):
        for name in names:
            client.call("DELETE", "filters", name)
            say(f"filter {name}: deleted")
        return
    if kind == "filter":
        raise click.UsageError("name the filter, and give no options")
    chosen = choose(client, kind, names, **options)
    if not names and not yes:
        _confirm("delete", chosen)

    def change(resource: dict[str, Any]) -> str:
        client.delete(kind, key(resource))
        return "deleted"

    for_each(chosen, change)


@click.command()
@click.argument("jids", nargs=-1, required=True, type=click.IntRange(1), metavar="JID...")
def undelete(jids: tuple[int, ...]) -> None:
    """Bring deleted jobs back, with their tasks and logs. What was unfinished goes on.

    `harrow get deleted` lists them.
    """
    client = Client()
    for jid in dict.fromkeys(jids):
        job = client.undelete(jid)
        say(f"{label(job)}: it is back, and {job['status']['phase']}")


@click.command()
@click.argument("jobs", nargs=-1, metavar="[JOB]...", shell_complete=complete_jobs)
@bulk
def approve(jobs: tuple[str, ...], **options: Any) -> None:
    """Let steps that wait on their scout frames run the rest."""
    client = Client()
    for_each(choose(client, "job", jobs, **options), lambda job: f"{counted(client.approve(key(job)), 'task')} let go")


def _confirm(verb: str, jobs: list[dict[str, Any]]) -> None:
    if not jobs:
        return
    running = sum(job["status"]["tasks"]["active"] for job in jobs)
    what = f"{verb} {counted(len(jobs), 'job')}, with {counted(running, 'running task')}"
    if not sys.stdin.isatty():
        raise click.UsageError(f"this would {what}; add --yes to do it, or --dry-run to list them")
    click.confirm(f"Really {what}?", abort=True, err=True)


def _task_command(action: Action, past: str, summary: str) -> click.Command:
    stops_work = action in ("kill", "requeue")

    @click.command(
        action,
        help=f"""{summary}

        Tasks are named by tid, or by --step and --frames. Several jobs are written 7,8, or chosen by selectors.

        \b
          harrow {action} 7
          harrow {action} 7 3 20-40
          harrow {action} shot010 --step render --frames 101-110
          harrow {action} --owner alice
        """,
    )
    @click.argument("job", required=False, shell_complete=complete_jobs)
    @click.argument("tids", nargs=-1, metavar="[TID]...")
    @click.option("--step", help="The tasks of this step." if stops_work else "Its failed tasks, or with --frames any.")
    @click.option("--frames", metavar="LIST", help="The tasks that hold these frames.")
    @click.option("--dependants", is_flag=True, help="Also every task that depends on those.")
    @bulk
    @click.option("-y", "--yes", is_flag=True, help="Do not ask before stopping tasks of jobs that selectors chose.")
    def command(
        job: str | None,
        tids: tuple[str, ...],
        step: str | None,
        frames: str | None,
        dependants: bool,
        yes: bool,
        **options: Any,
    ) -> None:
        by_frames = (step, frames) != (None, None)
        if tids and by_frames:
            raise click.UsageError("give tids, or --step and --frames, not both")
        client, listed = Client(), parse_tids(tids) if tids else None
        chosen = choose(client, "job", [] if job is None else [job], **options)
        if job is None and not yes and (stops_work or by_frames):
            _confirm(f"{action} tasks of", chosen)

        only_failed = step is not None and frames is None and not stops_work  # a step alone must cost no render

        def change(found: dict[str, Any]) -> str:
            wanted = tids_of(found, step, frames) if by_frames else listed
            count = client.act(action, key(found), wanted, dependants=dependants, only_failed=only_failed)
            if wanted and only_failed and not count:
                return f"no task of step {step} has failed; its tids are {wanted[0]}-{wanted[-1]}"
            if wanted and not count:
                raise Conflict(f"none of those tasks can be {past} now; see `harrow get tasks {key(found)}`")
            if action == "kill" and wanted is None and "endTime" not in found["status"]:
                return f"{counted(count, 'task')} {past}, and the job paused"
            if not count:
                return f"no task {'is running' if stops_work else 'has failed'}; name tasks to {action} others"
            if action in ("retry", "requeue") and found["spec"].get("paused"):
                return f"{counted(count, 'task')} {past}, but the job is paused; `harrow resume` lets it run"
            return f"{counted(count, 'task')} {past}"

        for_each(chosen, change)

    return command


retry = _task_command("retry", "retried", "Run tasks again: by default, those that failed.")
skip = _task_command("skip", "skipped", "Count tasks as done without running them: by default, those that failed.")
kill = _task_command("kill", "killed", "Stop tasks and leave them in error. Killing a whole job also pauses it.")
requeue = _task_command("requeue", "requeued", "Stop running tasks and queue them again, without spending a retry.")
