"""Decides, for each bucket, how many blades to start and which to take away. No I/O.

A *tasker* is a blade as its driver knows it, from the request to its end, connected or not.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Literal, get_args

from harrow.resources.pool import Blades
from harrow_engine.elastic.demand import Demand
from harrow_engine.elastic.hooks.answers import BucketOptions
from harrow_engine.elastic.shrinking import Shrinking
from harrow_engine.elastic.sizes import Bucket, elastic_pools, sizes_of, smallest_fit
from harrow_engine.elastic.stock import Caps, Stock
from harrow_engine.farm import blades
from harrow_engine.farm.farm import Farm
from harrow_engine.scheduler import rules
from harrow_engine.state.blade import Blade
from harrow_engine.state.capacity import Capacity
from harrow_engine.why import summary

HOST_MEMORY_SECONDS = 3600

TaskerState = Literal["starting", "idle", "busy", "draining", "sick"]


@dataclass
class Tasker:
    name: str  # the name under which its blade connects
    bucket: Bucket
    requested: float
    outdated: bool = False  # started from an older spec of its pool
    leaving: bool = False  # already told to go
    failed: bool = False  # it will never connect


@dataclass
class Trouble:
    """Why a bucket's launches fail."""

    reason: str
    message: str
    repeats: int  # of this reason
    since: float
    retry_at: float
    setup: object  # what was in force; a change to it may be the cure

    @property
    def in_a_row(self) -> str:
        return f" ({self.repeats + 1} times in a row)" if self.repeats else ""


@dataclass
class Plan:
    launch: int = 0
    keep: list[str] = field(default_factory=list)
    retire: list[str] = field(default_factory=list)  # these get nothing new; end each without costing a running task
    lost: list[str] = field(default_factory=list)  # end these at once
    slow: list[str] = field(default_factory=list)  # these have taken long to connect
    states: dict[str, TaskerState] = field(default_factory=dict)
    ready_tasks: int = 0
    owners: int = 0
    reason: str = ""  # why no more are launched, although tasks are ready
    trouble: Trouble | None = None

    def counts(self) -> dict[str, int]:
        """How many taskers are in each state."""
        found = Counter(self.states.values())
        return {state: found[state] for state in get_args(TaskerState)}


class Planner:
    def __init__(self, farm: Farm) -> None:
        self.farm = farm
        self.plans: dict[Bucket, Plan] = {}  # the latest
        self.troubles: dict[Bucket, Trouble] = {}
        self.launches: Counter[str] = Counter()  # by pool, since the server started
        self.launch_failures: Counter[str] = Counter()
        self.launch_seconds: dict[Bucket, float] = {}  # how long the latest blade took from request to connection
        self.unreported: deque[tuple[Bucket, Trouble]] = deque()
        self.options: defaultdict[Bucket, BucketOptions] = defaultdict(BucketOptions)  # from the site's hook
        self.next_change = inf  # when the last plan goes stale even if nothing happens
        self._hosts: defaultdict[str, dict[str, float]] = defaultdict(dict)  # by pool: when each was last seen
        self._seen: dict[Bucket, tuple[Blades, Capacity]] = {}  # what the last blade from a spec really had
        self._needed_at: dict[str, float] = {}  # for each starting tasker: when work was last waiting for it
        self._needed: set[str] = set()  # by the latest plan

    def launch_failed(self, bucket: Bucket, reason: str, message: str) -> Trouble:
        """Back off. Failures of blades that were launched together count as one."""
        now, settings, old = self.farm.steady(), self.farm.settings.elastic, self.troubles.get(bucket)
        if old and now < old.retry_at:
            return old
        repeats = old.repeats + 1 if old and old.reason == reason else 0
        pause = min(settings.max_backoff_seconds, 2 * (old.retry_at - old.since) if old else settings.backoff_seconds)
        self.troubles[bucket] = trouble = Trouble(reason, message, repeats, now, now + pause, self._setup(bucket))
        self.launch_failures[bucket.pool] += 1
        self.unreported.append((bucket, trouble))
        return trouble

    def recovered(self, bucket: Bucket, reason: str) -> None:
        """For a trouble that ends otherwise than by a blade connecting."""
        if bucket in self.troubles and self.troubles[bucket].reason == reason:
            del self.troubles[bucket]

    def hold_back(self, bucket: Bucket, count: int, reason: str, seconds: float) -> None:
        """Launch only `count` by the latest plan, and plan again within `seconds`."""
        self.plans[bucket].launch = count
        self.plans[bucket].reason = self.farm.launch_notes[bucket] = reason
        self._passed(self.farm.steady() + seconds)

    def plan(self, taskers: Iterable[Tasker]) -> dict[Bucket, Plan]:
        """The blades that it lists under `retire` get nothing new from this instant."""
        farm, self.next_change = self.farm, inf
        farm.index.refresh()
        stocks = {stock.bucket: stock for stock in self._empty_stocks()}
        plans: defaultdict[Bucket, Plan] = defaultdict(Plan, {bucket: Plan() for bucket in stocks})
        for tasker in sorted(taskers, key=lambda tasker: tasker.requested):
            self._take_stock(tasker, plans[tasker.bucket], stocks.get(tasker.bucket))
        self.troubles = {bucket: it for bucket, it in self.troubles.items() if it.setup == self._setup(bucket)}
        present: Counter[str] = Counter()
        leaving: Counter[str] = Counter()
        for bucket, plan in plans.items():
            plan.trouble = self.troubles.get(bucket)
            present[bucket.pool] += len(plan.states)
            leaving[bucket.pool] += len(plan.retire) + len(plan.lost)
        for bucket, stock in stocks.items():
            stock.allowance = self._allowance(plans[bucket], stock)
        caps = Caps(stocks.values(), present, farm.settings.elastic.max_blades)
        Demand(farm, stocks, caps, {pool: self._known_hosts(pool) for pool in caps.pools}).estimate()
        self._note_needs(stocks.values())
        shrinking = Shrinking(farm, list(stocks.values()), self._needed_at, self._passed)
        for name, stock in shrinking.choose(caps, leaving).items():
            self._retire(plans[stock.bucket], name)
        for bucket, stock in stocks.items():
            caps.add(stock, max(0, min(stock.least - len(stock.kept) - stock.new, caps.left(stock))))
            plan = plans[bucket]
            plan.launch, plan.keep = stock.new, list(stock.kept)
            plan.ready_tasks, plan.owners = stock.ready_tasks, len(stock.owners)
            plan.reason = self._reason(plan, stock, caps)
        farm.launch_notes = {bucket: plan.reason for bucket, plan in plans.items() if plan.reason}
        farm.failing_launches = set(self.troubles)
        self.plans = dict(plans)
        return self.plans

    def _setup(self, bucket: Bucket) -> object:
        pool = self.farm.policy.pools.get(bucket.pool)
        return pool and pool.blades, self.farm.settings.elastic, self.options[bucket]

    def _empty_stocks(self) -> Iterator[Stock]:
        for pool, spec in elastic_pools(self.farm.policy).items():
            sizes = sizes_of(spec)
            for size, capacity in sizes.items():
                bucket = Bucket(pool, size)
                seen, options = self._seen.get(bucket), self.options[bucket]
                yield Stock(
                    bucket,
                    spec,
                    seen[1] if seen and seen[0] == spec else capacity,
                    spec.min if size == smallest_fit(sizes, Capacity(1)) else 0,
                    spec.max_idle_seconds if options.max_idle_seconds is None else options.max_idle_seconds,
                    spec.max_life_seconds if options.max_life_seconds is None else options.max_life_seconds,
                )

    def _known_hosts(self, pool: str) -> list[str]:
        hosts = self._hosts[pool]
        if hosts and self._passed(min(hosts.values()) + HOST_MEMORY_SECONDS):
            oldest = self.farm.steady() - HOST_MEMORY_SECONDS
            self._hosts[pool] = {host: seen for host, seen in hosts.items() if seen > oldest}
        return list(self._hosts[pool])

    def _passed(self, time: float) -> bool:
        """If it has not, the plan goes stale then."""
        if self.farm.steady() >= time:
            return True
        self.next_change = min(self.next_change, time)
        return False

    def _take_stock(self, tasker: Tasker, plan: Plan, stock: Stock | None) -> None:
        name, blade = tasker.name, self.farm.blades.get(tasker.name)
        plan.states[name] = _state(tasker, blade)
        if blade and blade.lost:
            plan.lost.append(name)
        elif (
            stock is None
            or tasker.outdated
            or tasker.failed
            or plan.states[name] == "draining"
            # Life counts from the connection, since a blade may have been queued for longer than that.
            or (blade and stock.max_life_seconds and self._passed(blade.joined + stock.max_life_seconds))
        ):
            self._retire(plan, name)
        elif blade is None:
            stock.kept[name] = None
            stock.coming.add(name, stock.capacity)
            if self._passed(tasker.requested + self.farm.settings.elastic.slow_launch_seconds):
                plan.slow.append(name)
        else:
            stock.kept[name] = None
            self._hosts[tasker.bucket.pool][blade.host.name] = self.farm.steady()
            if tasker.requested >= self.farm.listening_since:  # a restart forgets when older ones connected
                self.launch_seconds[tasker.bucket] = max(0, blade.joined - tasker.requested)
            stock.capacity = blade.facts.capacity
            self._seen[tasker.bucket] = stock.spec, stock.capacity
            if (trouble := self.troubles.get(tasker.bucket)) and blade.joined > trouble.since:
                del self.troubles[tasker.bucket]
            if blade.free.slots > 0 and self._is_open(blade):
                (stock.busy if blade.attempts else stock.idle).add(name, blade.free)

    def _is_open(self, blade: Blade) -> bool:
        if not blade.connected:  # it is expected back for a while, as all are after a restart of the engine
            since = max(blade.heard, self.farm.listening_since)
            return not self._passed(since + self.farm.settings.elastic.slow_launch_seconds)
        return not (rules.blade_obstacle(blade) or blade.reserved_for or blade.pools or blade.excluded_pools)

    def _allowance(self, plan: Plan, stock: Stock) -> int:
        most = stock.spec.max_pending
        if plan.trouble:  # after a pause, one blade finds out whether it is over
            most = min(most, int(self._passed(plan.trouble.retry_at)))
        return max(0, most - sum(state == "starting" for state in plan.states.values()))

    def _note_needs(self, stocks: Iterable[Stock]) -> None:
        """One that the last plan counted on was needed until now."""
        now, before, stocks = self.farm.steady(), self._needed, list(stocks)
        starting = [name for stock in stocks for name in stock.kept if name not in self.farm.blades]
        self._needed_at = {name: now if name in before else self._needed_at.get(name, now) for name in starting}
        self._needed = {name for stock in stocks for name in stock.needed}

    def _retire(self, plan: Plan, name: str) -> None:
        plan.retire.append(name)
        plan.states[name] = "draining"
        if (blade := self.farm.blades.get(name)) and not blade.retiring:
            blades.retire(self.farm, blade)

    def _reason(self, plan: Plan, stock: Stock, caps: Caps) -> str:
        if plan.trouble and (stock.ready_tasks or len(stock.kept) < stock.least):
            return f"its blades fail to start: {plan.trouble.message}"
        note = f" ({message})" if (message := self.options[stock.bucket].message) else ""
        if stock.unserved and caps.pools[stock.bucket.pool] <= 0:
            return f"it is at its max of {stock.spec.max} blades"
        if stock.short:
            return f"the farm is at its maxBlades of {self.farm.settings.elastic.max_blades}"
        if stock.unserved:
            return f"it already has its maxPending of {stock.spec.max_pending} blades starting{note}"
        if plan.launch or not stock.ready_tasks:
            return ""
        if "starting" in plan.states.values():
            return f"enough blades are already starting{note}"
        return summary(stock.held_back) if stock.held_back else "it has blades for all that may start"


def _state(tasker: Tasker, blade: Blade | None) -> TaskerState:
    if tasker.leaving or (blade and (blade.retiring or blade.draining)):
        return "draining"
    if blade is None:
        return "starting"
    return "sick" if blade.lost or not blade.connected else "busy" if blade.attempts else "idle"
