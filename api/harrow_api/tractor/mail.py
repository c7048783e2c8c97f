"""Mail to admins about trouble on the farm, and to owners who ask when their job ends. Off until a server is named."""

import asyncio
import logging
import re
import smtplib
import socket
from email.message import EmailMessage
from email.utils import formatdate
from typing import NamedTuple

from harrow.resources.common import GROUP
from harrow_api.tractor import attributes
from harrow_api.tractor.admission.crews import members
from harrow_api.tractor.script.values import TRUTHS
from harrow_engine import status
from harrow_engine.engine import Engine
from harrow_engine.farm.changes import Changes
from harrow_engine.farm.farm import HARROW
from harrow_engine.settings.tractor import MailSettings
from harrow_engine.state.job import Job

log = logging.getLogger(__name__)

MAIL_ANNOTATION = f"{GROUP}/mail"
DIGEST_SECONDS = 300  # a rack that goes down makes two mails, not two hundred
MOST_WAITING = 1000
SMTP_SECONDS = 10
_TROUBLES = {"lose": "a blade was lost", "bench": "a host was benched", "refuse": "a change was refused"}
_TROUBLES["set aside"] = "a fault set something aside"
_ADDRESS = re.compile(r"[\w.+=-]+(@[\w.-]+)?", re.ASCII)


class _Letter(NamedTuple):
    to: list[str]
    subject: str
    text: str


class Mailer:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.farm = engine, engine.farm
        self._letters: asyncio.Queue[_Letter] = asyncio.Queue(MOST_WAITING)
        self._troubles: list[str] = []
        engine.observers.append(self._observe)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._deliver())
            tasks.create_task(self._tell_admins())

    def _observe(self, changes: Changes) -> None:
        if not self.farm.settings.tractor.mail.server:
            return
        for event in changes.events:
            if event.who != HARROW:
                continue
            if event.action in ("succeeded", "failed") and (job := self.farm.jobs.get(event.jid)) and _asks(job):
                self._post(self._ending(job, event.action))
            elif event.action in _TROUBLES and not event.jid and len(self._troubles) < MOST_WAITING:
                self._troubles.append(f"{_TROUBLES[event.action]}: {event.detail}")

    def _ending(self, job: Job, outcome: str) -> _Letter:
        counts = ", ".join(f"{count} {state}" for state, count in status.task_counts(job).items())
        subject = f"Job {job.jid} {outcome}: {job.spec.title or job.name}"
        return _Letter([job.owner], subject, f"{subject}\nTasks: {counts}\n\nFor more: harrow get tasks {job.jid}\n")

    async def _tell_admins(self) -> None:
        """It polls, since a store that cannot be written makes no commit to observe."""
        told = ""
        while True:
            await asyncio.sleep(1)
            tractor = self.farm.settings.tractor
            trouble = self.engine.store_trouble
            if trouble and trouble != told and tractor.mail.server:
                self._troubles.append(f"the store cannot be written, and dispatch waits: {trouble}")
            told = trouble
            if self._troubles:
                troubles, self._troubles = self._troubles, []
                admins = sorted({*tractor.mail.admins, *members(tractor.crews, "Administrators")})
                self._post(_Letter(admins, f"Trouble on the farm: {troubles[0]}", "\n".join(troubles)))
                await asyncio.sleep(DIGEST_SECONDS)

    def _post(self, letter: _Letter) -> None:
        if self._letters.full():
            log.warning("too much mail is waiting; dropped %r", letter.subject)
        else:
            self._letters.put_nowait(letter)

    async def _deliver(self) -> None:
        while True:
            letter = await self._letters.get()
            settings = self.farm.settings.tractor.mail
            try:
                await asyncio.to_thread(_send, settings, letter)
            except (OSError, ValueError) as error:
                log.warning("cannot send %r through %s: %s", letter.subject, settings.server, error)


def _asks(job: Job) -> bool:
    wish = job.resource.metadata.annotations.get(MAIL_ANNOTATION) or attributes.attribute(job.spec, "mail")
    return TRUTHS.get(wish.lower(), False)


def _send(settings: MailSettings, letter: _Letter) -> None:
    def address(name: str) -> str:
        return name if "@" in name or not settings.domain else f"{name}@{settings.domain}"

    recipients = [address(name) for name in letter.to if _ADDRESS.fullmatch(name)]
    if not recipients:
        raise ValueError("it is for nobody who has an address")
    message = EmailMessage()
    message["From"], message["To"] = address(settings.sender), ", ".join(recipients)
    message["Subject"], message["Date"] = " ".join(letter.subject.split())[:200], formatdate()
    message.set_content(letter.text, cte="quoted-printable")
    with smtplib.SMTP(settings.server, local_hostname=socket.gethostname(), timeout=SMTP_SECONDS) as server:
        server.send_message(message, to_addrs=recipients)
