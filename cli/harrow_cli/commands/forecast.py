"""`harrow forecast`."""

import time
from typing import Any

import click

from harrow.client import Client
from harrow.errors import Invalid
from harrow_cli import views
from harrow_cli.options import SHOWN, all_rows, data_option
from harrow_cli.output import as_data, duration, note
from harrow_cli.selection import complete_jobs

HALF_A_YEAR = 183 * 86400  # past it, a date without its year would mislead


@click.command()
@click.argument("job", required=False, shell_complete=complete_jobs)
@click.option("--with", "files", metavar="FILE", multiple=True, help="As if these manifests were applied.")
@all_rows
@data_option()
def forecast(job: str | None, files: tuple[str, ...], everything: bool, output: str | None) -> None:
    """Say when unfinished jobs will start and finish. With --with, say who would gain and who would lose.

    \b
      harrow forecast shot010
      harrow forecast --with more-licences.yaml
    """
    reply = Client().forecast(job, changes=_manifests(files) if files else ())
    if output:
        click.echo(as_data(reply, output))
        return
    if not (jobs := reply["jobs"]):
        click.echo("No job is unfinished." if job is None else "That job has ended.")
        return
    if files:
        jobs = sorted(jobs, key=_effect, reverse=True)
    click.echo(views.render(_columns(reply["time"], bool(files)), jobs if everything else jobs[:SHOWN]))
    if len(jobs) > SHOWN and not everything:
        note(f"These are the {SHOWN} {'most affected' if files else 'soonest'} of {len(jobs):,}; --all shows the rest.")


def _manifests(files: tuple[str, ...]) -> list[dict[str, Any]]:
    from harrow_cli.documents import Script, read_files  # it loads the models, which a plain forecast does without

    manifests = []
    for each in read_files(files):
        if isinstance(each, Script):
            raise Invalid(f"{each.place}: --with takes manifests, not a Tractor script")
        manifests.append(each.resource.manifest())
    return manifests


def _effect(job: Any) -> float:
    if (job["finish"] is None) != (job["finishWithoutChange"] is None):
        return float("inf")
    return float(abs(job["gainSeconds"] or 0))


def _change(job: Any) -> str:
    if job["jid"] is None:
        return "new"
    if _effect(job) == float("inf"):
        return "loses its finish" if job["finish"] is None else "gains a finish"
    gain = job["gainSeconds"] or 0
    return f"{'gains' if gain > 0 else 'loses'} {duration(abs(gain))}" if abs(gain) >= 1 else "none"


def _columns(now: float, what_if: bool) -> views.Columns:
    def clock(seconds: float | None) -> str:
        if seconds is None:
            return ""
        then, today = time.localtime(seconds), time.localtime(now)
        if abs(seconds - now) > HALF_A_YEAR:
            return f"{then.tm_year:04}-{then.tm_mon:02}-{then.tm_mday:02}"
        return time.strftime("%H:%M" if then[:3] == today[:3] else "%b %d %H:%M", then)

    def remark(job: Any) -> str:
        late = job["lateBecause"] and f"misses its deadline, {clock(job['deadline'])}"
        if job["lateBecause"] not in job["note"]:
            late += f": {job['lateBecause']}"
        return "; ".join(filter(None, [late, job["note"]]))

    return {
        "JID": lambda job: job["jid"],
        "NAME": lambda job: job["name"],
        "OWNER": lambda job: job["owner"],
        "START": lambda job: clock(job["start"]),
        "FINISH": lambda job: clock(job["finish"]),
        "RANGE": lambda job: job["earliest"] and f"{clock(job['earliest'])} to {clock(job['latest']) or '?'}",
        "REMAINING": lambda job: None if job["remainingSeconds"] is None else duration(job["remainingSeconds"]),
        **({"CHANGE": _change} if what_if else {}),
        "NOTE": remark,
    }
