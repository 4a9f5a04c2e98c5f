"""What every command that reads or amends a store does first and last."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio
import typer

from checkrein_adapters.cli._errors import FAILURE, CommandError
from checkrein_adapters.cli._location import Database, Location
from checkrein_adapters.cli._screen import Screen


def operate(
    name: str | None, work: Callable[[Database, Screen], Awaitable[int]], *, migrate: bool = True
) -> NoReturn:
    """Do `work` on a store that exists, and exit with its code."""
    screen = Screen(1)

    async def main() -> int:
        async with Location(name).open(migrate=migrate) as store:
            return await work(store, screen)

    code = anyio.run(main)
    if screen.output.failure:
        raise CommandError(f"The output was lost: {screen.output.failure}", code or FAILURE)
    raise typer.Exit(code)
