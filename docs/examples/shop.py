"""A shop's support chat: order look-up, a question, and refunds under a quota.

    python shop.py
    python shop.py --model anthropic:claude-sonnet-4-5

The shop is fictional. This program plays the customer and the manager.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from checkrein import (
    Agent,
    Answer,
    Approve,
    Context,
    NotApplied,
    PendingCall,
    Quota,
    Runtime,
    ToolCall,
    Wait,
    tool,
)
from checkrein.models import RawCall
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.models import model_from
from checkrein_adapters.sqlite import SQLiteStore


@dataclass
class Order:
    customer: str
    item: str
    paid_cents: int
    refunded_cents: int = 0


ORDERS = {
    1041: Order("ada", "mug", 1_200),
    1042: Order("ada", "teapot", 4_500),
    1043: Order("bob", "kettle", 8_000),
}


def find(order: int, ctx: Context[None]) -> Order:
    """The customer is the run's owner, which the program sets and the model cannot change."""
    if order not in ORDERS or ORDERS[order].customer != ctx.owner:
        raise NotApplied(f"This customer has no order {order}.")
    return ORDERS[order]


def look_up(order: int, ctx: Context[None]) -> Order:
    """Look up one of the customer's orders by its number."""
    return find(order, ctx)


def ask_customer(question: str) -> Wait:
    """Ask the customer for something that you need."""
    return Wait(question)  # the run pauses until somebody answers


def describe_refund(call: ToolCall, ctx: Context[None]) -> str:
    """What the manager sees. If it changes before the refund is made, they are asked again."""
    order = find(call.arguments["order"], ctx)
    return (
        f"Pays {order.customer} ${call.arguments['cents'] / 100:.2f} for the {order.item}. "
        f"It cost ${order.paid_cents / 100:.2f}, and ${order.refunded_cents / 100:.2f} is refunded."
    )


# Each customer can get $50 without a manager, over all their chats. For $50 a day, add
# seconds=86_400.
allowance = Quota(5_000, amount=lambda arguments: arguments["cents"])


@tool(effect=True, quota=allowance, preview=describe_refund)
def refund(order: int, cents: int, ctx: Context[None]) -> str:
    """Refund all or part of an order."""
    found = find(order, ctx)
    if not 0 < cents <= found.paid_cents - found.refunded_cents:
        # NotApplied says that nothing happened, so the quota gets its amount back.
        raise NotApplied("The amount must be positive, and no more than is left to refund.")
    found.refunded_cents += cents
    return f"Refunded {cents} cents."


script: list[str | RawCall] = [
    call("ask_customer", question="What is the number of the order?"),
    call("look_up", order=1041),
    call("refund", order=1041, cents=1_200),
    "I have refunded $12 for the mug.",
    call("look_up", order=1042),
    call("refund", order=1042, cents=4_500),
    "I have refunded $45 for the teapot too.",
]

agent = Agent(
    "shop",
    model=ScriptedModel(lambda request: script.pop(0)),
    instructions="You are a shop's support. Refund broken goods in full. Be brief. "
    "If you lack the order's number, get it with ask_customer.",
    tools=[look_up, ask_customer, refund],
)


def respond(pending: PendingCall) -> Answer | Approve:
    """Stands in for your chat window and your manager's inbox."""
    if pending.kind == "input":
        print(f"shop asks: {pending.reason}\nada: 1041")
        return Answer(pending.id, "1041", by="ada")
    print(f"to the manager: {pending.reason}\n  {pending.preview}\nmanager: approved")
    return Approve(pending.id, by="manager")


async def chat(runtime: Runtime, agent: Agent[str], text: str) -> None:
    """One turn. The store has the earlier ones, so any process could take it."""
    print(f"ada: {text}")
    outcome = await runtime.run(agent, text, owner="ada", conversation="chat-1")
    while outcome.reason.is_pause:
        run = await runtime.resume(outcome.run_id, *map(respond, outcome.pending), owner="ada")
        outcome = await run.wait()
    print(f"shop: {outcome.output or outcome.detail}\n")


async def main(agent: Agent[str], database: Path) -> None:
    async with Runtime(store=SQLiteStore(database)) as runtime:
        await chat(runtime, agent, "My mug arrived broken.")
        await chat(runtime, agent, "So did the teapot, order 1042.")
        messages = await runtime.messages("chat-1", owner="ada")
    print("The stored conversation:", ", ".join(m.role for m in messages if not m.notice))
    print("Cents refunded:", {number: order.refunded_cents for number, order in ORDERS.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="a real model, such as openai:NAME or anthropic:NAME")
    if name := parser.parse_args().model:
        agent = replace(agent, model=model_from(name))
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, agent, Path(folder, "runs.db"))
