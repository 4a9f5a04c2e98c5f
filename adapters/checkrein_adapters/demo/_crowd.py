"""Many reports at once, most of which go wrong."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from checkrein import Agent, Outcome, Runtime
from checkrein_adapters.demo import _people
from checkrein_adapters.demo._scenarios import Scenario

HUNG_DEADLINE = 2
"""Stands in for the agent's own deadline where a tool hangs, so that nobody waits for that."""
MIX: Sequence[Scenario] = [Scenario.GOOD, *Scenario] * 100


class Result(NamedTuple):
    scenario: Scenario
    outcome: Outcome

    @property
    def began(self) -> float:
        return self.outcome.trace[0].at

    @property
    def ended(self) -> float:
        return self.outcome.trace[-1].at


async def host(runtime: Runtime, agent: Agent, scenarios: Sequence[Scenario]) -> list[Result]:
    """Start a run for each scenario, and see them all to their end."""
    results: list[Result] = []

    async def see_through(scenario: Scenario) -> None:
        results.append(Result(scenario, await _play(runtime, agent, scenario)))

    async with anyio.create_task_group() as group:
        for scenario in scenarios:
            group.start_soon(see_through, scenario)
    return results


def most_at_once(results: Sequence[Result]) -> int:
    changes = sorted([(r.began, 1) for r in results] + [(r.ended, -1) for r in results])
    return max(accumulate(change for _, change in changes), default=0)


async def _play(runtime: Runtime, agent: Agent, scenario: Scenario) -> Outcome:
    budget = replace(agent.budget, seconds=HUNG_DEADLINE) if scenario is Scenario.HUNG else None
    run = await runtime.start(agent, scenario.report, budget=budget)
    if scenario is Scenario.CANCEL:
        await _people.cancel_at_crew_check(run)
    while (outcome := await run.wait()).reason.is_pause:
        decisions = [_people.decide(scenario, call) for call in outcome.pending]
        run = await runtime.resume(run.id, *decisions)
    return outcome
