"""Agents for a server process to host. They meet the tests in files of the working directory.

Run as a script, this serves them on hypercorn and trio, mounted under a prefix.
"""

import os
import socket
import sys
from pathlib import Path

import anyio

from checkrein import Agent, Budget, Context, SpendLimit, Wait, approvers, hooks, tool
from checkrein.models import Price
from checkrein.testing import ScriptedModel, call

PREFIX = "/api/agents"


async def wait(gate: str) -> str:
    """Wait until a file exists."""
    Path(f"{gate}.reached").touch()
    while not Path(gate).exists():
        await anyio.sleep(0.02)
    return "opened"


@tool(effect=True, approval=True)
def pay(to: str, amount: int) -> str:
    """Pay somebody."""
    with open(f"{to}.paid", "a", encoding="utf-8") as paid:
        paid.write(f"{amount};")
    return "paid"


def said(request):
    return [m for m in request.messages if m.role != "tool" and m.content and not m.notice]


def play(request):
    """Take a turn for each of the prompt's words `wait:GATE` and `pay:NAME`, then sum up."""
    messages = said(request)
    words = [word.partition(":") for message in messages for word in message.content.split()]
    steps = [
        call("wait", gate=name) if verb == "wait" else call("pay", to=name, amount=100)
        for verb, _, name in words
        if verb in ("wait", "pay")
    ]
    if request.turn <= len(steps):
        return steps[request.turn - 1]
    return " | ".join(
        message.content
        + "[image]" * len(message.images)
        + "".join(f"[{pdf.name}: {pdf.data.decode()}]" for pdf in message.documents)
        for message in messages
    )


async def survey(ctx: Context, gate: str) -> str:
    while not Path(gate).exists():
        ctx.progress("Calling +27821234567")
        await anyio.sleep(0.02)
    return "surveyed"


def ponder(request):
    request.on_reasoning("Ask +27821234567")
    return call("survey", gate=said(request)[0].content) if request.turn == 1 else "Done"


def make(name, **options):
    return Agent(name, model=ScriptedModel(play), tools=[wait, pay], **options)


clerk = make("clerk", budget=Budget(turns=10), hooks=[hooks.redact(r"\+27\d{9}")])
guarded = make("guarded", approvers=[approvers.not_requester(), approvers.role("treasurer")])
durable = make("durable", durable=True)
crowd = make("crowd/night shift")
thrifty = Agent(
    "thrifty",
    model=ScriptedModel(["Done"], price=Price(1_000, 1_000)),
    spend_limit=SpendLimit(0.2, reply_tokens=16),
)
manager = Agent(
    "manager",
    model=ScriptedModel([call("clerk", task="pay:supplier"), "Paid"]),
    tools=[clerk.as_tool(description="Pays bills.")],
)
surveyor = Agent("surveyor", model=ScriptedModel(ponder), tools=[survey], hooks=clerk.hooks)
AGENTS = ["clerk", "guarded", "durable", "crowd", "thrifty", "manager", "surveyor"]


def ask(question: str, seconds: float | None = None) -> Wait:
    return Wait(question, seconds)


@tool(effect=True)
async def ship(gate: str, ctx: Context) -> Wait:
    """Start a job, which learns from a file where to report."""
    with open(f"{gate}.job", "a", encoding="utf-8") as job:
        job.write(ctx.call_id)
    await wait(gate)
    return Wait("The carrier has it")


def help_out(request):
    """A question, an approval, a job and a timer. The prompt names the payee and the gate."""
    name = request.messages[0].content
    results = [m.content for m in request.messages if m.role == "tool"][1:]
    steps = [
        call("ask", question="Which order?"),
        call("pay", to=name, amount=5),
        call("ship", gate=name),
        call("ask", question="Anything else?", seconds=0.2),
    ]
    return [*steps, " | ".join(results)][len(results)]


returns = Agent("returns", model=ScriptedModel(help_out), tools=[ask, pay, ship])
triage = Agent(
    "triage",
    model=ScriptedModel([call("returns")]),
    tools=[returns.as_tool(handoff=True)],
    durable=True,
)


def serve_on_trio(store, tokens):
    import hypercorn.trio
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from checkrein_adapters.service import Service, bearer_tokens
    from checkrein_adapters.service._token_file import read_tokens
    from support.databases import open_store

    service = Service(
        [globals()[name] for name in AGENTS],
        store=open_store(store),
        authenticate=bearer_tokens(read_tokens(Path(tokens))),
        drain=0,
    )
    app = Starlette(routes=[Mount(PREFIX, service)], lifespan=service.lifespan)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = hypercorn.Config.from_mapping(bind=f"fd://{os.dup(listener.fileno())}", errorlog=None)
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}{PREFIX}", flush=True)
    anyio.run(hypercorn.trio.serve, app, config, backend="trio")


if __name__ == "__main__":
    serve_on_trio(*sys.argv[1:])
