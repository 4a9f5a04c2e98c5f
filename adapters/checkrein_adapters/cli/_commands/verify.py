"""`checkrein verify`: check the ledger's hash chain."""

from typing import Annotated

import typer

from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import UNVERIFIED, CommandError
from checkrein_adapters.cli._location import Database
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import count, visible


def verify(
    head: Annotated[
        str | None,
        typer.Option("--head", metavar="HEAD", help="An earlier head that the ledger must hold."),
    ] = None,
    store: o.StoreName = None,
) -> None:
    """Check the ledger, and print its head for safekeeping.

    Only the head goes to stdout. The exit code is 4 if there are problems.
    """
    if head is not None and not head.strip():  # as when the file that it was read from is gone
        raise CommandError("--head is empty")

    async def work(store: Database, screen: Screen) -> int:
        try:
            found = await store.verify(head and head.strip())
        except ValueError as error:
            raise CommandError(f"--head: {error}") from None
        notes = Screen(2)
        for problem in found.problems:
            notes.field("Problem", visible(problem), "red")
        size = f"{count(found.records, 'record')} of {count(found.runs, 'run')}"
        if not found.ok:
            notes.say(f"The ledger failed verification: {size} checked.", "bold red")
            return UNVERIFIED
        notes.say(f"The ledger is intact: {size}. Its head:", "green")
        screen.write(visible(found.head), "\n")
        return 0

    operate(store, work)
