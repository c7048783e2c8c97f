"""Settings for the server process, access to it, and what it keeps."""

import re
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from harrow.errors import Invalid
from harrow.resources.common import Count, Model, Seconds, checked_by

Days = Annotated[float, Field(ge=0, le=36500)]
Network = Annotated[str, checked_by(lambda text: ip_network(text, strict=False))]


def _check_log_template(template: str) -> None:
    if not re.search(r"%j\D.*%t|%t\D.*%j", template):
        raise Invalid("it needs both %j and %t, with text between them, or tasks would share a log")


class ServerSettings(Model):
    listen: str = Field("127.0.0.1:8080", description="HOST:PORT. Read at start.")
    listen_backlog: Count = Field(0, description="Connections that may wait to be accepted. 0 is the system's most.")
    tls_certificate: str = Field(
        "", description="A PEM file with the certificate chain. It turns on HTTPS. Read at start."
    )
    tls_key: str = Field("", description="A PEM file with its key, unless that is in the same file.")
    user: str = Field("", description="Become this account once the port is bound. Never root. Read at start.")
    worker_threads: Count = Field(0, description="Threads for reading logs and the store. 0 goes by the cores.")
    log_file: str = Field("", description="Where the server's own log goes. Empty means standard error.")
    log_level: Literal["error", "warning", "info", "debug"] = Field("info", description="How much it logs.")
    log_format: Literal["text", "json"] = Field("text", description="json writes one object a line.")
    load_progress_jobs: Count = Field(1000, description="At start, log after each so many jobs loaded. 0 is off.")
    slow_wait_seconds: Seconds = Field(0, description="Log when requests have to wait this long. 0 is off.")
    slow_request_seconds: Seconds = Field(5, description="Log a request that takes this long. 0 is off.")


class SignOnSettings(Model):
    proxies: list[Network] = Field(
        default_factory=list, description="Addresses of proxies that sign people in. Only their headers are believed."
    )
    user_header: str = Field("X-Forwarded-User", description="The header in which a proxy names the user.")
    groups_header: str = Field("X-Forwarded-Groups", description="The header with the user's groups, split by commas.")
    wrangler_groups: list[str] = Field(default_factory=list, description="Groups whose members are wranglers.")
    admin_groups: list[str] = Field(default_factory=list, description="Groups whose members are admins.")


class AccessSettings(Model):
    sign_on: SignOnSettings = Field(default_factory=SignOnSettings, description="Single sign-on through a proxy.")
    origins: list[str] = Field(default_factory=list, description="Web origins whose pages may call the API.")


class StorageSettings(Model):
    data: str = Field("", description="The folder for the store, the logs and the first tokens. Read at start.")
    database: str = Field(
        "", description="A PostgreSQL URL, also taken from HARROW_DATABASE. Empty means SQLite. Read at start."
    )
    log_template: Annotated[str, checked_by(_check_log_template)] = Field(
        "cmd-logs/%u/J%j/T%t.log",
        description="Where a task's log is, in the data folder unless absolute: %u is the owner, %j the jid and "
        "%t the tid. Read at start; logs are not moved.",
    )
    max_log_bytes: int = Field(
        2**30, ge=4096, description="The most output to keep of one attempt. Past it, the start and the end are kept."
    )
    preview_folders: list[str] = Field(
        default_factory=list, description="Folders whose images any user may see as thumbnails, if a step lists them."
    )
    keep_finished_days: Days | None = Field(
        None,
        description="Delete a submitted job this long after it has ended. An applied job, which GitOps would apply "
        "again, only loses its logs. Absent means never.",
    )
    keep_deleted_days: Days = Field(
        30, description="How long a deleted job's rows and logs stay, so it can be restored."
    )
    clean_every_seconds: float = Field(600, ge=0.1, le=10**9, description="How often expired data is looked for.")

    def folder(self) -> Path:
        if not self.data:
            raise Invalid("say where the farm keeps its data, with --data DIR")
        return Path(self.data).absolute()
