"""`checkrein erase`: remove a tenant's data, or one person's."""

from typing import Annotated

import typer

from checkrein import Runtime, Store
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import REFUSED, CommandError, reporting
from checkrein_adapters.cli._keyboard import Keyboard
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import count, visible


def erase(
    owner: Annotated[str, typer.Argument(metavar="OWNER", help="The tenant whose data goes.")],
    requester: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this person's, within that owner.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    by: o.By = None,
    store: o.StoreName = None,
) -> None:
    """Cancel the runs of an owner or a person, and delete their data for good."""
    name = o.person(by)
    whose = f"everybody in {owner!r}" if requester is None else f"{requester!r} in {owner!r}"

    async def work(store: Store, screen: Screen) -> int:
        if not (yes or await _is_confirmed(visible(whose))):
            raise CommandError("Nothing was erased. To confirm, answer yes or give --yes.", REFUSED)
        async with Runtime(store=store) as runtime:
            with reporting(ValueError):
                erased = await runtime.erase(owner, requester, by=name)
        amounts = count(erased.runs, "run"), count(erased.conversations, "conversation")
        screen.say(f"Erased {' and '.join(amounts)} of {visible(whose)}.")
        if erased.unknown:
            screen.say("These effects may or may not have been applied. This is their last record:")
        for effect in erased.unknown:  # whole and unwrapped, to be kept
            line = f"{effect.run_id} {effect.call_id} {effect.tool} {effect.arguments}"
            screen.write("  ", (visible(line), "yellow"), "\n")
        return 0

    operate(store, work)


async def _is_confirmed(whose: str) -> bool:
    notes, keyboard = Screen(2), Keyboard()
    keyboard.discard_unread()
    notes.say(f"This deletes the runs and conversations of {whose}. It cannot be undone.")
    notes.write(("Erase them? [yes, no]: ", "bold"))
    answer = await keyboard.read_line()
    if answer is None or not keyboard.is_terminal:
        notes.write("\n")
    return (answer or "").strip().lower() in ("y", "yes")
