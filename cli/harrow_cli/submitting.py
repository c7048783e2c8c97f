"""What `submit` and `run` share: their options, and sending jobs."""

import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click

from harrow.building import new_job
from harrow.client import Client
from harrow.frames import describe_frames
from harrow.placeholders import frame_variables, substitute
from harrow.quantities import counted
from harrow.resources import Job
from harrow.resources.common import merge_patch
from harrow_cli.documents import Document, Script, in_order, job_for_command, named, read_files
from harrow_cli.fields import patch_from
from harrow_cli.options import stacked
from harrow_cli.output import MAX_CELL, clean, note, say
from harrow_engine.state.limit import limit_name


class TakesCommand(click.Command):
    """Passes what follows `--` as `command`, apart from the files before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :]
        return rest


job_options = stacked(
    click.argument("files", nargs=-1, type=click.Path(allow_dash=True), metavar="FILE... | -- COMMAND..."),
    click.option("--frames", metavar="LIST", help="For a command: its frames, such as 1-100 or 1-100x5,200."),
    click.option("--chunk", type=int, help="For a command: the most frames in one task."),
    click.option("--name", help="The job's name."),
    click.option("--priority", type=float, help="Higher runs first."),
    click.option("--tier", help="Such as rush or batch."),
    click.option("--pool", help="The pool whose blades serve it first."),
    click.option("--branch", metavar="PATH", help="Such as /prj/train."),
    click.option("--set", "changes", metavar="FIELD=VALUE", multiple=True, help="Any field, as for `harrow edit`."),
    click.option("--dry-run", is_flag=True, help="Print the tasks, and run nothing."),
)


def gather(
    files: Sequence[str],
    command: Sequence[str],
    frames: str | None,
    chunk: int | None,
    name: str | None,
    changes: Sequence[str],
    **fields: Any,
) -> list[Document | Script]:
    """What `job_options` describe."""
    if bool(files) == bool(command):
        raise click.UsageError("give either files, or a command after --, as in: --frames 1-100 -- render -f {frame}")
    if files and (frames, chunk) != (None, None):
        raise click.UsageError("--frames and --chunk go with a command, which must follow --")
    found: list[Document | Script] = read_files(files) if files else [job_for_command(command, frames, chunk)]
    changes = [*(f"{field}={value}" for field, value in fields.items() if value is not None), *changes]
    if not (changes or name):
        return found
    for document in found:
        if isinstance(document, Script):
            renamed = new_job(name, {}) if name else {"metadata": {"name": ""}, "spec": {}}
            with named(document.place):
                document.changes = renamed["spec"] | patch_from("job", changes, {})
            document.name = renamed["metadata"]["name"]
        elif isinstance(document.resource, Job):
            manifest = document.resource.manifest()
            if name:
                if command:
                    manifest["spec"].pop("title", None)  # it was made from the command
                manifest = merge_patch(manifest, new_job(name, {}))
            with named(document.place):
                patch = patch_from("job", changes, manifest["spec"])
                document.resource = Job.parse(merge_patch(manifest, {"spec": patch}))
    return found


def vet(client: Client, document: Document, others: Sequence[Document]) -> None:
    """Ask the farm whether it would take a job, leaving out the names that `others` are about to give it."""
    coming = {(it.resource.kind, it.resource.name) for it in others if it is not document}
    manifest = document.resource.manifest()
    spec = manifest["spec"]
    for field in "tier", "pool":
        if (field.title(), spec.get(field)) in coming:
            del spec[field]
    spec["afterJobs"] = [name for name in spec.get("afterJobs", []) if ("Job", name) not in coming]
    for part in spec, *spec.get("steps", []):
        part["limits"] = [name for name in part.get("limits", []) if ("Limit", limit_name(name)) not in coming]
    with named(document.place):
        client.submit(manifest, dry_run=True)


def send_script(client: Client, script: Script, dry_run: bool = False) -> dict[str, Any]:
    with named(script.place):
        return client.submit_script(
            script.content, cwd=os.getcwd(), file=script.place, name=script.name, spec=script.changes, dry_run=dry_run
        )


def send(client: Client, found: Sequence[Document | Script]) -> Iterator[int]:
    """Each new jid. Of several jobs, none is sent unless the farm would take them all."""
    documents = in_order([it for it in found if isinstance(it, Document)])
    for each in found if len(found) > 1 else ():
        if isinstance(each, Script):
            send_script(client, each, dry_run=True)
        else:
            vet(client, each, documents)
    jids: dict[str, str] = {}
    for document in documents:
        manifest = document.resource.manifest()
        if awaited := manifest["spec"].get("afterJobs"):
            # A name that is taken gets a suffix, and would then mean the job of an earlier submission.
            manifest["spec"]["afterJobs"] = [jids.get(name, name) for name in awaited]
        with named(document.place):
            jid = client.submit(manifest)["status"]["jid"]
        jids[document.resource.name] = str(jid)
        yield jid
    for script in found:
        if isinstance(script, Script):
            job = send_script(client, script)
            _print_notes(script, job)
            yield job["status"]["jid"]


def _print_notes(script: Script, job: dict[str, Any]) -> None:
    for text in job["spec"]["spooled"].get("notes", []):
        note(f"Note: {script.place}: {text}")


def preview(client: Client | None, found: Sequence[Document | Script]) -> None:
    """What would be submitted. Only a script needs a farm for that."""
    documents = [it for it in found if isinstance(it, Document)]
    for each in found:
        if isinstance(each, Script):
            job = send_script(client or Client(), each, dry_run=True)
            _print_notes(each, job)
            _print_script_tasks(each, job)
        elif isinstance(each.resource, Job):
            if client:
                vet(client, each, documents)
            _print_tasks(each.resource)


def _print_script_tasks(script: Script, job: dict[str, Any]) -> None:
    total, listed = job["status"]["tasks"]["total"], job["status"]["preview"]
    say(f"{job['spec'].get('title') or script.place}: {counted(total, 'task')}")
    width = min(MAX_CELL, max((len(task["title"]) for task in listed), default=0))
    for task in listed:
        commands = " && ".join(map(shlex.join, task["commands"]))
        say(f"{task['tid']:>{len(str(total))}}  {task['title']:{width}}  {commands}".rstrip())
    if total > len(listed):
        note(f"These are the first {len(listed):,}.")


def _print_tasks(job: Job) -> None:
    """Row by row and without flushing, since there may be millions."""
    steps = [(step, step.chunks() or [None]) for step in job.spec.steps]
    total = sum(len(chunks) for _, chunks in steps)
    where = f", in {job.spec.working_dir}" if job.spec.working_dir else ""
    say(f"{job.name or 'job'}: {counted(total, 'task')}{where}")
    tid, width = 0, max(len(step.name) for step, _ in steps)
    for step, chunks in steps:
        for index in range(len(chunks)):
            tid, frames = tid + 1, chunks[index]
            variables = frame_variables(frames, step.chunk > 1) if frames else {}
            argv = shlex.join(substitute(word, variables) for word in step.command)
            title = f"{step.name:{width}} {describe_frames(frames) if frames else '':9}"
            print(clean(f"{tid:>{len(str(total))}}  {title}  {argv}"))
