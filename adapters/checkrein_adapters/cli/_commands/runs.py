"""`checkrein runs`: the runs in a store, the newest first."""

import time
from contextlib import aclosing
from typing import Annotated

import typer

from checkrein import StopReason, Store
from checkrein.stores import RunRecord, Search
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import CommandError, reporting
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._reading import records
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._timeline import reason_style
from checkrein_adapters.cli._times import parse_time, span

_RUNNING = "running"
_REACH = (
    f"Words are looked for only in the newest {Search.RECENT_RUNS:,} runs that match the options, "
    "and only if no run has the text as its id, reference or conversation. "
    "Text in double quotes is always looked for in prompts."
)
_STYLES = {str(reason): reason_style(reason) for reason in StopReason} | {_RUNNING: "cyan"}


def runs(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TEXT...",
            help="A run's id or short id, a reference, a conversation, or words of a prompt.",
        ),
    ] = None,
    reason: Annotated[
        str | None,
        typer.Option("--reason", metavar="REASON", help="Only this stop reason, or running."),
    ] = None,
    agent: o.AgentName = None,
    owner: o.OwnerName = None,
    since: o.Since = None,
    until: o.Until = None,
    limit: o.Limit = 50,
    after: o.After = None,
    as_json: o.AsJsonLines = False,
    store: o.StoreName = None,
) -> None:
    """List runs, the newest first, or search them.

    Words of a prompt are looked for among the newest 10,000 runs that match the options.
    """
    if reason is not None and reason not in _STYLES:
        raise CommandError(f"--reason must be one of: {', '.join(_STYLES)}")
    first, last = parse_time("--since", since), parse_time("--until", until)
    with reporting(ValueError):
        text = Search(o.as_text(" ".join(words or ())) or "").text

    async def work(store: Store, screen: Screen) -> int:
        found = records(
            store,
            text,
            status="running" if reason == _RUNNING else None,
            reason=None if reason == _RUNNING else reason,
            agent=agent,
            owner=owner,
            since=first,
            until=last,
            after=after,
        )
        rows, listed, previous, more = [], 0, "", False
        async with aclosing(found):
            async for record in found:
                if more := listed == limit:
                    break
                listed, previous = listed + 1, record.run_id
                stored = await store.load(record.run_id)
                orphaned = stored is not None and stored.orphaned
                reference = stored.labels.reference if stored and stored.labels else None
                if as_json:
                    screen.output.write_json(_document(record, orphaned, reference))
                else:
                    rows.append((*_row(record, orphaned), visible(reference or "")))
        if rows:
            last_column = "Reference" if any(row[-1] for row in rows) else ""
            screen.table([("Run", "Age", "State", "Agent", last_column), *rows])
        elif not as_json:
            screen.say("No runs match.")
        if more:
            Screen(2).write(f"There are more: add --after {visible(previous)}\n")
        elif text:
            Screen(2).say(_REACH, "dim")
        return 0

    operate(store, work)


def _row(record: RunRecord, orphaned: bool) -> tuple[str | tuple[str, str], ...]:
    state = "orphaned" if orphaned else record.reason or _RUNNING
    age = span(time.time() - record.started_at)
    styled = visible(state), _STYLES.get(state, "red")
    return visible(record.run_id), age, styled, visible(record.agent)


def _document(record: RunRecord, orphaned: bool, reference: str | None) -> dict[str, object]:
    names = "run_id", "agent", "owner", "status", "reason", "started_at", "updated_at"
    return {name: getattr(record, name) for name in names} | {
        "orphaned": orphaned,
        "reference": reference,
    }
