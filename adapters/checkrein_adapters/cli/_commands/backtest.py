"""`checkrein backtest`: what today's policy and budgets would have done to past runs."""

import time
from collections import Counter, defaultdict
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from checkrein import Store
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._comparison import STRICTER, Kind
from checkrein_adapters.cli._errors import FAILURE, CommandError
from checkrein_adapters.cli._host import reserve_stdout
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._reading import records
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._target import load_agent, load_object
from checkrein_adapters.cli._text import count, visible
from checkrein_adapters.cli._times import parse_time

if TYPE_CHECKING:
    from rich.progress import Progress

    from checkrein_adapters.cli._backtest import Backtest, Case

_VERSION = 1
_TITLES: dict[Kind, tuple[str, str]] = {
    "denied": ("Denied", "red"),
    "asked": ("Asked about", "yellow"),
    "cut_short": ("Cut short", "red"),
    "unasked": ("No longer asked about", "yellow"),
    "diverged": ("Would leave the record", "cyan"),
    "not_replayed": ("Not replayed", "magenta"),
    "unchanged": ("Unchanged", "green"),
}


def backtest(
    target: o.Target,
    since: o.Since = None,
    until: o.Until = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose runs to replay. Default: the target's name."),
    ] = None,
    owner: o.OwnerName = None,
    deps: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="What the hooks get as ctx.deps.")
    ] = None,
    examples: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many runs to show for each cause.")
    ] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="Put only JSON on stdout.")] = False,
    store: o.StoreName = None,
) -> None:
    """Replay stored runs under the agent's present policy and budgets.

    No model or tool is called. It exits with 5 if a run would be denied, asked about or cut short.
    """
    from checkrein_adapters.cli._backtest import Backtest

    first, last = parse_time("--since", since), parse_time("--until", until)
    last = time.time() if last is None else last
    document = reserve_stdout() if as_json else None
    test = Backtest(load_agent(target), deps and load_object(deps, "--deps", "name"))
    name = test.agent.name if agent is None else agent

    async def work(store: Store, screen: Screen) -> int:
        counted = await store.count(agent=name, owner=owner, since=first, until=last)
        found = records(store, agent=name, owner=owner, since=first, until=last)
        with _progress_bar() as bar:
            task = bar.add_task("Replaying", total=sum(each.runs for each in counted))
            async with aclosing(found):
                await test.add_all(store, found, partial(bar.advance, task))
        if document is not None:
            period = {"version": _VERSION, "agent": name, "since": first, "until": last}
            document.write_json(period | _results(test))
            if document.failure:
                raise CommandError(f"The output was lost: {document.failure}", FAILURE)
        if not test.counts:
            screen.say(f"No runs of {visible(name)} match, so nothing was tested.", "yellow")
        elif document is None:
            _report(screen, name, test, examples)
        return test.exit_code

    operate(store, work, migrate=False)


def _progress_bar() -> "Progress":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    notes = Screen(2)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    is_hidden = not notes.output.isatty()
    return Progress(
        *columns, console=notes.console, transient=True, redirect_stdout=False, disable=is_hidden
    )


def _report(screen: Screen, name: str, test: "Backtest", examples: int) -> None:
    total = test.counts.total()
    screen.say(
        f"{count(total, 'run')} of {visible(name)}, under digest {test.agent.digest}", "bold"
    )
    screen.say()
    rows: list[list[str | tuple[str, str]]] = [
        [(title, style if runs else ""), f"{runs:,}", f"{runs / total:.1%}"]
        for kind, (title, style) in _TITLES.items()
        if (runs := test.counts[kind]) or kind in (*STRICTER, "unchanged")
    ]
    screen.table([["Now", "Runs", "Share"], *rows], right=2)
    screen.say("Changes to quotas, previews and spend limits are not tested.", "dim")
    if test.by_digest.keys() != {test.agent.digest}:
        screen.say()
        screen.table(
            [["Ran under", "Runs", "Denied", "Asked", "Cut short"], *_deploys(test)], right=4
        )
    causes: defaultdict[tuple[Kind, str], list[Case]] = defaultdict(list)
    for case in test.cases:
        causes[case.kind, case.cause].append(case)
    for kind, cause in sorted(causes, key=lambda k: ([*_TITLES].index(k[0]), -len(causes[k]))):
        (title, style), cases = _TITLES[kind], causes[kind, cause]
        screen.say(f"\n{title}: {visible(cause)} ({count(len(cases), 'run')})", f"bold {style}")
        for case in cases[:examples]:
            reference = "" if case.reference is None else f" ({case.reference})"
            was = "" if case.reason is None else f", was {case.reason}"
            screen.say(visible(case.run_id + reference + was), lead=Text("  "))
            if case.detail:
                screen.say(visible(case.detail), "dim", lead=Text("    "))


def _deploys(test: "Backtest") -> list[list[str]]:
    names = {"": "no digest", test.agent.digest: f"{test.agent.digest} (this)"}
    return [
        [visible(names.get(digest, digest)), *(f"{n:,}" for n in amounts)]
        for digest, counts in sorted(test.by_digest.items(), key=lambda item: -item[1].total())
        for amounts in [(counts.total(), *(counts[kind] for kind in STRICTER))]
    ]


def _results(test: "Backtest") -> dict[str, object]:
    def tally(counts: Counter[Kind]) -> dict[str, int]:
        return {"runs": counts.total()} | {kind: counts[kind] for kind in _TITLES}

    return {
        "agent_digest": test.agent.digest,
        "counts": tally(test.counts),
        "by_digest": {digest: tally(counts) for digest, counts in test.by_digest.items()},
        "cases": test.cases,
    }
