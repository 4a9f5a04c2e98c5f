"""`checkrein prune`: delete old runs and conversations."""

from typing import Annotated

import typer

from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._location import Database
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import count
from checkrein_adapters.cli._times import ago, moment


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="How long ago they ended, such as 90d.")
    ],
    store: o.StoreName = None,
) -> None:
    """Delete old, ended runs for good, and conversations whose last turn is as old."""
    before = ago("--older-than", older_than)

    async def work(store: Database, screen: Screen) -> int:
        pruned = await store.prune(before)
        screen.say(f"Pruned {count(pruned, 'run')} that ended before {moment(before)}.")
        return 0

    operate(store, work)
