"""`harrow run`."""

import os
import re
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import click

from harrow.client import Client, has_ended
from harrow.errors import Invalid
from harrow.quantities import memory_bytes, millicores
from harrow.resources import Job, Pool
from harrow_blade import machine
from harrow_cli import progress, submitting
from harrow_cli.documents import Document, Script, named
from harrow_cli.output import note, say, write_log
from harrow_cli.selection import label
from harrow_engine.state.limit import limit_name

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command(cls=submitting.TakesCommand)
@submitting.job_options
@click.option(
    "--slots", type=click.IntRange(1, 65536), help="How many tasks run at once.  [default: one for each core]"
)
@click.option("--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep every task's log in this folder.")
@click.option("-v", "--verbose", is_flag=True, help="Print every task's log at the end.")
def run(dry_run: bool, slots: int | None, logs: Path | None, verbose: bool, **options: Any) -> None:
    """Run jobs on a temporary farm on this machine, and exit with 0 if all succeed.

    They come from manifests, Tractor scripts or a command, as for `harrow submit`, and run in the current folder unless
    they name another. What only a real farm has, such as a pool or a service, is passed over with a notice.

    \b
      harrow run shot010.yaml
      harrow run --frames 1-100 -- render --frame {frame} --out f{frame:4}.exr
    """
    found, slots = submitting.gather(**options), slots or machine.cores()
    policy = [it for it in found if isinstance(it, Document) and not isinstance(it.resource, Job)]
    jobs = [it for it in found if it not in policy]
    if not jobs:
        raise click.UsageError("these files hold no Job, so there is nothing to run")
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(number, _interrupt)

    from harrow_cli.temporary_farm import temporary_farm

    with temporary_farm(slots) as farm:
        client = farm.client
        for document in policy:
            _apply_here(client, document)
        for job in jobs:
            if isinstance(job, Document):
                job.resource = _fitted(client, job.resource.manifest(), slots, [it for it in jobs if it is not job])
            else:
                _make_room(client, job)
        if dry_run:
            submitting.preview(client, jobs)
            return
        ended = progress.follow(client, list(submitting.send(client, jobs)), go_on=farm.can_go_on)
        kept = _keep_logs(client, ended, logs, verbose)
        succeeded = [progress.report(client, job) for job in ended]
        if kept:
            note(f"The logs{'' if logs else ' of the failed tasks'} are in {kept}")
        for unfinished in (job for job in ended if not has_ended(job)):
            for obstacle in client.why(unfinished["status"]["jid"]):
                note(f"{label(unfinished)} cannot run here: {obstacle['message']}")
    sys.exit(not all(succeeded))


def _interrupt(number: int, frame: FrameType | None) -> None:
    for each in _STOPPING:  # a second Ctrl-C must not cut the clean-up short
        signal.signal(each, signal.SIG_IGN)
    if number == signal.SIGINT:
        os.write(2, b"\nStopping the tasks.\n")
    sys.exit(128 + number)


def _apply_here(client: Client, document: Document) -> None:
    manifest = document.resource.manifest()
    if isinstance(document.resource, Pool) and manifest["spec"].pop("blades", None) is not None:
        note(f"Note: this machine stands in for the blades of pool {document.resource.name}")
    with named(document.place):
        client.apply(manifest)


def _make_room(client: Client, script: Script) -> None:
    """Only the farm reads a script, so its refusal is what tells which tier or pool the script names."""
    try:
        submitting.send_script(client, script, dry_run=True)
    except Invalid as error:
        if not (missing := re.search(r": spec\.(tier|pool): there is no \1 ([^;]+);", str(error))):
            raise
        note(f"Note: {script.place} runs on this machine regardless of {missing[1]} {missing[2]}")
        client.apply({"kind": missing[1].title(), "metadata": {"name": missing[2]}})
        _make_room(client, script)


def _fitted(client: Client, manifest: dict[str, Any], slots: int, others: Sequence[Document | Script]) -> Job:
    """The job without what this farm lacks."""
    spec, ignored = manifest["spec"], []
    spec["workingDir"] = os.path.join(os.getcwd(), spec["workingDir"]) if spec.get("workingDir") else os.getcwd()
    spec.pop("poolExclusive", None)
    spec.pop("ttlSecondsAfterFinished", None)  # or the job could be gone before its end is reported
    tiers, pools, limits = ({it["metadata"]["name"] for it in client.all(kind)} for kind in ("tier", "pool", "limit"))
    for field, known in ("tier", tiers), ("pool", pools):
        if spec.get(field, "default") not in known:
            ignored.append(f"{field} {spec.pop(field)}")
    jobs, awaited = {it.resource.name for it in others if isinstance(it, Document)}, spec.get("afterJobs", [])
    ignored += [f"waiting for job {name}" for name in awaited if name not in jobs]
    spec["afterJobs"] = [name for name in awaited if name in jobs]
    for part in spec, *spec.get("steps", []):
        ignored += [f"limit {name}" for name in part.get("limits", []) if limit_name(name) not in limits]
        part["limits"] = [name for name in part.get("limits", []) if limit_name(name) in limits]
        if service := part.pop("service", None):
            ignored.append(f"service {service}")
        if part.get("scouts") == "untilApproved":
            ignored.append(f"approval of the scouts of step {part['name']}")
            part["scouts"] = "untilDone"
        if part.get("slots", 1) > slots or not _machine_has(part.get("resources", {})):
            ignored.append(f"the size of step {part['name']} (its tasks run one at a time)")
            part.update(slots=slots, resources=None)
    if ignored:
        name = manifest["metadata"].get("name", "the job")
        note(f"Note: {name} runs on this machine regardless of {', '.join(dict.fromkeys(ignored))}")
    return Job.parse(manifest)


def _machine_has(resources: dict[str, Any]) -> bool:
    return (
        not resources.get("gpus")
        and millicores(resources.get("cpu", "0")) <= machine.cores() * 1000
        and memory_bytes(resources.get("memory", "0")) <= machine.total_memory()
    )


def _keep_logs(client: Client, jobs: Sequence[dict[str, Any]], folder: Path | None, verbose: bool) -> Path | None:
    """Without a folder, only those of failed tasks, in a new one."""
    keep_all = folder is not None
    for job in jobs:
        jid = job["status"]["jid"]
        for task in client.tasks(jid, state=None if keep_all or verbose else "error"):
            if verbose and task["attempts"]:
                say(f"Task {task['tid']} ({task['title']})")
                for piece in client.log(jid, task["tid"]):
                    write_log(piece)
            if task["state"] == "error" or (keep_all and task["attempts"]):
                folder = folder or Path(tempfile.mkdtemp(prefix="harrow-logs-"))
                with (folder / f"{job['metadata']['name'][:200]}.T{task['tid']}.log").open("wb") as file:
                    file.writelines(client.log(jid, task["tid"]))
    return folder
