"""`checkrein recover`: take over the runs of lost hosts."""

from typing import Annotated

import typer

from checkrein import Runtime, StopReason, Store
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import EXIT_CODES, reporting
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._target import load_agent
from checkrein_adapters.cli._text import count, visible
from checkrein_adapters.cli._timeline import Timeline


def recover(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TARGET]...", help="The agents whose runs may go on here."),
    ] = None,
    store: o.StoreName = None,
) -> None:
    """Continue or close the runs of hosts that were lost, and wake those whose timer is due."""
    agents = [load_agent(target) for target in dict.fromkeys(targets or ())]

    async def work(store: Store, screen: Screen) -> int:
        with reporting(ValueError):
            runtime = Runtime(agents, store=store)
        async with runtime:
            interrupts = Interrupts(o.person(None))
            runs = await runtime.recover()
            interrupts.guard(*runs)
            screen.say(f"Took over {count(len(runs), 'run')}.")
            for run in runs:
                outcome = await run.wait()
                screen.say()
                screen.field("Run", visible(run.id))
                Timeline(screen, stored=True).summarise(outcome, gap=False)
            if await store.orphans("", 1):
                Screen(2).say(
                    "Some runs are still orphaned. Find their agents with "
                    "`checkrein runs --reason running`, and name those as targets.",
                    "yellow",
                )
            if any(halt.tool is None for halt in await store.halts()):
                Screen(2).say("Halted runs do not go on; see `checkrein halts`.", "yellow")
            code = EXIT_CODES[StopReason.CANCELLED] if interrupts.came else 0
            interrupts.leave(code)
        return code

    operate(store, work)
