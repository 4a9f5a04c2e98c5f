"""`checkrein budgets`: what runs really use, and the budget that this suggests."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date, timedelta

from checkrein import Budget, Store
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._survey import ENOUGH_RUNS, LIMITS, Survey, survey
from checkrein_adapters.cli._text import count, visible
from checkrein_adapters.cli._times import parse_time

_MOST_PERIODS = 14
_PERIODS: dict[str, Callable[[date], str]] = {
    "Day": str,
    "Week of": lambda day: str(day - timedelta(day.weekday())),
    "Month": lambda day: f"{day:%Y-%m}",
}


def budgets(
    agent: o.AgentName = None,
    since: o.Since = None,
    until: o.Until = None,
    as_json: o.AsJsonLines = False,
    store: o.StoreName = None,
) -> None:
    """Suggest each agent's budget from what its runs used."""
    first, last = parse_time("--since", since), parse_time("--until", until)

    async def work(store: Store, screen: Screen) -> int:
        surveys = await survey(store, agent=agent, since=first, until=last)
        for number, (name, found) in enumerate(sorted(surveys.items())):
            if as_json:
                screen.output.write_json(_document(name, found))
                continue
            if number:
                screen.say()
            _report(screen, name, found)
        if not surveys and not as_json:
            screen.say("No ended runs match.")
        return 0

    operate(store, work)


def _report(screen: Screen, name: str, found: Survey) -> None:
    ended = found.ended.total()
    screen.say(
        f"{visible(name)}: {count(ended, 'ended run')}, {found.completed:,} completed", "bold"
    )
    screen.say("-" * min(screen.width, 80), "dim")
    if found.completed:
        rows = [[limit, *map(_number, found.used[limit].summary().values())] for limit in LIMITS]
        screen.table([["Completed runs", "p50", "p90", "p99", "max"], *rows], right=4)
        screen.say()
    if (budget := found.suggestion()) is None:
        screen.say(f"Too little data to suggest a budget: that takes {ENOUGH_RUNS} completed runs.")
    else:
        screen.say("Suggested, from twice the p99, with a turn for the report:")
        screen.write("  ", (_as_python(budget), "bold"), "\n")
        if found.exhausted.total() > ended / 100:
            screen.say("Runs that ran out of budget are not in these figures, and may need more.")
    screen.say()
    screen.table(_exhaustion(found), right=3)
    if found.limits:
        screen.say(f"What ran out: {_tally(found.limits)}.")
    if found.observed:
        screen.say(
            f"\nThe observe-only budget would have stopped {count(found.observed, 'run')} "
            f"({found.observed / ended:.1%}), of which {found.observed_completed:,} completed. "
            f"Limits passed: {_tally(found.observed_limits)}."
        )
    else:
        screen.say("\nNo run went past an observe-only budget.")


def _exhaustion(found: Survey) -> list[list[str]]:
    """By day, week or month: the first that gives a short table."""
    short = (t for t, of in _PERIODS.items() if len(set(map(of, found.ended))) <= _MOST_PERIODS)
    title = next(short, "Month")
    days: defaultdict[str, list[date]] = defaultdict(list)
    for day in sorted(found.ended):
        days[_PERIODS[title](day)].append(day)
    rows = [[title, "Ended", "budget_exhausted", "Rate"]]
    for period, its_days in days.items():
        ended = sum(found.ended[day] for day in its_days)
        exhausted = sum(found.exhausted[day] for day in its_days)
        rows.append([period, f"{ended:,}", f"{exhausted:,}", f"{exhausted / ended:.1%}"])
    return rows


def _document(name: str, found: Survey) -> dict[str, object]:
    return {
        "agent": name,
        "ended": found.ended.total(),
        "completed": found.completed,
        "usage": {k: v.summary() for k, v in found.used.items()} if found.completed else None,
        "suggested": found.suggestion(),
        "days": [
            {"day": day, "ended": ended, "budget_exhausted": found.exhausted[day]}
            for day, ended in sorted(found.ended.items())
        ],
        "exhausted_limits": dict(found.limits),
        "observed": {
            "runs": found.observed,
            "completed": found.observed_completed,
            "limits": dict(found.observed_limits),
        },
    }


def _as_python(budget: Budget) -> str:
    values = {limit: getattr(budget, limit) for limit in LIMITS}
    return f"Budget({', '.join(f'{k}={v:_}' for k, v in values.items() if v is not None)})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _tally(limits: Counter[str]) -> str:
    return ", ".join(f"{limit} in {count(runs, 'run')}" for limit, runs in limits.most_common())
