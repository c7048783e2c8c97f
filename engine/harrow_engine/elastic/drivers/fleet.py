"""The driver for blades that are launched one by one. It follows each from the request to its end.

A connected blade speaks for itself. Only about the others is their launcher asked, and only while there are any.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harrow_engine.elastic.drivers import output
from harrow_engine.elastic.drivers.launcher import Launch, Launcher, LauncherError
from harrow_engine.elastic.drivers.roster import Entry, Roster
from harrow_engine.elastic.planner import Plan, Tasker
from harrow_engine.elastic.scaler import Scaler
from harrow_engine.elastic.sizes import Bucket, bucket_flags, elastic_buckets, elastic_pools, stated
from harrow_engine.farm import blades, faults
from harrow_engine.farm.failures import Result
from harrow_engine.settings.elastic import JobState
from harrow_engine.supervision import supervised

log = logging.getLogger(__name__)

NO_OWNERS = "runAsOwner is for pods; elsewhere, start the blades yourself with `harrow blade --owners`"
NO_LAUNCHER = "this server has no way to start blades; give it --local-blades, or elastic.baseQueue in its settings"
_FATES = {"evicted": "was preempted", "memory": "was killed for using too much memory"}


class Fleet:
    def __init__(
        self,
        scaler: Scaler,
        tasks: asyncio.TaskGroup,
        url: str,
        folder: Path,
        launchers: dict[str, Launcher],
        chosen: Callable[[], str | None],
    ) -> None:
        """`chosen` names the launcher for new blades. Those of the others finish their tasks and go."""
        self.scaler, self.engine, self.farm = scaler, scaler.engine, scaler.engine.farm
        self.tasks, self.url, self.folder, self.launchers, self.chosen = tasks, url, folder, launchers, chosen
        self.roster = Roster(self.farm)
        self._submitting: set[str] = set()
        self._watched: set[str] = set()  # launchers that are being asked about their blades

    def taskers(self) -> Iterator[Tasker]:
        pools, chosen = elastic_pools(self.farm.policy), self.chosen()
        flags = {bucket: bucket_flags(bucket, pools[bucket.pool]) for bucket in elastic_buckets(self.farm.policy)}
        for name, entry in self.roster.entries.items():
            outdated = entry.launcher != chosen or entry.flags != flags.get(entry.bucket)
            leaving = entry.leaving or (entry.joined and name not in self.farm.blades)
            yield Tasker(name, entry.bucket, entry.requested, outdated, leaving)

    async def carry_out(self, plans: dict[Bucket, Plan]) -> None:
        for bucket, plan in plans.items():
            for name in *plan.retire, *plan.lost:
                self._send_away(name)
            for _ in range(plan.launch):
                self._request(bucket)
        for name, entry in self.roster.entries.items():
            if not entry.joined and name in self.farm.blades:
                self.roster.update(name, joined=True)
            if entry.launcher not in self._watched and self._is_silent(name):
                self._watched.add(entry.launcher)
                self.tasks.create_task(supervised(self.farm, partial(self._watch, entry.launcher)))
        if self.farm.changes:
            self.engine.wake()

    def _send_away(self, name: str) -> None:
        if name in self.roster.entries and not self.roster.entries[name].leaving:
            self.roster.update(name, leaving=True)
        if (blade := self.farm.blades.get(name)) and not blade.draining:
            blades.drain(self.farm, blade)

    def _request(self, bucket: Bucket) -> None:
        launcher, capacity = self.chosen(), elastic_buckets(self.farm.policy).get(bucket)
        if launcher is None:
            self.scaler.planner.launch_failed(bucket, "NoDriver", NO_LAUNCHER)
            self.scaler.wake()
        elif capacity and elastic_pools(self.farm.policy)[bucket.pool].run_as_owner:
            self.scaler.planner.launch_failed(bucket, "NotSupported", NO_OWNERS)
            self.scaler.wake()
        elif capacity:  # the pool may have changed while a hook ran
            settings, options = self.farm.settings, self.scaler.planner.options[bucket]
            flags = bucket_flags(bucket, elastic_pools(self.farm.policy)[bucket.pool])
            entry, token = self.roster.add(launcher, bucket, flags, options.log_folder)
            flags = [f"--name={entry.name}", *flags, f"--sick-seconds={settings.failures.sick_seconds}"]
            self._submitting.add(entry.name)
            launch = Launch(
                entry.name, bucket, stated(capacity), flags, options, settings.elastic.url or self.url, token
            )
            self.tasks.create_task(self._submit(self.launchers[launcher], launch))

    async def _submit(self, launcher: Launcher, launch: Launch) -> None:
        await self.engine.flush()  # so that a later server knows the blade, whenever this one ends
        try:
            self.roster.update(launch.name, job=await launcher.submit(launch))
        except Exception as error:  # never tried again, since it may have been queued after all
            cause = str(error) if isinstance(error, LauncherError) else faults.describe(error)
            self.scaler.planner.launch_failed(launch.bucket, "SubmitFailed", cause)
            if launch.name not in self.farm.blades:
                self.roster.forget(launch.name)
        self._submitting.remove(launch.name)
        self.engine.wake()

    def _is_silent(self, name: str) -> bool:
        blade = self.farm.blades.get(name)
        return name not in self._submitting and (blade is None or blade.lost or not blade.connected)

    def _silent(self, launcher: str) -> list[Entry]:
        return [it for name, it in self.roster.entries.items() if it.launcher == launcher and self._is_silent(name)]

    async def _watch(self, which: str) -> None:
        launcher = self.launchers[which]
        while self._silent(which):
            await asyncio.sleep(launcher.check_seconds)
            silent = self._silent(which)
            jobs = {entry.name: entry.job for entry in silent if entry.job}
            trouble = ""
            try:
                states = await launcher.states(jobs) if jobs else {}
            except LauncherError as error:
                states, trouble = {}, str(error)
                log.warning("cannot get the status of blades: %s", trouble)
            await asyncio.gather(*(self._settle(entry.name, states.get(entry.name), trouble) for entry in silent))
            if self.farm.changes:
                self.engine.wake()
        self._watched.remove(which)

    async def _settle(self, name: str, state: JobState | None, trouble: str) -> None:
        """`state` is None if it cannot be known."""
        entry, blade = self.roster.entries[name], self.farm.blades.get(name)
        awaited = not (blade or entry.joined or entry.leaving)
        if not self._is_silent(name):
            return
        if state in ("queued", "running"):
            unwanted = blade.lost if blade else not awaited
            if unwanted:
                await self._cancel(entry)
        elif state:
            await self._bury(entry, state, awaited)
        elif blade is None:  # one that has connected may be rendering, whatever the queue says
            if awaited and entry.job:
                self.scaler.planner.launch_failed(entry.bucket, "QueueUnreachable", trouble)
            self.roster.forget(name)
            self.engine.wake()
            await self._cancel(entry)

    async def _cancel(self, entry: Entry) -> None:
        try:
            if entry.job:
                await self.launchers[entry.launcher].cancel(entry.name, entry.job)
        except LauncherError as error:
            self.scaler.planner.launch_failed(entry.bucket, "CancelFailed", str(error))
            self.scaler.wake()

    async def _bury(self, entry: Entry, state: JobState, awaited: bool) -> None:
        if blade := self.farm.blades.get(entry.name):
            message = f"blade {blade.name} {_FATES.get(state, 'ended unexpectedly')}"
            blades.remove(self.farm, blade, Result(None, state if state in _FATES else "lost", message))
        elif awaited and state != "evicted":
            file = output.blade_log(Path(entry.log_folder) if entry.log_folder else self._log_folder(), entry.name)
            words = await asyncio.to_thread(output.last_words_in, file)
            message = f"a blade ended before it connected: {words}".removesuffix(": ")
            self.scaler.planner.launch_failed(entry.bucket, "NeverConnected", message)
        self.scaler.planner.recovered(entry.bucket, "CancelFailed")
        self.roster.forget(entry.name)

    def _log_folder(self) -> Path:
        queue = self.farm.settings.elastic.base_queue
        return Path(queue.log_folder) if queue and queue.log_folder else self.folder

    async def clean(self) -> None:
        """Remove old launcher output, for as long as the server runs."""
        waited = 0.0
        while True:
            settings = self.farm.settings.elastic
            pause = min(60, settings.clean_every_seconds)  # the period may be changed
            await asyncio.sleep(pause)
            waited += pause
            if waited >= settings.clean_every_seconds:
                waited, keep = 0, settings.keep_launcher_output_seconds
                for folder in {self.folder, self._log_folder()}:
                    await asyncio.to_thread(output.clean, folder, self.roster.entries, keep)
