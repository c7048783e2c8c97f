"""The threads that run attempts. They are kept for the next attempt, and there is always one more if all are busy."""

import signal
import threading
import traceback
from queue import SimpleQueue

from harrow_blade.attempt import LAUNCH_FAILED, LOST_TRACK, Attempt
from harrow_blade.command import Command, Gpus, LaunchError
from harrow_blade.console import say
from harrow_blade.execution import Execution
from harrow_blade.family import MOST_WORKERS, Family
from harrow_blade.memory import OomCounter
from harrow_blade.settings import Settings
from harrow_blade.spawn import Spawner, prepare_inheritance
from harrow_blade.tractor.command import TractorCommand


class Workers:
    def __init__(self, settings: Settings, family: Family) -> None:
        self._settings, self._family = settings, family
        self._idle: list[SimpleQueue[Attempt]] = []
        self._count = 0
        self._gpus = Gpus(settings)
        self._oom = OomCounter()
        prepare_inheritance()

    def start(self, attempt: Attempt) -> None:
        try:
            inbox = self._idle.pop() if self._idle else self._hire()
        except RuntimeError as error:
            attempt.finish(LAUNCH_FAILED, "launch", f"Cannot start the command: {error}")
        else:
            inbox.put(attempt)

    def _hire(self) -> SimpleQueue[Attempt]:
        if self._count == MOST_WORKERS:
            raise RuntimeError(f"this blade already runs {MOST_WORKERS} commands")
        inbox: SimpleQueue[Attempt] = SimpleQueue()
        threading.Thread(target=self._work, args=(self._count, inbox), daemon=True).start()
        self._count += 1
        return inbox

    def _work(self, number: int, inbox: SimpleQueue[Attempt]) -> None:
        spawner = Spawner(self._settings.environment)
        while True:
            self._run(inbox.get(), spawner, number)
            self._idle.append(inbox)

    def _run(self, attempt: Attempt, spawner: Spawner, number: int) -> None:
        try:
            kind = TractorCommand if "tractor" in attempt.run else Command
            command = kind(attempt, self._settings, self._gpus.assign(attempt))
            if attempt.stopping:
                attempt.finish(-signal.SIGTERM, "stopped")
            else:
                Execution(attempt, command, self._settings, self._family, self._oom).run(spawner, number)
        except LaunchError as error:
            attempt.finish(LAUNCH_FAILED, "launch", str(error))
        except Exception as error:  # whatever went wrong, the engine must get a result
            say(traceback.format_exc())
            attempt.finish(LOST_TRACK, None, f"The blade lost track of the command: {error!r}")
