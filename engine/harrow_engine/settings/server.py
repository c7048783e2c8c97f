"""Settings for the server process, access to it, and what it keeps."""

import re
from typing import Annotated, Literal

from pydantic import Field

from harrow.errors import Invalid
from harrow.resources.common import Count, Model, Seconds, checked_by


def _check_log_template(template: str) -> None:
    if not re.search(r"%j\D.*%t|%t\D.*%j", template):
        raise Invalid("it needs both %j and %t, with text between them, or tasks would share a log")


class ServerSettings(Model):
    listen: str = Field("127.0.0.1:8080", description="HOST:PORT. Read at start.")
    listen_backlog: Count = Field(0, description="Connections that may wait to be accepted. 0 is the system's most.")
    user: str = Field("", description="Become this account once the port is bound. Never root. Read at start.")
    worker_threads: Count = Field(0, description="Threads for reading logs and the store. 0 goes by the cores.")
    log_file: str = Field("", description="Where the server's own log goes. Empty means standard error.")
    log_level: Literal["error", "warning", "info", "debug"] = Field("info", description="How much it logs.")
    log_format: Literal["text", "json"] = Field("text", description="json writes one object a line.")
    load_progress_jobs: Count = Field(1000, description="At start, log after each so many jobs loaded. 0 is off.")
    slow_wait_seconds: Seconds = Field(0, description="Log when requests have to wait this long. 0 is off.")
    slow_request_seconds: Seconds = Field(5, description="Log a request that takes this long. 0 is off.")


class AccessSettings(Model):
    origins: list[str] = Field(default_factory=list, description="Web origins whose pages may call the API.")


class StorageSettings(Model):
    data: str = Field("", description="The folder for the store, the logs and the first tokens. Read at start.")
    log_template: Annotated[str, checked_by(_check_log_template)] = Field(
        "cmd-logs/%u/J%j/T%t.log",
        description="Where a task's log is, in the data folder unless absolute: %u is the owner, %j the jid and "
        "%t the tid. Read at start; logs are not moved.",
    )
    max_log_bytes: int = Field(
        2**30, ge=4096, description="The most output to keep of one attempt. Past it, the start and the end are kept."
    )
