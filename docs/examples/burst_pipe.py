"""A town's repair agent: a denied tool, redaction, a restart, a cancel and the ledger.

    python burst_pipe.py
    python burst_pipe.py --model anthropic:claude-sonnet-4-5

The town is fictional. This program plays its residents and its supervisor.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import anyio

from checkrein import Agent, Approve, Outcome, Runtime, approvers, events, hooks, tool
from checkrein.models import RawCall
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.models import model_from
from checkrein_adapters.sqlite import SQLiteStore

PHONE = "+1 202 555 0147"


async def inspect_main(street: str) -> str:
    """Read the sensors of a street's water main."""
    if "Orchard" in street:
        await anyio.sleep(60)  # these sensors are slow to answer
    return "The pressure is falling."


@tool(effect=True)
def text_everybody(text: str) -> str:
    """Send a text message to every resident of the town."""
    print("  [every resident gets a text]")
    return "Sent."


@tool(effect=True, approval=True)
def send_crew(street: str, contact_phone: str) -> str:
    """Send a repair crew to a street."""
    print(f"  [a crew leaves for {street}, and will call {contact_phone}]")
    return f"The crew is on its way, and will call {contact_phone}."


script: list[str | RawCall] = [
    call("inspect_main", street="Kraal Street"),
    call("text_everybody", text="Do not use the water!"),
    call("send_crew", street="Kraal Street", contact_phone="[redacted-1]"),
    "A crew is on its way to Kraal Street.",
    call("inspect_main", street="Orchard Close"),
]

agent = Agent(
    "repairs",
    model=ScriptedModel(lambda request: script.pop(0)),
    instructions="You handle reports of leaks. Inspect the main, warn the residents, and send a "
    "crew. Pass on a redacted phone number as it stands.",
    tools=[inspect_main, text_everybody, send_crew],
    hooks=[
        # The model is told and goes on. Without stop=False, asking would end the run.
        hooks.deny("text_everybody", stop=False),
        # The model and the ledger get a placeholder. Only send_crew gets the number.
        hooks.redact(hooks.PHONES, restore_for=["send_crew"]),
    ],
    approvers=[approvers.role("supervisor")],
)


def show(outcome: Outcome[str]) -> None:
    print(f"  {outcome.reason}: {outcome.output or outcome.detail}")


async def take_report(agent: Agent[str], database: Path) -> None:
    print("A resident reports a burst main.")
    async with Runtime(store=SQLiteStore(database)) as runtime:
        show(await runtime.run(agent, f"A main has burst on Kraal Street. Call me on {PHONE}."))


async def approve_after_restart(agent: Agent[str], database: Path) -> None:
    print("After a restart, the supervisor approves what is waiting.")
    async with Runtime([agent], store=SQLiteStore(database)) as runtime:
        for record in await runtime.store.runs(status="paused"):
            paused = await runtime.outcome(record.run_id)
            for pending in paused.pending if paused else []:
                print(f"  approving {pending.tool} {pending.arguments}")
                yes = Approve(pending.id, by="sam", roles=("supervisor",))
                run = await runtime.resume(record.run_id, yes)
                show(await run.wait())


async def cancel_false_alarm(agent: Agent[str], database: Path) -> None:
    print("A second report is a false alarm, and is cancelled while a tool is at work.")
    async with Runtime(store=SQLiteStore(database)) as runtime:
        run = await runtime.start(agent, "There is a puddle in Orchard Close.")
        async with run.events() as live:
            async for event in live:
                if isinstance(event, events.ToolStarted):
                    run.cancel(by="sam", reason="it is only rain")
        show(await run.wait())


async def audit(database: Path) -> None:
    print("The ledger says what happened, and who decided.")
    store = SQLiteStore(database)
    for record in reversed(await store.runs()):
        for line in await store.events(record.run_id):
            match json.loads(line):
                case {"type": "run_started", "prompt": prompt}:
                    print(f"  report: {prompt}")
                case {"type": "tool_finished", "tool": name, "status": status, "result": result}:
                    print(f"    {name} ({status}): {result}")
                case {"type": "approval_decided", "tool": name, "approved": True, "by": by}:
                    print(f"    {by} approved {name}")
                case {"type": "cancel_requested", "by": by, "reason": reason}:
                    print(f"    {by} cancelled the run: {reason}")
    print("  Its hash chain is intact:", (await store.verify()).ok)
    await store.aclose()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="a real model, such as openai:NAME or anthropic:NAME")
    if name := parser.parse_args().model:
        agent = replace(agent, model=model_from(name))
    with tempfile.TemporaryDirectory() as folder:
        # Each step has its own event loop and runtime. Only the file carries the runs over.
        database = Path(folder, "runs.db")
        anyio.run(take_report, agent, database)
        anyio.run(approve_after_restart, agent, database)
        anyio.run(cancel_false_alarm, agent, database)
        anyio.run(audit, database)
