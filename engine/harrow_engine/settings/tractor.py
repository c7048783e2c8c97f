"""Settings for the Tractor facade."""

from typing import Annotated, Literal

from pydantic import Field

from harrow.resources.common import Count, Model, Name, Text
from harrow_engine.settings.server import Network


class UrlMapping(Model):
    prefix: str = Field(pattern=r"^/tractor/", description="The start of a URL's path, such as /tractor/previews/.")
    folder: Text = Field(min_length=1, description="The folder to serve, in the data folder unless absolute.")


class PoolRule(Model):
    key: Text = Field(description="A service key, in any letter case. It may hold * and ?.")
    pool: Name = Field(description="The pool for jobs that ask for that key.")


class SiteRule(Model):
    branch_by: Literal["project", "directory", "none"] = Field(
        "project",
        description="What gives a spooled job its branch: its first project, or its working directory, or nothing.",
    )
    create_project_branches: bool = Field(
        False,
        description="Give every project a branch, and so an equal share. Otherwise only a project whose Branch is "
        "declared gets one, and the jobs of all others are ranked together, as in Tractor.",
    )
    directories: dict[Text, Text] = Field(
        default_factory=dict,
        description="Working directories, each with the branch for jobs in or below it. The longest match wins, and "
        "a * in the branch stands for the next folder's name. It applies unless a project gave the branch.",
    )
    pools: list[PoolRule] = Field(
        default_factory=list,
        description="The first rule whose key a job asks for gives its pool. Without a match, the job goes to a "
        "pool whose blades provide what it asks for, the default pool first.",
    )


class MailSettings(Model):
    server: str = Field("", description="The SMTP server, as HOST or HOST:PORT. Empty means that no mail is sent.")
    domain: str = Field("", description="Added to user names that have no @.")
    sender: str = Field("harrow", description="Whom mail comes from.")
    admins: list[Text] = Field(
        default_factory=list, description="Who hears of trouble on the farm, besides the crew Administrators."
    )


class TractorSettings(Model):
    trusted_networks: list[Network] = Field(
        default_factory=list, description="Networks, such as 10.1.0.0/16, that may spool and read without a password."
    )
    allowed_hosts: list[str] = Field(
        default_factory=list,
        description="Names by which such clients may call the server, besides addresses, names without a dot, "
        "*.svc, *.cluster.local and *.internal. A web page can point its own name at the farm, so others are refused, "
        "except from Tractor's own clients.",
    )
    crews: dict[Text, list[Text]] = Field(
        default_factory=dict,
        description="Lists of users and other crews. ValidLogins, BannedLogins, Wranglers and Administrators decide "
        "who may log in, and in which role.",
    )
    password_file: str = Field(
        "", description="A file of password hashes, one USER:HASH a line. It turns passwords on."
    )
    quoting_mode: Literal["tractor", "alfred"] = Field(
        "tractor", description="alfred gives a script's values a second round of substitution."
    )
    exit_status_terminates: bool = Field(False, description="End a process that lingers after printing TR_EXIT_STATUS.")
    site_rule: SiteRule = Field(default_factory=SiteRule, description="Gives a spooled job its branch and its pool.")
    max_list_reply_count: Count = Field(2500, description="The most jobs or blades in one list. 0 means no cap.")
    log_retrieval_url: str = Field(
        "/tractor/cmd-logs/%u/J%j/T%t.log",
        description="Where clients are told to fetch a log: %u is the owner, %j the jid and %t the tid.",
    )
    url_map: list[UrlMapping] = Field(default_factory=list, description="Folders to serve. The first match wins.")
    content_types: dict[str, Annotated[str, Field(pattern=r"^[ -~]+$")]] = Field(
        default_factory=dict, description="The Content-Type of served files, by suffix, such as .exr."
    )
    mail: MailSettings = Field(default_factory=MailSettings, description="Mail about the farm, and about ended jobs.")
