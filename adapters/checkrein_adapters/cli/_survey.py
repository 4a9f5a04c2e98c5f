"""What each agent's runs used, gathered from the ledger in memory that does not grow with them."""

import math
from collections import Counter, defaultdict
from contextlib import aclosing
from datetime import date
from decimal import ROUND_CEILING, Context

from checkrein import Budget, StopReason, Store, events
from checkrein.stores import RunRecord
from checkrein_adapters._percentiles import Percentiles
from checkrein_adapters.cli._reading import decode_event, records

LIMITS = "turns", "tool_calls", "tokens", "cost", "seconds"
ENOUGH_RUNS = 30


def _round_up(value: float, digits: int) -> float:
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{value:.12g}"))


class Spread(Percentiles):
    """Amounts, counted by their first three digits and so at most 1% too high."""

    def __init__(self) -> None:
        super().__init__(lambda amount: _round_up(amount, 3))

    def summary(self) -> dict[str, float]:
        return {f"p{p}": self.percentile(p) for p in (50, 90, 99)} | {"max": self.highest}


class Survey:
    """One agent's ended runs. Days are those on which they started, in local time."""

    def __init__(self) -> None:
        self.ended: Counter[date] = Counter()
        self.exhausted: Counter[date] = Counter()
        self.limits: Counter[str] = Counter()
        self.completed = 0
        self.used = {limit: Spread() for limit in LIMITS}
        self.observed = self.observed_completed = 0
        self.observed_limits: Counter[str] = Counter()

    def add(self, record: RunRecord, trace: list[events.Event]) -> None:
        stops = [event for event in trace if isinstance(event, events.RunStopped)]
        if not stops:  # it was pruned a moment ago
            return
        stop, day = stops[-1], date.fromtimestamp(record.started_at)
        self.ended[day] += 1
        if completed := stop.reason is StopReason.COMPLETED:
            self.completed += 1
            for limit, spread in self.used.items():
                spread.add(getattr(stop.usage, limit))
        elif stop.reason is StopReason.BUDGET_EXHAUSTED:
            self.exhausted[day] += 1
            self.limits[str(stop.limit)] += 1
        if passed := {event.limit for event in trace if isinstance(event, events.BudgetExceeded)}:
            self.observed += 1
            self.observed_completed += completed
            self.observed_limits.update(sorted(passed))

    def suggestion(self) -> Budget | None:
        if self.completed < ENOUGH_RUNS:
            return None
        ample = {k: _round_up(2 * spread.percentile(99), 2) for k, spread in self.used.items()}
        return Budget(
            turns=math.ceil(ample["turns"]) + 1,  # the last turn can only report
            tool_calls=max(math.ceil(ample["tool_calls"]), 2),
            tokens=max(math.ceil(ample["tokens"]), 2000),
            # A model without a price costs nothing, and cannot have a cost budget.
            cost=ample["cost"] or _round_up(2 * self.used["cost"].highest, 2) or None,
            seconds=max(math.ceil(ample["seconds"]), 10),
        )


async def survey(
    store: Store, *, agent: str | None, since: float | None, until: float | None
) -> dict[str, Survey]:
    surveys: defaultdict[str, Survey] = defaultdict(Survey)
    async with aclosing(records(store, agent=agent, since=since, until=until)) as found:
        async for record in found:
            if record.status in ("ended", "expired"):
                trace = [
                    decode_event(record.run_id, line)
                    for line in await store.events(record.run_id)
                    if b'"run_stopped"' in line or b'"budget_exceeded"' in line
                ]
                surveys[record.agent].add(record, trace)
    return {name: found for name, found in surveys.items() if found.ended}
