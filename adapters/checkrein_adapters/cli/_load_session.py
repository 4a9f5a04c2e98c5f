"""One load test from start to finish: the plan, the person's yes, a trial run, and the load."""

import random
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any

from checkrein import Agent, Model, Runtime, StopReason
from checkrein.models import Price
from checkrein.testing import ScriptedModel
from checkrein_adapters._load import authoring, models
from checkrein_adapters._load.driver import Driver
from checkrein_adapters._load.player import Player, Trial
from checkrein_adapters._load.results import Results
from checkrein_adapters._load.script import Latency, Script, Step
from checkrein_adapters._load.server import serving
from checkrein_adapters._load.settings import Settings
from checkrein_adapters._sockets import allow_many_sockets
from checkrein_adapters.cli._errors import FAILURE, REFUSED, CommandError, reporting
from checkrein_adapters.cli._keyboard import Keyboard
from checkrein_adapters.cli._load_display import Progress
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import as_json, count, visible

_SHOWN_CALLS, _SHOWN_CHARS = 20, 200


@dataclass(kw_only=True)
class Simulation:
    steps: list[Step]
    latency: Latency
    over_http: bool
    guessed: bool
    """Nobody chose the calls."""
    per_second: int | None = None
    at_once: int | None = None

    def describe(self) -> str:
        where = "behind loopback HTTP" if self.over_http else "in process"
        median, p99 = self.latency.median, self.latency.p99
        text = f"simulated {where}, {median:g} s a reply" + (f", p99 {p99:g} s" * (p99 > median))
        for most, unit in (self.per_second, "a second"), (self.at_once, "at a time"):
            text += f", at most {count(most, 'request')} {unit}" if most else ""
        return text


@dataclass(kw_only=True)
class Session:
    agent: Agent[Any]
    settings: Settings
    simulation: Simulation | None
    """Without one, the agent's model is called."""
    harmless_tools: bool
    location: Location | None
    notes: Screen

    def __post_init__(self) -> None:
        names = ", then ".join(model.name for model in models.members(self.agent.model))
        model = self.simulation.describe() if self.simulation else names
        self.results = Results(
            agent=self.agent.name, model=model, settings=self.settings, stages=[]
        )

    async def agree(self, yes: bool) -> None:
        """Say what is about to happen. If any of it is real, go on only after a yes."""
        notes, settings = self.notes, self.settings
        notes.field("Agent", visible(self.agent.name))
        notes.field("Model", visible(self.results.model))
        calls = [
            call
            for step in (self.simulation.steps if self.simulation else ())
            for call in step.calls
        ]
        for number, call in enumerate(calls[:_SHOWN_CALLS]):
            notes.field(
                "" if number else "Calls", f"{call.tool} {as_json(call.arguments)}"[:_SHOWN_CHARS]
            )
        if len(calls) > _SHOWN_CALLS:
            notes.field("", f"and {len(calls) - _SHOWN_CALLS:,} more")
        notes.field("Load", _describe_load(settings))
        if self.location:
            notes.field("Store", "Every run is written to it, and stays there.")
        if not (warnings := self._warnings({call.tool for call in calls})):
            return
        notes.say()
        for warning in warnings:
            notes.say(warning, "yellow")
        if yes:
            return
        keyboard = Keyboard()
        if not keyboard.is_terminal:
            raise CommandError("Nothing was started. To agree to this, pass --yes", REFUSED)
        keyboard.discard_unread()
        notes.write(("Go on? [y/N] ", "bold"))
        if (await keyboard.read_line() or "").strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was started", REFUSED)

    def _warnings(self, called: set[str]) -> list[str]:
        warnings, tools = [], authoring.tools_of(self.agent)
        if self.simulation:
            tools = {name: tool for name, tool in tools.items() if name in called}
        elif not all(isinstance(m, ScriptedModel) for m in models.members(self.agent.model)):
            warnings.append("Every run calls the REAL MODEL, which may cost money.")
            if self.settings.runs is None:
                warnings.append("To limit the number of runs, pass --runs.")
        if tools and not self.harmless_tools:
            names = [name + " (an effect)" * tool.effect for name, tool in tools.items()]
            warnings.append(
                f"Every run {'calls' if self.simulation else 'may call'} these REAL TOOLS, and "
                f"whatever systems or models they use: {', '.join(names)}."
            )
            if self.settings.approvals == "approve":
                warnings.append(
                    f"Calls that need approval are ALL APPROVED, as {self.settings.by}."
                )
        return warnings

    async def open(self, stack: AsyncExitStack) -> Player:
        allow_many_sockets()
        agent = replace(self.agent, model=models.with_faults(await self._model(stack)))
        store = None
        if self.location:
            store = await stack.enter_async_context(self.location.open(create=True))
        runtime = Runtime([agent], store=store, max_running=self.settings.max_running)
        return Player(await stack.enter_async_context(runtime), agent, self.settings)

    async def _model(self, stack: AsyncExitStack) -> Model:
        if (plan := self.simulation) is None:
            return self.agent.model
        steps, free = await authoring.with_answer(self.agent, plan.steps), Price(0, 0)
        script = Script(steps, plan.latency, per_second=plan.per_second, at_once=plan.at_once)
        if not plan.over_http:
            return models.simulated(script, free, random.Random(self.settings.seed + 1))
        with reporting(ImportError, OSError, code=FAILURE):
            from checkrein_adapters.openai import OpenAIChat

            return OpenAIChat(
                "simulated",
                base_url=stack.enter_context(serving(script)),
                api_key="",
                price=free,
                max_connections=self.settings.max_running,
            )

    async def run(self, player: Player) -> None:
        self.notes.say()
        with reporting(ValueError):
            trial = await player.trial()
        self._judge(trial)
        progress = Progress(self.notes)
        try:
            await Driver(player, trial, self.results, progress.show).drive()
        finally:
            progress.clear()

    def _judge(self, trial: Trial) -> None:
        outcome, usage = trial.outcome, trial.outcome.usage
        self.notes.field(
            "Trial run",
            f"{outcome.reason} in {trial.seconds:.2f} s, with {count(usage.turns, 'turn')} and "
            f"{count(usage.tool_calls, 'tool call')}. {visible(outcome.detail[:_SHOWN_CHARS])}",
        )
        if (
            outcome.reason is StopReason.ESCALATED_TO_PERSON
            and self.settings.approvals == "decline"
        ):
            self.notes.field("", "Gated calls are declined, unless you pass --approve.")
        failed = [message.content for message in outcome.messages if message.failed]
        for content in failed[:3]:
            self.notes.field("", f"A call failed: {visible(content[:_SHOWN_CHARS])}", "yellow")
        if outcome.reason in (StopReason.MODEL_FAILED, StopReason.CRASHED):
            raise CommandError("The trial run failed, so no load was applied", FAILURE)
        usual = outcome.reason is StopReason.COMPLETED and not failed
        if self.simulation and self.simulation.guessed and self.simulation.steps and not usual:
            raise CommandError(
                "The calls that were guessed do not suit this agent, so no load was applied.\n"
                'Choose them with --call \'TOOL={"name": "value"}\' or --script',
                FAILURE,
            )


def _describe_load(settings: Settings) -> str:
    if settings.rate is None:
        text = f"{settings.concurrency:,} runs at once for {settings.seconds:g} s"
    else:
        text = f"{settings.rate:,.10g} runs a second for {settings.seconds:g} s"
        text += ", doubled until the host saturates" * settings.step_up
    text += f", {settings.runs:,} runs at most" if settings.runs else ""
    faults = {
        "are cancelled": settings.cancel_percent,
        "hang": settings.hang_percent,
        "fail": settings.fail_percent,
    }
    injected = ", ".join(f"{percent:g}% {verb}" for verb, percent in faults.items() if percent)
    return f"one trial run, then {text}" + (f"; {injected}" if injected else "")
