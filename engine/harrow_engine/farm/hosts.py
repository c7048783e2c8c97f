"""Hosts that get no work: closed by a wrangler, or benched for failing tasks that others can do."""

from collections.abc import Iterable

from harrow_engine.farm.farm import HARROW, Farm
from harrow_engine.state.blade import Host

TOGETHER_SECONDS = 60  # hosts that fail this close in time have a cause in common


def named(farm: Farm, name: str) -> Host:
    if name not in farm.hosts:
        host = farm.hosts[name] = Host(name, **farm.documents["host"].get(name, {}))
        if host.benched_until:
            farm.timers.at(host.benched_until, _end_bench, farm, host)
    return farm.hosts[name]


def forget_if_unremarkable(farm: Farm, host: Host) -> None:
    if not (host.blades or host.closed or host.benched_until or host.strikes):
        farm.hosts.pop(host.name, None)


def set_closed(farm: Farm, name: str, closed: bool) -> None:
    """Reopening also ends a bench."""
    host = named(farm, name)
    host.closed = closed
    if not closed:
        host.benched_until = host.strikes = 0
    _changed(farm, host)


def note_success(farm: Farm, host: Host, failed_on: Iterable[str]) -> None:
    """Only a success elsewhere counts against a host, so a job that fails everywhere benches nobody.

    Nor does an outage, after which the hosts that succeed are those that were failing too.
    """
    host.strikes = 0
    settings = farm.settings.failures
    for suspect in (named(farm, name) for name in failed_on if name != host.name and settings.bench_after):
        together = host.failed_at and host.failed_at >= suspect.failed_at - TOGETHER_SECONDS
        suspect.strikes += not (suspect.benched_until or together)
        if suspect.strikes >= settings.bench_after:
            farm.record(None, HARROW, "bench", f"host {suspect.name}: tasks that failed there succeeded elsewhere")
            suspect.strikes, suspect.benched_until = 0, farm.steady() + settings.bench_seconds
            farm.timers.at(suspect.benched_until, _end_bench, farm, suspect)
            _changed(farm, suspect)


def _end_bench(farm: Farm, host: Host) -> None:
    if 0 < host.benched_until <= farm.steady():
        host.benched_until = 0
        _changed(farm, host)


def _changed(farm: Farm, host: Host) -> None:
    facts = {"closed": host.closed, "benched_until": host.benched_until}
    farm.remember("host", host.name, facts if any(facts.values()) else None)
    farm.index.reconsider(host.blades)
    forget_if_unremarkable(farm, host)
