"""Agents whose model plays the script that the user's message names, and what their tools did."""

import json
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import anyio

from checkrein import Agent, Context, Wait, approvers, hooks, tool
from checkrein.models import Model, Price, RawCall, Reply
from support.service import unique

SCRIPTS = {}
REQUESTS = defaultdict(list)
"""What the model was sent, by the prompt."""
PAID = defaultdict(list)
BALANCES = Counter()
GATES = defaultdict(threading.Event)


def script(*steps):
    """A new prompt. Each call of the model takes the next step, whichever agent makes it.

    A step is a list of things, or one: text, a call, a `Thought`, a `Gate` or an exception.
    """
    SCRIPTS[prompt := f"Play {unique()}"] = steps
    return prompt


def heard(prompt):
    """What the model was last sent for this prompt."""
    return [(m.role, m.content) for m in REQUESTS[prompt][-1].messages if not m.notice]


class Thought(str):
    pass


class Gate(str):
    def __new__(cls):
        gate = super().__new__(cls, unique())
        GATES[gate].clear()
        return gate

    def open(self):
        GATES[self].set()


async def passing(gate):
    while not GATES[gate].is_set():
        await anyio.sleep(0.005)


class Player(Model):
    name, price, retries = "player", Price(0, 0), 1

    async def reply(self, request, on_text):
        if request.summarising:
            return Reply("Notes")
        said = (m.content for m in reversed(request.messages) if m.role == "user")
        prompt = next(text for text in said if text in SCRIPTS)
        step = SCRIPTS[prompt][len(REQUESTS[prompt])]
        REQUESTS[prompt].append(request)
        text, calls = "", []
        for thing in step if isinstance(step, list) else [step]:
            match thing:
                case Exception():
                    raise thing
                case RawCall():
                    calls.append(thing)
                case Gate():
                    await passing(thing)
                case Thought():
                    request.on_reasoning(str(thing))
                case _:
                    on_text(thing)
                    text += thing
        return Reply(text, calls)


@tool(effect=True, approval=True)
def pay(to: str, amount: int = 100) -> str:
    PAID[to].append(amount)
    return f"Paid {amount}"


@tool(
    effect=True, approval=True, preview=lambda call, ctx: f"Refund {BALANCES[call.arguments['to']]}"
)
def refund(to: str) -> str:
    PAID[to].append(BALANCES[to])
    return f"Refunded {BALANCES[to]}"


def look_up(order: int) -> str:
    if order < 0:
        raise LookupError("No such order")
    return f"Order {order} has left"


async def survey(ctx: Context, gate: str) -> str:
    ctx.progress("Half way")
    await passing(gate)
    return "Surveyed"


@tool(effect=True)
async def ship(gate: str) -> str:
    await passing(gate)
    return "Shipped"


def ask(question: str) -> Wait:
    return Wait(question)


def build() -> Wait:
    return Wait("The build is running", is_question=False)


@dataclass
class Leak:
    litres: int


def make(name, *more, **options):
    tools = [pay, refund, look_up, survey, ship, ask, build, *more]
    return Agent(name, model=Player(), tools=tools, **options)


AGENTS = [
    make(
        "desk",
        make("helper").as_tool(),
        make("billing").as_tool(handoff=True),
    ),
    make("guarded", approvers=[approvers.role("auditor", tools="refund")]),
    make("discreet", hooks=[hooks.redact(r"\+27\d{9}")]),
    make("typed", output=Leak),
    make("halted"),
]


class Stammerer(Model):
    """For a process that is to be killed: while the prompt's file is missing, it stops half way."""

    name, price = "stammerer", Price(0, 0)

    async def reply(self, request, on_text):
        *_, prompt = (m.content for m in request.messages if m.role == "user" and not m.notice)
        if request.turn == 1:
            return Reply("", [RawCall("tally", json.dumps({"file": f"{prompt}.tally"}))])
        if not Path(prompt).exists():
            on_text("It is al")
            await anyio.sleep_forever()
        on_text("Counted")
        return Reply("Counted")


@tool(effect=True)
def tally(file: str) -> str:
    with open(file, "a", encoding="utf-8") as marks:
        marks.write("|")
    return "Marked"


lasting = Agent("lasting", model=Stammerer(), tools=[tally], durable=True)
fragile = Agent("fragile", model=Stammerer(), tools=[tally])
