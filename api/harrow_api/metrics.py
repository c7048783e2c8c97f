"""/metrics, for Prometheus. Gauges are worked out when they are read, so dispatch pays only for a few counts.

No label holds a job, an owner, a branch or a blade.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from harrow import replies
from harrow.resources.job import Phase
from harrow_api.access import USERS
from harrow_api.native.blades import blade_state
from harrow_api.native.usage import load_of
from harrow_api.services import Services
from harrow_engine import listing
from harrow_engine.elastic.planner import TaskerState
from harrow_engine.farm import faults
from harrow_engine.farm.changes import Changes
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, ERROR, READY
from harrow_engine.logs.condition import Level

router = APIRouter(dependencies=[USERS], tags=["probes"])

MAX_LABEL_VALUES = 100
OTHER = "(other)"  # no resource can have this name
_OUTCOMES = "succeeded", "failed", "lost", "stopped", "deferred"
_QUICK = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
_SLOW = 0.1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600


class Metrics(Collector):
    def __init__(self, services: Services) -> None:
        self._services, self._farm = services, services.farm
        self.registry = registry = CollectorRegistry()
        self._started = 0
        self._ended = dict.fromkeys(_OUTCOMES, 0)
        self._dispatch = Histogram(
            "harrow_dispatch_delay_seconds",
            "From choosing a batch of tasks to sending them to their blades.",
            buckets=_QUICK,
            registry=registry,
        )
        self._wait = Histogram(
            "harrow_job_wait_seconds", "From a job's submission to its first task.", buckets=_SLOW, registry=registry
        )
        self._commit = Histogram(
            "harrow_store_commit_seconds", "Time to make one batch durable.", buckets=_QUICK, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)
        services.engine.observers.append(self._count)

    def _count(self, changes: Changes) -> None:
        if changes.attempts or changes.jobs or changes.tasks or changes.documents or changes.events:
            self._commit.observe(self._services.engine.writer.last_seconds)
        chosen = None
        for attempt in changes.attempts:
            if attempt.ended is not None:
                # It may have ended while this batch was written; then the next batch has it too.
                self._ended[attempt.outcome] += attempt not in self._farm.changes.attempts
            elif attempt.stopping is None:
                self._started += 1
                chosen = chosen or attempt.started
                if attempt.started == attempt.job.started:
                    self._wait.observe(attempt.started - attempt.job.submitted)
        if chosen:
            self._dispatch.observe(self._farm.now() - chosen)

    def collect(self) -> Iterator[Metric]:
        farm, load = self._farm, load_of(self._farm)
        farm.index.refresh()
        yield CounterMetricFamily("harrow_attempts_started", "Attempts sent to blades.", self._started)
        yield _counter("harrow_attempts_ended", "Attempts that ended.", "outcome", self._ended)
        yield _by("harrow_jobs", "Jobs.", "phase", dict.fromkeys(get_args(Phase), 0) | listing.count_all(farm))
        states = _tally(map(blade_state, farm.blades.values()), get_args(replies.BladeState))
        yield _by("harrow_blades", "Blades that have joined.", "state", states)
        yield GaugeMetricFamily("harrow_slots", "Slots of blades that are connected or run something.", load["slots"])
        yield GaugeMetricFamily("harrow_slots_busy", "Slots that tasks take.", load["busySlots"])
        failing = bool(self._services.engine.store_trouble)
        yield GaugeMetricFamily("harrow_store_failing", "1 while the store cannot be written.", failing)
        aside = sum(1 for _ in faults.all_aside(farm))
        yield GaugeMetricFamily("harrow_set_aside", "Jobs, blades and policy that a fault has set aside.", aside)
        yield from self._logs()
        yield from self._queues()
        yield from self._limits()
        yield from self._pools()

    def _logs(self) -> Iterator[Metric]:
        logs = self._services.engine.logs
        level, _, room = logs.condition
        yield GaugeMetricFamily("harrow_log_volume_bytes", "The size of the volume of the logs.", room.size)
        yield GaugeMetricFamily("harrow_log_volume_free_bytes", "Free there, with the store's reserve.", room.free)
        yield GaugeMetricFamily("harrow_log_volume_low", "1 while it is low on room, or worse.", level >= Level.LOW)
        yield GaugeMetricFamily("harrow_logs_cut", "1 while logs are cut or lost.", level >= Level.CUTTING)
        yield CounterMetricFamily("harrow_log_dropped_bytes", "Output that could not be stored.", logs.dropped_bytes)

    def _queues(self) -> Iterator[Metric]:
        jobs, policy = self._farm.unfinished, self._farm.policy
        counts = {state.word: sum(job.counts[state] for job in jobs) for state in (BLOCKED, READY, ACTIVE, ERROR)}
        yield _by("harrow_tasks", "Tasks of unfinished jobs.", "state", counts)
        for field, known in ("tier", policy.tiers), ("pool", policy.pools):
            ready = Counter(dict.fromkeys(known, 0))
            for job in jobs:
                name = getattr(job.spec, field)
                ready[name if name in known else OTHER] += 0 if job.spec.paused else job.counts[READY]
            yield _by(f"harrow_{field}_ready_tasks", "Ready tasks of jobs that are not paused.", field, ready)
        paused = {name: tier.paused for name, tier in policy.tiers.items()}
        yield _by("harrow_tier_paused", "1 while the tier is paused.", "tier", paused)

    def _limits(self) -> Iterator[Metric]:
        specs, now = self._farm.policy.limits, self._farm.now()
        used = {limit.name: limit.used() + limit.outside(now) for limit in map(self._farm.index.limit, specs)}
        yield _by("harrow_limit_in_use", "In use, in the farm and outside it.", "limit", used)
        caps = {name: spec.max for name, spec in specs.items() if spec.max is not None}
        yield _by("harrow_limit_max", "The most that may be in use.", "limit", caps)

    def _pools(self) -> Iterator[Metric]:
        planner = self._services.planner
        states = (state for plan in planner.plans.values() for state in plan.states.values())
        yield _by("harrow_elastic_blades", "Blades that pools started.", "state", _tally(states, get_args(TaskerState)))
        none = {bucket.pool: 0 for bucket in planner.plans}
        failing = none | {bucket.pool: 1 for bucket, plan in planner.plans.items() if plan.trouble}
        yield _by("harrow_pool_launch_failing", "1 while the pool's blades fail to start.", "pool", failing)
        yield _counter("harrow_launches", "Blades asked for.", "pool", none | planner.launches)
        yield _counter("harrow_launch_failures", "Launches that failed.", "pool", none | planner.launch_failures)


def _tally(found: Iterable[str], always: Iterable[str]) -> dict[str, int]:
    return dict.fromkeys(always, 0) | Counter(found)


def _bounded(values: Mapping[str, float]) -> Iterable[tuple[str, float]]:
    """The first names in order, and the sum of the rest."""
    bounded: dict[str, float] = {}
    for place, name in enumerate(sorted(values)):
        label = name if place < MAX_LABEL_VALUES else OTHER
        bounded[label] = bounded.get(label, 0) + values[name]
    return bounded.items()


def _by(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=[label]), values)


def _counter(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in _bounded(values):
        family.add_metric([label], value)
    return family


@router.get("/metrics", response_class=Response)
async def get_metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def mount(app: FastAPI, services: Services) -> None:
    app.state.metrics = Metrics(services)
    app.include_router(router)
