"""Takes submitted Jobs out of Kubernetes some days after they end, so that etcd does not keep them for ever.

They stay whole in Harrow. Applied Jobs stay in Kubernetes, since whoever applied them would put them back.
"""

import asyncio
import logging
from datetime import datetime
from math import inf

from harrow.errors import HarrowError, Unavailable
from harrow_engine.farm.farm import HARROW
from harrow_engine.intake import Intake
from harrow_engine.retention import oldest_in_cluster
from harrow_engine.state.summary import SUBMITTED_ANNOTATION
from harrow_engine.status import timestamp
from harrow_engine.store.archive import in_groups
from harrow_operator.inbox import Inbox
from harrow_operator.kubernetes import Body
from harrow_operator.specs import KubernetesSpecs

log = logging.getLogger(__name__)

JOBS_AT_ONCE = 8


class Departures:
    def __init__(self, intake: Intake, inbox: Inbox, specs: KubernetesSpecs) -> None:
        self.intake, self.farm, self.inbox, self.specs = intake, intake.farm, inbox, specs

    async def run(self) -> None:
        await self.inbox.in_step.wait()
        while True:
            due = [body for body in self.inbox.mirrors["Job"].objects.values() if self._is_due(body)]
            for some in in_groups(due, JOBS_AT_ONCE):
                if not all(await asyncio.gather(*map(self._take_out, some))):
                    break
            await asyncio.sleep(self.farm.settings.storage.clean_every_seconds)

    def _is_due(self, body: Body) -> bool:
        metadata, ended = body["metadata"], body.get("status", {}).get("endTime")
        if not (ended and SUBMITTED_ANNOTATION in metadata.get("annotations", {})):
            return False
        return self._is_old(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()) and (
            ended <= timestamp(oldest_in_cluster(self.farm))
        )

    def _is_old(self, time: float) -> bool:
        return time <= oldest_in_cluster(self.farm)

    async def _take_out(self, body: Body) -> bool:
        """Mark the job first, so that the deletion is not taken for a person's. Returns false in an outage."""
        name, uid = body["metadata"]["name"], body["metadata"]["uid"]
        try:
            async with self.intake.lock("Job", name):
                job = await self.intake.jobs.named(name)
                if not job or job.uid != uid or not self._is_old(job.ended or inf):
                    return True
                if job.fault or job.acting or self.intake.action_lock(job).locked():
                    return True
                if not job.memo.left_cluster:
                    job.memo.left_cluster = True
                    self.farm.save(job)
                    self.farm.record(
                        job, HARROW, "note", "its Job has left Kubernetes; a retry or an edit brings it back"
                    )
                await self.intake.engine.commit()
                await self.specs.delete(job.resource)
        except HarrowError as error:
            log.warning("Job %s stays in Kubernetes for now: %s", name, error)
            return not isinstance(error, Unavailable)
        return True
