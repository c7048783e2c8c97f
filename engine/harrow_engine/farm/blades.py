"""Blades joining, reporting, falling silent and going."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from harrow.errors import Conflict, Forbidden, Invalid
from harrow_engine.farm import attempts, hosts
from harrow_engine.farm.changes import Order
from harrow_engine.farm.failures import Result
from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.graph.tasks import READY
from harrow_engine.state.blade import Blade, BladeFacts
from harrow_engine.state.capacity import Capacity
from harrow_engine.state.job import Key

MISSED_HEARTBEATS = 3  # after this many a blade gets no new work, although it is not lost yet
RECONNECT_SECONDS = 10
_serials = count()


def join(farm: Farm, facts: BladeFacts, held: Mapping[Key, int]) -> Blade:
    """A blade has connected, holding these attempts, which take so many slots each."""
    blade = farm.blades.get(facts.name)
    if blade and blade.facts.credential != facts.credential:
        raise Forbidden(f"the name {facts.name} belongs to a blade with another credential")
    restarted = blade is not None and blade.facts.instance != facts.instance
    if blade and restarted:
        _check_name_is_free(farm, blade, facts.instance)
        remove(farm, blade, Result(None, "lost", f"blade {facts.name} restarted"))
    if blade is None or restarted:
        retiring = blade is not None and blade.retiring
        blade = enrol(farm, facts)
        blade.retiring = retiring
        farm.remember("blade", facts.name, facts._asdict())
    blade.connected, blade.heard = True, farm.steady()
    for key, attempt in list(blade.attempts.items()):
        if key not in blade.attempts:  # a fault in finishing an earlier one took it back
            continue
        if key in held:
            if attempt.stopping is not None:
                farm.tell(blade, Order("stop", key))
        elif attempt.stopping is None:
            # A blade keeps what it got until that is acknowledged, so this one never arrived.
            farm.tell(blade, Order("run", key))
        else:
            attempts.finish(farm, attempt, Result(None, "stopped"))
    _set_strays(farm, blade, {key: slots for key, slots in held.items() if key not in blade.attempts})
    for key in blade.strays:
        farm.tell(blade, Order("stop", key))
    return blade


def _check_name_is_free(farm: Farm, holder: Blade, instance: str) -> None:
    """A twin that took the name would have the holder's tasks run again beside it. Invalid tells it to give up."""
    now = farm.steady()
    if holder.connected:
        if holder.rival[0] != instance:
            holder.rival = instance, now
        refusal = Invalid if holder.heard > holder.rival[1] else Conflict
        raise refusal(f"another blade named {holder.name} is connected; give this one its own --name")
    just_started = farm.listening_since > now - RECONNECT_SECONDS
    not_heard_since = holder.heard < farm.listening_since
    if holder.attempts and not holder.facts.pool and just_started and not_heard_since:
        raise Conflict(f"another blade named {holder.name} has tasks, and may be about to reconnect")


def enrol(farm: Farm, facts: BladeFacts) -> Blade:
    now, host = farm.steady(), hosts.named(farm, facts.host)
    blade = Blade(facts, host, next(_serials), facts.capacity, joined=now, heard=now, own_work_at=now)
    _follow_wrangler(farm, blade)
    farm.blades[facts.name] = blade
    host.blades[blade] = None
    farm.index.add_blade(blade)
    _check_silence(farm, blade)
    return blade


def _set_strays(farm: Farm, blade: Blade, strays: dict[Key, int]) -> None:
    blade.free = blade.free.less(Capacity(sum(strays.values()) - sum(blade.strays.values())))
    blade.strays = strays
    farm.index.reconsider([blade])


def report(farm: Farm, blade: Blade, key: Key, result: Result) -> None:
    """A result counts only if the attempt is this blade's and has not been superseded."""
    if attempt := blade.attempts.get(key):
        attempts.finish(farm, attempt, result)
    elif key in blade.strays:
        _set_strays(farm, blade, {other: slots for other, slots in blade.strays.items() if other != key})
    farm.tell(blade, Order("acknowledge", key))


def measure(farm: Farm, blade: Blade, metrics: dict[str, float]) -> None:
    blade.metrics = metrics
    farm.index.measured(blade)


def drain(farm: Farm, blade: Blade) -> None:
    """The blade was told to stop, or a driver wants it to."""
    blade.draining = True
    farm.index.reconsider([blade])
    farm.tell(blade, Order("dismiss"))


def retire(farm: Farm, blade: Blade) -> None:
    """From this instant it gets nothing new, so whoever takes it away cannot race with an assignment."""
    blade.retiring = True
    farm.index.reconsider([blade])


def disconnect(farm: Farm, blade: Blade) -> None:
    blade.connected = False
    if blade.draining and not blade.attempts:
        remove(farm, blade, Result(None))
    else:
        farm.index.reconsider([blade])


def remove(farm: Farm, blade: Blade, result: Result) -> None:
    """The blade is known to be gone, and `result` is what became of its attempts."""
    if farm.blades.get(blade.name) is not blade:
        return
    blade.connected = False
    for key in list(blade.attempts):
        if attempt := blade.attempts.get(key):
            attempts.finish(farm, attempt, result)
    farm.index.remove_blade(blade)
    del farm.blades[blade.name], blade.host.blades[blade]
    hosts.forget_if_unremarkable(farm, blade.host)
    farm.remember("blade", blade.name, None)
    if blade.facts.pool:  # the name of a blade that a driver started is not used again
        farm.remember("blade settings", blade.name, None)
    farm.tell(blade, Order("hang up"))


def _check_silence(farm: Farm, blade: Blade) -> None:
    if farm.blades.get(blade.name) is not blade:
        return
    settings, now = farm.settings.failures, farm.steady()
    since = max(blade.heard, farm.listening_since)
    patience = settings.heartbeat_seconds * MISSED_HEARTBEATS
    if blade.connected and now >= since + patience:
        farm.tell(blade, Order("hang up"))
        disconnect(farm, blade)
    if now < since + settings.sick_seconds:
        due = since + patience if blade.connected else min(now + patience, since + settings.sick_seconds)
        farm.timers.at(due, _check_silence, farm, blade)
        return
    blade.lost = True
    farm.index.reconsider([blade])
    message = f"blade {blade.name} was silent for {settings.sick_seconds:g} s"
    farm.record(None, HARROW, "lose", message)
    # It may still be rendering, so its driver gets time to end it before the tasks run elsewhere.
    grace = settings.lost_blade_seconds if blade.facts.pool else 0
    farm.timers.at(now + grace, remove, farm, blade, Result(None, "lost", message))


def configure(farm: Farm, blade: Blade, changes: dict[str, Any]) -> None:
    """Set `closed`, `reserved_for`, `pools` or `excluded_pools`. None goes back to what the blade or its pool says."""
    settings = farm.documents["blade settings"].get(blade.name, {}) | changes
    farm.remember("blade settings", blade.name, {k: v for k, v in settings.items() if v is not None} or None)
    farm.index.remove_blade(blade)
    _follow_wrangler(farm, blade)
    farm.index.add_blade(blade)


def _follow_wrangler(farm: Farm, blade: Blade) -> None:
    settings = farm.documents["blade settings"].get(blade.name, {})
    blade.closed, blade.reserved_for = settings.get("closed", False), settings.get("reserved_for", "")
    blade.pools, blade.excluded_pools = (
        tuple(settings[name]) if name in settings else None for name in ("pools", "excluded_pools")
    )


def eject(farm: Farm, blade: Blade, who: str) -> None:
    """Requeue everything that it runs."""
    for attempt in blade.attempts.values():
        if attempt.stopping is None:
            attempts.stop(farm, attempt, READY, f"ejected from {blade.name} by {who}")
