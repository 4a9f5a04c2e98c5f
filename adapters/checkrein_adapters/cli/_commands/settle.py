"""`checkrein settle`: record what became of an unknown effect."""

from enum import StrEnum
from typing import Annotated

import typer

from checkrein import Runtime, Store, UnknownRun
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import REFUSED, reporting
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._timeline import Timeline


class Finding(StrEnum):
    APPLIED = "applied"
    NOT_APPLIED = "not-applied"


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
