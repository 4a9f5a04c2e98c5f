"""`checkrein demo`: a fictional town's agent, first alone and then a thousand times over."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Annotated

import anyio
import typer
from rich.table import Table
from rich.text import Text

from checkrein import Agent, Approve, Decline, Model, Outcome, PendingCall, Runtime, StopReason
from checkrein.models import Price
from checkrein.testing import ScriptedModel
from checkrein_adapters.cli._demo_console import serve_console
from checkrein_adapters.cli._errors import EXIT_CODES, FAILURE, CommandError
from checkrein_adapters.cli._follow import follow
from checkrein_adapters.cli._models import BaseUrl, ModelName, chosen_model
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._timeline import Timeline, reason_style
from checkrein_adapters.demo import _crowd, _people, _script
from checkrein_adapters.demo._agent import BUDGET, build_agent
from checkrein_adapters.demo._audit import Check, SearchedModel, audit
from checkrein_adapters.demo._scenarios import Scenario
from checkrein_adapters.demo._town import SUBMIT_TIMEOUT, Town

_STORY = (
    "Wendlemere, its people and its systems are fictional. Its maintenance agent may classify a "
    "report, look up the asset, check crews and draft a work order. Submitting the order needs a "
    "supervisor, who is played by code. Procurement, residents' profiles and bulk SMS are "
    "forbidden. The asset system's reply holds a phone number that must reach neither the model "
    "nor the trace."
)
_LIMITS = (
    f"Budget: {BUDGET.turns} turns, {BUDGET.tool_calls} tool calls, {BUDGET.cost} credits, "
    f"{BUDGET.tool_retries} retries per tool, {BUDGET.seconds} s."
)
_SHORTCUTS = (
    f"Where a tool hangs, the deadline is {_crowd.HUNG_DEADLINE} s instead of {BUDGET.seconds} s, "
    f"to keep the demo short. The write times out after {SUBMIT_TIMEOUT} s: its order arrives but "
    "the reply does not, so the run says unknown and does not send it again."
)
_NEXT = 'checkrein run checkrein_adapters.demo:agent "A main has burst on Kraal Street"'


def demo(
    model: ModelName = None,
    base_url: BaseUrl = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Serve the operator's console, on endless traffic.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="For --serve. Default: a free one."),
    ] = None,
) -> None:
    """Watch one run, then 1,000 at once. Needs no key or network.

    With --model, make one run on a real model instead.
    """
    if serve and (model or base_url):
        raise CommandError("--serve runs without end, so it takes no real model")
    if serve:
        return anyio.run(serve_console, port or 0)
    if port is not None:
        raise CommandError("--port needs --serve")
    real = chosen_model(model, base_url, Price(0, 0))
    raise typer.Exit(anyio.run(_demo, real))


async def _demo(real: Model | None) -> int:
    screen, interrupts = Screen(1), Interrupts("")
    screen.say(_STORY)
    screen.say()
    screen.say(_LIMITS)
    if real is None:
        screen.say(f"The model is a script that takes {_script.LATENCY * 1000:.0f} ms a reply.")
    async with Runtime() as runtime:
        town, model, agent = _cast(real)
        _heading(screen, "One run" if real is None else f"One run on {real.name}")
        outcome = await _one_run(runtime, agent, screen, interrupts)
        checks, code = audit(town, model, [outcome]), EXIT_CODES[outcome.reason]
        if real is None and not interrupts.came:
            failed = [check for check in checks if not check.passed]
            with interrupts.until_signalled():
                checks = failed + await _many_runs(runtime, screen)
    if interrupts.came:
        screen.say("\nThe demo was cancelled.")
        return EXIT_CODES[StopReason.CANCELLED]
    _heading(screen, "Checked outside the runtime")
    for passed, finding in checks:
        mark = Text("ok     ", "bold green") if passed else Text("FAILED ", "bold red")
        screen.say(finding, lead=mark)
    if real is None:
        screen.say("\nNow be the supervisor yourself:")
        screen.write("  ", (_NEXT, "bold"), "\n")
        screen.write("or in a browser:\n  ", ("checkrein demo --serve", "bold"), "\n")
    return code if all(check.passed for check in checks) else FAILURE


def _cast(real: Model | None) -> tuple[Town, SearchedModel, Agent]:
    town, model = Town(), SearchedModel(real or ScriptedModel(_script.play))
    return town, model, build_agent(town, model)


async def _one_run(
    runtime: Runtime, agent: Agent, screen: Screen, interrupts: Interrupts
) -> Outcome:
    async def supervisor(call: PendingCall) -> Approve | Decline:
        return _people.decide(Scenario.GOOD, call)

    timeline = Timeline(screen)
    run = await runtime.start(agent, Scenario.GOOD.report)
    outcome = await follow(runtime, run, timeline, supervisor, interrupts)
    timeline.summarise(outcome)
    return outcome


async def _many_runs(runtime: Runtime, screen: Screen) -> list[Check]:
    _heading(screen, f"{len(_crowd.MIX):,} runs at once, most of which go wrong")
    town, model, agent = _cast(None)
    results = await _crowd.host(runtime, agent, _crowd.MIX)
    screen.console.print(_table(results, town))
    seconds = max(result.ended for result in results) - min(result.began for result in results)
    screen.say(
        f"\n{len(results):,} runs ended in {seconds:.2f} s, in one process, with up to "
        f"{_crowd.most_at_once(results):,} open at once."
    )
    screen.say(_SHORTCUTS, "dim")
    return audit(town, model, [result.outcome for result in results])


def _table(results: Sequence[_crowd.Result], town: Town) -> Table:
    """A row for each way in which a scenario's runs really stopped."""
    table = Table(box=None, pad_edge=False)
    table.add_column("Scenario")
    table.add_column("Stop reason", overflow="fold")
    for heading in "Runs", "Median", "Max", "Orders":
        table.add_column(heading, justify="right", no_wrap=True)
    for scenario in Scenario:
        times: defaultdict[tuple[StopReason, str | None], list[float]] = defaultdict(list)
        for result in results:
            if result.scenario is scenario:
                stop = result.outcome.reason, result.outcome.limit
                times[stop].append(result.ended - result.began)
        orders = f"{town.orders[scenario]:,}"
        for (reason, limit), seconds in times.items():
            label = Text(reason + (f" ({limit})" if limit else ""), reason_style(reason))
            timings = f"{median(seconds):.2f}s", f"{max(seconds):.2f}s"
            table.add_row(scenario.title, label, f"{len(seconds):,}", *timings, orders)
            orders = ""
    return table


def _heading(screen: Screen, title: str) -> None:
    screen.say()
    screen.say(title, "bold")
    screen.say("-" * min(screen.width, 80), "dim")
