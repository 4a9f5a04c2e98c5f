"""Every control on: budgets, the loop guard, a deny hook and the trace."""

import json
from typing import Any

from bench.contenders import MODEL, Wire
from bench.script import ANSWER, MAX_TURNS, PROMPT, Play, Run, lookup, next_call
from checkrein import Agent, Budget, Model, Runtime, StopReason, hooks, tool
from checkrein.testing import ScriptedModel, call


async def _script(request: Any) -> Any:
    step = await next_call(request.messages[-1])
    return call("lookup", **json.loads(step.arguments)) if step else ANSWER


def _budget(seconds: float) -> Budget:
    return Budget(turns=MAX_TURNS, tool_calls=MAX_TURNS, tokens=10**12, seconds=seconds)


def model_for(wire: Wire | None) -> Model:
    if wire is None:
        return ScriptedModel(_script)
    from checkrein_adapters.openai import OpenAIChat

    # It always streams.
    return OpenAIChat(MODEL, base_url=wire.url, api_key="none", retries=wire.retries)


def build(wire: Wire | None, runtime: Runtime) -> Play:
    agent = Agent(
        "bench",
        model=model_for(wire),
        tools=[tool(lookup)],
        hooks=[hooks.deny("forbidden")],
        budget=_budget(600),
    )

    async def play(run: Run) -> object:
        budget = _budget(run.deadline) if run.deadline else None
        handle = await runtime.start(agent, PROMPT, budget=budget, owner=run.owner)
        run.cancel = handle.cancel
        outcome = await handle.wait()
        if outcome.reason is StopReason.COMPLETED:
            return outcome.output
        return outcome.limit or outcome.reason

    return play
