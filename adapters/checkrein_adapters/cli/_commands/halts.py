"""`checkrein halt`, `halts` and `lift`: stops that stay."""

import shlex
from typing import Annotated

import typer

from checkrein import Halt, Runtime, Store
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import REFUSED, CommandError, reporting
from checkrein_adapters.cli._halts import scope
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._times import moment

_STOPS_RUNS = "Its running runs are cancelled, paused ones are kept, and none can begin or resume."
_STOPS_CALLS = "Calls to the tool are refused, and their runs go on."
_NO_MATCH = (
    "The halt is in force, but no stored run matches it. Unless it is for a sub-agent, check the "
    "names: --agent takes an agent's name, not its target."
)


def halt(
    agent: o.AgentName = None,
    owner: o.OwnerName = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only calls to this tool. Runs go on.")
    ] = None,
    everything: Annotated[bool, typer.Option("--everything", help="All runs.")] = False,
    reason: o.Reason = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print the halt as JSON.")] = False,
    by: o.By = None,
    store: o.StoreName = None,
) -> None:
    """Stop an agent, an owner or a tool on every host, until the halt is lifted."""
    name = o.person(by)
    if everything == any(each is not None for each in (agent, owner, tool)):
        raise CommandError("Give --agent, --owner or --tool, or else only --everything")
    undo = ["checkrein", "lift", *Location(store).option]

    async def work(store: Store, screen: Screen) -> int:
        async with Runtime(store=store) as runtime:
            with reporting(ValueError):
                made = await runtime.halt(
                    agent=agent,
                    owner=owner,
                    tool=tool,
                    everything=everything,
                    by=name,
                    reason=reason,
                )
        if as_json:
            screen.output.write_json(made)
        else:
            _show(screen, made)
            screen.say(f"\n{_STOPS_RUNS if tool is None else _STOPS_CALLS}")
            screen.write("To end it: ", (visible(shlex.join([*undo, made.id])), "bold"), "\n")
        if not everything and not await store.runs(agent=agent, owner=owner, limit=1, data=False):
            Screen(2).say(_NO_MATCH, "yellow")
        return 0

    operate(store, work)


def halts(as_json: o.AsJsonLines = False, store: o.StoreName = None) -> None:
    """List the halts that are in force."""

    async def work(store: Store, screen: Screen) -> int:
        found = await store.halts()
        for each in found:
            if as_json:
                screen.output.write_json(each)
            else:
                _show(screen, each)
                screen.say()
        if not as_json:
            screen.say("To end one: checkrein lift HALT." if found else "No halt is in force.")
        return 0

    operate(store, work)


def lift(
    halt_id: Annotated[str, typer.Argument(metavar="HALT", help="The halt's id.")],
    by: o.By = None,
    store: o.StoreName = None,
) -> None:
    """End a halt. The runs that it cancelled stay ended."""
    name = o.person(by)

    async def work(store: Store, screen: Screen) -> int:
        async with Runtime(store=store) as runtime:
            lifted = next((each for each in await runtime.halts() if each.id == halt_id), None)
            if lifted is None or not await runtime.lift(halt_id, by=name):
                problem = f"No halt {halt_id!r} is in force; see `checkrein halts`."
                raise CommandError(problem, REFUSED)
            others = await runtime.halts()
        screen.say(f"Lifted the halt of {scope(lifted)}.")
        for other in others:
            screen.say(f"Still halted: {scope(other)} ({visible(other.id)}).", "yellow")
        return 0

    operate(store, work)


def _show(screen: Screen, halt: Halt) -> None:
    screen.field("Halt", visible(halt.id))
    screen.field("Stops", scope(halt), "red")
    screen.field("By", f"{visible(halt.by)}, at {moment(halt.at)}")
    if halt.reason:
        screen.field("Reason", visible(halt.reason))
