"""`harrow logs`, `harrow why` and `harrow wait`."""

import click

from harrow.client import Client
from harrow_cli import progress
from harrow_cli.options import data_option
from harrow_cli.output import as_data, say, write_log
from harrow_cli.selection import complete_jobs, label
from harrow_cli.views import trouble


@click.command()
@click.argument("job", shell_complete=complete_jobs)
@click.argument("tid", type=click.IntRange(0), required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the task has ended.")
@click.option("--tail", type=click.IntRange(1), metavar="N", help="Start with the last N lines (of the last megabyte).")
def logs(job: str, tid: int | None, follow: bool, tail: int | None) -> None:
    """Print what a task has printed, in all its attempts. TID can be left out if the job has one task."""
    client = Client()
    if tid is None and (total := client.job(job)["status"]["tasks"]["total"]) != 1:
        raise click.UsageError(f"say which of the {total:,} tasks; `harrow get tasks {job}` lists them")
    pieces = client.log(job, 1 if tid is None else tid, follow=follow, last_bytes=progress.TAIL_BYTES if tail else 0)
    if tail:
        write_log(progress.last_lines(next(pieces, b""), tail))
    for piece in pieces:
        write_log(piece)


@click.command()
@click.argument("job", shell_complete=complete_jobs)
@data_option("text")
def why(job: str, output: str | None) -> None:
    """Say what keeps a job's tasks from starting, and what would remove each obstacle."""
    client = Client()
    found = client.job(job)
    status = found["status"]
    obstacles = client.why(status["jid"])
    if output:
        click.echo(as_data({"jid": status["jid"], "phase": status["phase"], "obstacles": obstacles}, output))
        return
    counts = ", ".join(f"{count:,} {state}" for state, count in status["tasks"].items() if count and state != "total")
    say(f"{label(found)} is {status['phase']}: {counts}")
    if status["phase"] == "Failed" and trouble(found) not in (it["message"] for it in obstacles):
        say(f"- {trouble(found)}")
    for obstacle in obstacles:
        say(f"- {obstacle['message']}")
        say(f"  What would help: {obstacle['remedy']}")
    if not obstacles:
        say("Nothing holds it up.")


@click.command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...", shell_complete=complete_jobs)
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this long, with 1.")
def wait(jobs: tuple[str, ...], timeout: float | None) -> None:
    """Show progress until jobs have ended. Exit with 0 if all succeeded, and otherwise with 1.

    It outlasts a restart of the server.
    """
    client = Client()
    progress.wait_and_report(client, [client.job(job)["status"]["jid"] for job in jobs], timeout)
