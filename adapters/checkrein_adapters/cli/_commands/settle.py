"""`checkrein unsettled` and `settle`: the effects of unknown fate, and what became of them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from enum import StrEnum
from typing import Annotated

import typer

from checkrein import Runtime, Store, UnknownRun, UnsettledEffect
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._calls import show_arguments, show_ids
from checkrein_adapters.cli._errors import REFUSED, reporting
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._reading import load
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._timeline import Timeline
from checkrein_adapters.cli._times import moment

_ADVICE = "Find out what happened, then: checkrein settle RUN CALL applied, or not-applied."


class Finding(StrEnum):
    APPLIED = "applied"
    NOT_APPLIED = "not-applied"


def unsettled(
    agent: o.AgentName = None,
    owner: o.OwnerName = None,
    limit: o.Limit = 20,
    after: o.After = None,
    as_json: o.AsJsonLines = False,
    store: o.StoreName = None,
) -> None:
    """List the effects that ended runs left unknown."""

    async def work(store: Store, screen: Screen) -> int:
        listed, previous = 0, ""
        async with aclosing(_unknown(store, agent, owner, after)) as effects:
            async for effect in effects:
                if effect.run_id != previous and listed == limit:
                    Screen(2).write(f"There are more: add --after {visible(previous)}\n")
                    break
                listed, previous = listed + (effect.run_id != previous), effect.run_id
                screen.output.write_json(effect) if as_json else _show(screen, effect)
        if not as_json:
            screen.say(_ADVICE if listed else "No effect is unknown.")
        return 0

    operate(store, work)


async def _unknown(
    store: Store, agent: str | None, owner: str | None, after: str | None
) -> AsyncGenerator[UnsettledEffect, None]:
    runtime, last = Runtime(store=store), None
    if after is not None:  # no call id comes before an empty one
        started_at = (await load(store, after)).record.started_at
        last = UnsettledEffect(after, "", "", {}, "", None, started_at)
    while page := await runtime.unsettled(agent=agent, owner=owner, before=last):
        for last in page:
            yield last


def _show(screen: Screen, effect: UnsettledEffect) -> None:
    show_ids(screen, effect.run_id, effect.call_id, effect.agent, effect.owner)
    screen.field("Started", moment(effect.started_at))
    show_arguments(screen, effect.tool, effect.arguments)
    screen.say()


def settle(
    run_id: o.RunId,
    call_id: o.CallId,
    finding: Annotated[Finding, typer.Argument(metavar="FINDING", help="applied or not-applied.")],
    by: o.By = None,
    store: o.StoreName = None,
) -> None:
    """Record whether an unknown effect was applied."""
    name, applied = o.person(by), finding is Finding.APPLIED

    async def work(store: Store, screen: Screen) -> int:
        async with Runtime(store=store) as runtime:
            with reporting(UnknownRun, ValueError, code=REFUSED):
                outcome = await runtime.settle(run_id, call_id, applied=applied, by=name)
        Timeline(screen, stored=True).list_effects(outcome.effects)
        return 0

    operate(store, work)
