"""`harrow backup` and `harrow restore`. They work on the server's own files, not through its API."""

import os
import sys
from pathlib import Path
from typing import IO, Any

import click

from harrow.errors import Invalid
from harrow_cli.commands.serve import settings_source, store_options


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@store_options
@click.option("--no-logs", is_flag=True, help="Leave the tasks' logs out.")
def backup(file: str, no_logs: bool, **where: Any) -> None:
    """Copy the store and the logs to FILE (- is standard output), while the farm runs."""
    from harrow_engine.logs import Logs
    from harrow_engine.store.backup import write_backup
    from harrow_engine.store.database import connect, store_errors

    storage = settings_source(**where).read().storage
    data = storage.folder()
    if not storage.database and not (data / "harrow.db").exists():
        raise Invalid(f"there is no store in {data}; for PostgreSQL, give --database too")
    store, logs = connect(data, storage.database), None if no_logs else Logs(data, storage.log_template)
    with store_errors():
        if file == "-":
            write_backup(store, logs, sys.stdout.buffer)
            return
        partial = Path(f"{file}.partial")  # a backup that fails must not replace one that is whole
        try:
            with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as target:
                write_backup(store, logs, target)
                target.flush()
                os.fsync(target.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@click.command()
@click.argument("file", type=click.File("rb"))
@store_options
def restore(file: IO[bytes], **where: Any) -> None:
    """Fill an empty store from a backup, before a server starts on it."""
    from harrow_cli.server.process import claim_folder
    from harrow_engine.logs import Logs
    from harrow_engine.store.backup import restore_backup
    from harrow_engine.store.database import connect, store_errors

    storage = settings_source(**where).read().storage
    data = storage.folder()
    with claim_folder(data, storage.database), store_errors():
        restore_backup(connect(data, storage.database), Logs(data, storage.log_template), file)
    click.echo("Restored. Jobs that were unfinished will show as Failed until someone retries them.")
