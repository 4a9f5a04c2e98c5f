"""`checkrein load`: many runs of one agent, and how the host bears them."""

import os
from contextlib import AsyncExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import anyio
import msgspec
import typer

from checkrein import Agent, Halted, StopReason
from checkrein.stores import StoreError
from checkrein_adapters._load import authoring
from checkrein_adapters._load.script import Latency, Step
from checkrein_adapters._load.settings import Settings
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import (
    EXIT_CODES,
    FAILURE,
    HALTED,
    CommandError,
    explain,
    reporting,
)
from checkrein_adapters.cli._host import reserve_stdout
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._models import BaseUrl, ModelName, chosen_model
from checkrein_adapters.cli._screen import Output, Screen
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._target import load_agent
from checkrein_adapters.demo._scenarios import Scenario

if TYPE_CHECKING:
    from checkrein_adapters.cli._load_session import Session

_DEMO = "checkrein_adapters.demo:agent"
_DEMO_CALLS = [
    "classify_report",
    "look_up_asset",
    "check_crews",
    "draft_work_order",
    "submit_work_order",
]
_WEEK, _MOST, _LONGEST_HANG = 604_800, 1_000_000, 60


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def _number(metavar: str, text: str, low: float, high: float) -> Any:
    def check(value: float | None) -> float | None:
        if value is not None and not low <= value <= high:  # typer's own range lets NaN pass
            raise typer.BadParameter(f"it must be from {low:,} to {high:,}, not {value}")
        return value

    return typer.Option(metavar=metavar, help=text, callback=check)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def load(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="module:agent, or path/to/file.py:agent.")
    ] = _DEMO,
    prompts: Annotated[
        list[str] | None, _option("TEXT", "What to ask. Several are used in turn.", "--prompt")
    ] = None,
    rate: Annotated[float | None, _number("N", "Start N runs a second.", 0.001, _MOST)] = None,
    concurrency: Annotated[
        int | None, _number("N", "Or keep N runs live. Default: 100.", 1, _MOST)
    ] = None,
    seconds: Annotated[float, _number("S", "How long to start runs for.", 0.01, _WEEK)] = 10,
    runs: Annotated[int | None, _number("N", "Start at most N runs in all.", 1, 10**12)] = None,
    step_up: Annotated[
        bool, _flag("--step-up", "Double --rate (default: 50) until the host saturates.")
    ] = False,
    latency: Annotated[
        float | None, _number("S", "Of a simulated reply. Default: 0.25.", 0, 3600)
    ] = None,
    latency_p99: Annotated[
        float | None, _number("S", "Its p99. Default: 3 times that.", 0, 36_000)
    ] = None,
    http: Annotated[bool, _flag("--http", "Put the simulated model behind loopback HTTP.")] = False,
    limit_rate: Annotated[
        int | None, _number("N", "It admits N requests a second, and refuses the rest.", 1, _MOST)
    ] = None,
    limit_concurrency: Annotated[
        int | None, _number("N", "It serves N requests at a time, and refuses the rest.", 1, _MOST)
    ] = None,
    calls: Annotated[
        list[str] | None,
        _option("TOOL[=JSON]", "A call for it to make. Can be repeated.", "--call"),
    ] = None,
    script: Annotated[Path | None, _option("FILE", "Or all its turns, as JSON.")] = None,
    own_model: Annotated[bool, _flag("--own-model", "Call the agent's real model.")] = False,
    model: ModelName = None,
    base_url: BaseUrl = None,
    cancel: Annotated[float, _number("PERCENT", "Runs to cancel.", 0, 100)] = 0,
    hang: Annotated[float, _number("PERCENT", "Runs whose model hangs.", 0, 100)] = 0,
    fail: Annotated[float, _number("PERCENT", "Runs whose model fails.", 0, 100)] = 0,
    deadline: Annotated[
        float | None, _number("S", "In place of the agent's.", 0.001, _WEEK)
    ] = None,
    approve: Annotated[
        bool, _flag("--approve", "Approve gated calls instead of declining.")
    ] = False,
    by: o.By = None,
    roles: o.Roles = None,
    store: Annotated[
        str | None, _option("PATH_OR_URL", "Write the runs here. Default: no store.")
    ] = None,
    max_running: Annotated[int, _number("N", "Refuse runs beyond N live ones.", 1, _MOST)] = 10_000,
    loop: Annotated[
        Literal["asyncio", "uvloop", "trio"], typer.Option(help="The event loop.")
    ] = "asyncio",
    seed: Annotated[int, typer.Option(metavar="N", help="For the choice of faults.")] = 0,
    as_json: Annotated[bool, _flag("--json", "Put only the results on stdout, as JSON.")] = False,
    chart: Annotated[Path | None, _option("FILE", "Draw the results as SVG.")] = None,
    yes: Annotated[bool, _flag("--yes", "Agree to calls of real tools and models.")] = False,
) -> None:
    """Load-test an agent, by default the demo's, with a simulated model.

    It asks before it calls real tools or a real model. Ctrl-C ends it early, with a report.
    """
    with reporting(ImportError):
        from checkrein_adapters.cli._load_session import Session, Simulation
    real, is_demo = own_model or model is not None, target == _DEMO
    median = 0.25 if latency is None else latency
    simulating = http or calls or script or latency is not None or latency_p99 is not None
    _refuse(
        (concurrency and (rate or step_up), "--concurrency cannot go with --rate or --step-up"),
        (own_model and model is not None, "--own-model cannot go with --model"),
        (calls and script, "--call cannot go with --script"),
        (real and simulating, "--latency, --http, --call and --script are for a simulated model"),
        (
            real and (limit_rate or limit_concurrency),
            "--limit-rate and --limit-concurrency are for a simulated model",
        ),
        (real and not prompts and not is_demo, "A real model needs --prompt"),
        (real and step_up and not runs, "Stepping up on a real model needs a limit: pass --runs"),
        (latency_p99 is not None and latency_p99 < median, "--latency-p99 is below --latency"),
        (latency_p99 and not median, "--latency-p99 needs a --latency above 0"),
        (cancel + hang + fail > 100, "--cancel, --hang and --fail add up to more than 100"),
        ((concurrency or 0) > max_running, "--concurrency is above --max-running"),
        (loop != "asyncio" and not find_spec(loop), f"--loop {loop} needs: pip install {loop}"),
        (chart and not _writable(chart), f"The chart cannot be written to {chart}"),
    )
    rate = rate or (50 if step_up else None)
    document = reserve_stdout() if as_json else None
    agent, simulation = load_agent(target), None
    with reporting(ValueError):
        agent = _adjusted(agent, model, base_url, deadline, is_demo)
        if not real:
            simulation = Simulation(
                steps=_steps(agent, calls or (_DEMO_CALLS if is_demo else None), script),
                latency=Latency(median, 3 * median if latency_p99 is None else latency_p99),
                over_http=http,
                guessed=not (calls or script or is_demo),
                per_second=limit_rate,
                at_once=limit_concurrency,
            )
    patient = not deadline and (agent.budget.seconds or _WEEK) > _LONGEST_HANG
    _refuse((hang and patient, "A hung run ends only at its deadline: pass a short --deadline"))
    settings = Settings(
        prompts=tuple(prompts or [Scenario.GOOD.report if is_demo else "This is a load test."]),
        rate=rate,
        concurrency=None if rate else concurrency or min(100, max_running),
        seconds=seconds,
        runs=runs,
        step_up=step_up,
        cancel_percent=cancel,
        hang_percent=hang,
        fail_percent=fail,
        deadline=agent.budget.seconds,
        approvals="approve" if approve or is_demo else "decline",
        by=o.person(by),
        roles=o.roles_of(roles),
        max_running=max_running,
        loop=loop,
        seed=seed,
    )
    session = Session(
        agent=agent,
        settings=settings,
        simulation=simulation,
        harmless_tools=is_demo,
        location=None if store is None else Location(store),
        notes=Screen(2),
    )
    backend, options = ("asyncio", {"use_uvloop": True}) if loop == "uvloop" else (loop, {})
    code = anyio.run(_test, session, yes, document, chart, backend=backend, backend_options=options)
    raise typer.Exit(code)


def _refuse(*rules: tuple[object, str]) -> None:
    for broken, message in rules:
        if broken:
            raise CommandError(message)


def _writable(path: Path) -> bool:
    if os.path.exists(path):
        return not path.is_dir() and os.access(path, os.W_OK)
    return os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)


def _adjusted(
    agent: Agent[Any], model: str | None, url: str | None, deadline: float | None, is_demo: bool
) -> Agent[Any]:
    # The demo's cost budget counts its tools' credits, so its model's price must stay at zero.
    chosen = chosen_model(model, url, agent.model.price if is_demo else None)
    budget = msgspec.structs.replace(agent.budget, seconds=deadline or agent.budget.seconds)
    return replace(agent, model=chosen or agent.model, budget=budget)


def _steps(agent: Agent[Any], calls: list[str] | None, script: Path | None) -> list[Step]:
    if script:
        return authoring.from_file(agent, script)
    return authoring.from_calls(agent, calls or authoring.default_calls(agent))


async def _test(session: "Session", yes: bool, document: Output | None, chart: Path | None) -> int:
    interrupts, problem, failure = Interrupts(session.settings.by), None, FAILURE
    with interrupts.until_signalled():
        await session.agree(yes)
    if interrupts.came:
        return EXIT_CODES[StopReason.CANCELLED]
    async with AsyncExitStack() as stack:
        player = await session.open(stack)
        try:
            with interrupts.until_signalled():
                await session.run(player)
        except* StoreError as errors:
            problem = f"The store failed: {errors.exceptions[0]}"
        except* Halted as errors:
            problem, failure = explain(cast(Halted, errors.exceptions[0])), HALTED
        session.results.interrupted = interrupts.came or problem is not None
        problem = _deliver(session, document, chart) or problem
        if problem:
            session.notes.error(problem)
        code = EXIT_CODES[StopReason.CANCELLED] if interrupts.came else failure if problem else 0
        interrupts.leave(code)  # a stuck tool can delay leaving the block
    return code


def _deliver(session: "Session", document: Output | None, chart: Path | None) -> str | None:
    """Returns what was lost, if anything."""
    from checkrein_adapters.cli import _load_display as display

    screen = Screen(1)
    display.report(screen, session.results)
    if document is not None:
        document.write_json(session.results)
    try:
        if chart:
            chart.write_text(display.chart(session.results), encoding="utf-8")
    except OSError as error:
        return f"The chart was not written: {error}"
    failure = (document or screen.output).failure
    return f"The results were lost: {failure}" if failure else None
