"""Which blades go. One that is chosen gets nothing new and finishes what it has, so no choice here costs a task."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import inf

from harrow_engine.elastic.stock import Caps, Stock
from harrow_engine.farm import attempts
from harrow_engine.farm.farm import Farm

DOUBT_SECONDS = 5  # demand flickers, so a starting blade is not given up the instant that it is not needed
PATIENCE_SECONDS = 60  # for an idle blade that seems to have work, and does not get it; the next may land elsewhere


class Shrinking:
    def __init__(
        self, farm: Farm, stocks: list[Stock], needed_at: dict[str, float], passed: Callable[[float], bool]
    ) -> None:
        """`needed_at` is when each starting tasker was last counted on."""
        self.farm, self.stocks, self.needed_at, self.passed = farm, stocks, needed_at, passed
        self.going: dict[str, Stock] = {}

    def choose(self, caps: Caps, leaving: Counter[str]) -> dict[str, Stock]:
        """`leaving` counts, by pool, those that were going already."""
        pools: dict[str, list[Stock]] = {}
        for stock in self.stocks:
            pools.setdefault(stock.bucket.pool, []).append(stock)
            self._trim(stock)
        for stocks in pools.values():
            self._enforce(stocks, stocks[0].spec.max)
        if (most := self.farm.settings.elastic.max_blades) is not None:
            self._enforce(self.stocks, most)
        for pool, stocks in pools.items():
            if caps.pools[pool] <= 0:
                going = sum(stock.bucket.pool == pool for stock in self.going.values())
                wants = {stock: stock.short for stock in stocks}
                self._make_way(wants, dict.fromkeys(stocks, 0), caps.pools[pool] + leaving[pool] + going)
        if caps.farm <= 0:
            wants = {stock: min(stock.short, caps.pools[stock.bucket.pool]) for stock in self.stocks}
            floors = {stock: stock.least for stock in self.stocks}
            self._make_way(wants, floors, caps.farm + leaving.total() + len(self.going))
        return self.going

    def _take(self, stock: Stock, name: str) -> None:
        del stock.kept[name]
        self.going[name] = stock

    def _idle_since(self, name: str) -> float:
        """Least for one that is starting, and greatest for one with work of its own."""
        if (blade := self.farm.blades.get(name)) is None:
            return -inf
        return inf if any(map(attempts.is_own_work, blade.attempts.values())) else blade.own_work_at

    def _least_useful(self, stocks: Iterable[Stock]) -> list[tuple[Stock, str]]:
        """First those that are starting, the latest first; then the longest idle; then the busy."""
        kept = [(stock, name) for stock in stocks for name in reversed(stock.kept)]
        return sorted(kept, key=lambda it: self._idle_since(it[1]))

    def _trim(self, stock: Stock) -> None:
        surplus, now = len(stock.kept) + stock.new - stock.least, self.farm.steady()
        for _, name in self._least_useful([stock]) if surplus > 0 else ():
            since, needed = self._idle_since(name), name in stock.needed
            if since == inf or not surplus:
                break
            if since > -inf:
                due = since + max(stock.max_idle_seconds, PATIENCE_SECONDS * needed)
            elif needed:
                continue
            else:
                due = self.needed_at.get(name, now) + min(stock.max_idle_seconds, DOUBT_SECONDS)
            surplus -= 1
            if self.passed(due):
                self._take(stock, name)

    def _enforce(self, stocks: list[Stock], most: int) -> None:
        """The cap has been lowered."""
        if (excess := sum(len(stock.kept) for stock in stocks) - most) > 0:
            for stock, name in self._least_useful(stocks)[:excess]:
                self._take(stock, name)

    def _make_way(self, wants: dict[Stock, int], floors: dict[Stock, int], freed: int) -> None:
        """Under a full cap, blades without work make way for buckets with work. `freed` are on their way already."""
        wants = {stock: count for stock, count in wants.items() if count > 0}
        if (lacking := sum(wants.values()) - freed) <= 0:
            return
        for stock, name in self._least_useful(stock for stock in floors if stock not in wants):
            unwanted = name not in stock.needed and self._idle_since(name) < inf
            if lacking and unwanted and len(stock.kept) > floors[stock]:
                self._take(stock, name)
                lacking, freed = lacking - 1, freed + 1
        # A bucket with no blade at all gets one from the fullest, or steady work there would starve it for good.
        for empty in [stock for stock in wants if stock.starving > -inf][max(0, freed) :]:
            donors = [it for it in floors if len(it.kept) > max(1, floors[it]) and it.priority <= empty.starving]
            if donors:
                self._take(*self._least_useful([max(donors, key=lambda it: len(it.kept))])[0])
