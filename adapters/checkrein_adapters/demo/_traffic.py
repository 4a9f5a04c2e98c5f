"""Reports without end, at a pace that a person can follow in the console."""

import dataclasses
import itertools
import random
from collections.abc import Sequence
from contextlib import suppress

import anyio

from checkrein import Agent, Halted, NotResumable, Outcome, Overloaded, Runtime
from checkrein.models import ModelRequest, RawCall
from checkrein.testing import ScriptedModel
from checkrein_adapters.demo import _people, _script
from checkrein_adapters.demo._agent import build_agent
from checkrein_adapters.demo._scenarios import Scenario
from checkrein_adapters.demo._town import Town

PACE = 0.6
"""Mean seconds between reports. A reply takes twice that."""
INBOX = 6
"""How many requests are left to the visitor. The supervisor decides the rest at once."""
PATIENCE = 600
"""Seconds after which the supervisor decides a visitor's request too."""
_QUIET_STREETS = "Kraal Street", "Weir Lane", "Tanner's Walk", "Station Road", "Beacon Rise"
_MIX = [*Scenario, *[Scenario.GOOD] * 7]
_REFERENCES = (f"R-{number}" for number in itertools.count(1001))


def build_agents() -> list[Agent]:
    """Two, so that stopping the runs of one shows that the other's go on."""
    agent = build_agent(Town(), ScriptedModel(_play_slowly))
    return [agent, dataclasses.replace(agent, name="night-shift")]


async def keep_busy(runtime: Runtime, agents: Sequence[Agent]) -> None:
    """Each report's task ends with its deadline or `PATIENCE`, so memory levels off."""
    inbox = anyio.Semaphore(INBOX)
    async with anyio.create_task_group() as group:
        for scenario in itertools.chain(Scenario, iter(lambda: random.choice(_MIX), None)):
            group.start_soon(_see_through, runtime, random.choice(agents), scenario, inbox)
            await anyio.sleep(random.uniform(0, 2 * PACE))


async def _play_slowly(request: ModelRequest) -> str | RawCall:
    await anyio.sleep(random.uniform(PACE, 3 * PACE))
    return await _script.play(request)


async def _see_through(
    runtime: Runtime, agent: Agent, scenario: Scenario, inbox: anyio.Semaphore
) -> None:
    report = scenario.report
    if scenario is Scenario.GOOD:
        report = report.replace(scenario.street, random.choice(_QUIET_STREETS))
    with suppress(Halted, NotResumable, Overloaded):  # all of them the visitor's doing
        run = await runtime.start(agent, report, owner="wendlemere", reference=next(_REFERENCES))
        if scenario is Scenario.CANCEL:
            await _people.cancel_at_crew_check(run)
        if not (await run.wait()).reason.is_pause:
            return
        if inbox.value:
            async with inbox:
                await _wait_for_visitor(runtime, run.id)
        if latest := await _pause_of(runtime, run.id):
            decisions = [_people.decide(scenario, call) for call in latest.pending]
            await runtime.resume(run.id, *decisions, owner="wendlemere")


async def _wait_for_visitor(runtime: Runtime, run_id: str) -> None:
    with anyio.move_on_after(PATIENCE):
        while runtime.live(run_id) or await _pause_of(runtime, run_id):
            await anyio.sleep(3 * PACE)


async def _pause_of(runtime: Runtime, run_id: str) -> Outcome | None:
    outcome = await runtime.outcome(run_id)
    return outcome if outcome and outcome.pending else None
