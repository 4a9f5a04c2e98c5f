"""Each way in which a run can stop. Every stop is an `Outcome`, and none is an exception.

    python stopping.py
    python stopping.py --model anthropic:claude-sonnet-4-5

The scripted model misbehaves on cue. A real one may be wiser, and then stops in another way.
"""

import argparse
from typing import Any

import anyio

from checkrein import Agent, Budget, Context, Decline, Outcome, Runtime, ToolCall, Wait, hooks, tool
from checkrein.models import Model, ModelError, RawCall
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.models import model_from


def read_gauge() -> str:
    """Read the pressure gauge."""
    return "3 bar"


def read_map() -> str:
    """Read the map of the pipes."""
    raise ConnectionError("the map server is down")


async def survey() -> None:
    """Survey every pipe."""
    await anyio.sleep_forever()


def ask_resident() -> Wait:
    """Ask the resident where the leak is."""
    return Wait("Where is the leak?")


@tool(effect=True, approval=True)
def close_valve() -> str:
    """Close the main valve."""
    return "closed"


@tool(effect=True)
def send_crew() -> str:
    """Send a repair crew."""
    return "sent"


@tool(effect=True)
def order_pipes() -> str:
    """Order new pipes."""
    raise TimeoutError("the supplier did not answer")


@hooks.before_tool
def broken_hook(call: ToolCall, ctx: Context[None]) -> None:
    raise KeyError("a bug in the policy")


def show(story: str, outcome: Outcome[str]) -> None:
    limit = f" ({outcome.limit})" if outcome.limit else ""
    print(f"{story}\n  -> {outcome.reason}{limit}: {outcome.detail or outcome.output}")
    if outcome.limit and outcome.output:
        print(f"     Its report: {outcome.output}")
    for effect in outcome.effects:
        print(f"     {effect.tool} is {effect.status}")
    print()


async def main(real: Model | None) -> None:
    def agent(*script: str | RawCall, **options: Any) -> Agent[str]:
        """A script has one step for each turn, and repeats its last step for ever."""
        tools = read_gauge, read_map, survey, ask_resident, close_valve, send_crew, order_pipes
        return Agent("repairs", model=real or ScriptedModel(script), tools=tools, **options)

    async with Runtime() as runtime:
        outcome = await runtime.run(agent(call("read_gauge"), "It is 3 bar."), "Read the gauge.")
        show("The model answers.", outcome)

        # Two stops are pauses: `resume` goes on with the run.

        outcome = await runtime.run(agent(call("ask_resident")), "Ask where the leak is.")
        show("A tool waits for somebody's answer.", outcome)

        outcome = await runtime.run(agent(call("close_valve")), "Close the valve.")
        show("A tool needs approval.", outcome)

        # People and policy end a run.

        if outcome.reason == "awaiting_approval":
            no = Decline(outcome.pending[0].id, by="sam", reason="the hospital needs water")
            run = await runtime.resume(outcome.run_id, no)
            show("The approver says no.", await run.wait())

        run = await runtime.start(agent(call("survey")), "Survey the pipes.")
        run.cancel(by="sam", reason="not today")
        show("Somebody cancels.", await run.wait())

        reader = agent(call("send_crew"), hooks=[hooks.read_only()])
        show("The model asks for what is forbidden.", await runtime.run(reader, "Send a crew."))

        # Limits end a run. Its last turn is kept for a report.

        brief = agent(call("read_gauge"), "I only got to the gauge.", budget=Budget(turns=2))
        show("The turns run out.", await runtime.run(brief, "Read the gauge, then the map."))

        hurried = agent(call("survey"), budget=Budget(seconds=0.2))
        show("A tool hangs until the deadline.", await runtime.run(hurried, "Survey the pipes."))

        outcome = await runtime.run(agent(call("read_gauge")), "Read the gauge until it changes.")
        show("The model repeats one call, even after a nudge.", outcome)

        # An effect is not repeated blindly.

        outcome = await runtime.run(agent(call("send_crew")), "Send a crew three times.")
        show("The model insists on an effect that has happened.", outcome)

        outcome = await runtime.run(agent(call("order_pipes")), "Order pipes.")
        show("An effect times out, so nobody knows whether it happened.", outcome)

        # Failures end a run.

        outcome = await runtime.run(agent(call("read_map")), "Read the map. Keep trying.")
        show("A tool fails again and again.", outcome)

        unpaid = Agent("repairs", model=ScriptedModel([ModelError("No credit is left.")]))
        show("The model's provider refuses.", await runtime.run(unpaid, "Hello."))

        buggy = agent(call("send_crew"), hooks=[broken_hook])
        show("A hook raises, so the call does not run.", await runtime.run(buggy, "Send a crew."))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="a real model, such as openai:NAME or anthropic:NAME")
    name = parser.parse_args().model
    anyio.run(main, model_from(name) if name else None)
