"""`harrow submit` and `harrow apply`."""

import os
from typing import Any

import click

from harrow.client import Client
from harrow.errors import Invalid, NotFound
from harrow.resources import Job
from harrow_cli import progress, submitting
from harrow_cli.documents import Document, Script, in_order, named, read_files
from harrow_cli.output import say
from harrow_cli.selection import label


@click.command(cls=submitting.TakesCommand)
@submitting.job_options
@click.option("--wait", is_flag=True, help="Show progress until the end, and exit with 1 if a job fails.")
def submit(dry_run: bool, wait: bool, **options: Any) -> None:
    """Submit new jobs, from manifests, Tractor scripts or a command, and print their jids.

    A command runs in the current folder, without a shell. In it {frame} is the frame, and {frame:4} pads it. With
    --chunk there are {frame_start}, {frame_end}, {frame_step} and {frames}.

    \b
      harrow submit shot010.yaml --wait
      harrow submit shot010.alf
      harrow submit --frames 1-100 -- render --frame {frame} --out f{frame:4}.exr
    """
    found = submitting.gather(**options)
    for each in found:
        if isinstance(each, Document) and not isinstance(each.resource, Job):
            raise Invalid(
                f"{each.place}: it is a {each.resource.kind}, and only jobs are submitted; use `harrow apply`"
            )
    if dry_run:
        submitting.preview(Client() if os.environ.get("HARROW_URL") else None, found)
        return
    client, jids = Client(), []
    for jid in submitting.send(client, found):
        click.echo(jid)
        jids.append(jid)
    if wait:
        progress.wait_and_report(client, jids, None)


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True), metavar="FILE...")
@click.option("--dry-run", is_flag=True, help="Only check the files, and list what is in them.")
def apply(files: tuple[str, ...], dry_run: bool) -> None:
    """Create the resources in manifests, or give them these specs. - is standard input.

    Nothing is sent if any document is bad. Applying a finished job again runs nothing; `harrow submit` makes a new one.
    """
    documents = in_order(_applicable(read_files(files)))
    if dry_run:
        for document in documents:
            say(f"{document.resource.kind.lower()} {document.resource.name}: valid")
        return
    client = Client()
    before = [_current(client, document) for document in documents]
    for document, old in zip(documents, before, strict=True):
        if isinstance(document.resource, Job) and not old and len(documents) > 1:
            submitting.vet(client, document, documents)
    for document, old in zip(documents, before, strict=True):
        with named(document.place):
            new = client.apply(document.resource)
        same = old and (old["spec"], old["metadata"]) == (new["spec"], new["metadata"])
        say(f"{label(new)}: {'unchanged' if same else 'changed' if old else 'created'}")


def _applicable(found: list[Document | Script]) -> list[Document]:
    documents: dict[tuple[str, str], Document] = {}
    for each in found:
        if isinstance(each, Script):
            raise Invalid(f"{each.place}: a Tractor script cannot be applied; use `harrow submit`")
        kind, name = each.resource.kind, each.resource.name
        if not name:
            raise Invalid(f"{each.place}: metadata.name: applying takes a name")
        if (first := documents.setdefault((kind, name), each)) is not each:
            raise Invalid(f"{each.place}: {kind} {name} is also in {first.place}")
    return list(documents.values())


def _current(client: Client, document: Document) -> dict[str, Any] | None:
    kind: Any = document.resource.kind
    try:
        found = client.get(kind, document.resource.name)
    except NotFound:
        return None
    return found if found["metadata"]["name"] == document.resource.name else None  # a name may look like a jid
