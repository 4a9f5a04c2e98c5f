"""An agent for Temporal workers in any process. Its tools leave marks in the working directory."""

import os
import secrets
from collections import Counter
from pathlib import Path

import anyio
import pytest
from temporalio.client import Client

from checkrein import Agent, Context, approvers, hooks, tool
from checkrein.testing import ScriptedModel, call

SERVER = "CHECKREIN_TEST_TEMPORAL_ADDRESS"
PHONE = "+27 82 555 0147"


def environment():
    """Without the user's own Temporal settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    return kept | {"TEMPORAL_CONFIG_FILE": os.devnull}


def mark(what):
    with open("marks", "a", encoding="utf-8") as file:
        file.write(f"{what}\n")


def marks():
    return Counter(Path("marks").read_text().splitlines() if Path("marks").exists() else ())


async def held(ctx, name):
    """Until the test makes a file of that name."""
    mark(f"{name} {ctx.run_id} {os.getpid()}")
    while not Path(name).exists():
        await anyio.sleep(0.1)


@tool(effect=True)
async def pay(ctx: Context) -> str:
    mark(f"paid {ctx.run_id}")
    return "a confidential receipt"


@tool(effect=True)
async def wire(ctx: Context) -> str:
    mark(f"wired {ctx.run_id}")
    await held(ctx, "go")
    return "wired"


async def wait(ctx: Context) -> str:
    try:
        await held(ctx, "go")
    except anyio.get_cancelled_exc_class():
        Path("interrupted").touch()
        raise
    return "waited"


@tool(effect=True, approval=True)
async def sms(to: str, ctx: Context) -> str:
    mark(f"sms {ctx.run_id} {to}")
    return "sent"


def script(request):
    """A prompt begins with the tools to call. It goes by results, as a lost turn is not retaken."""
    names = request.messages[0].content.partition(":")[0].split()
    steps = [call(name, to="[redacted-1]") if name == "sms" else call(name) for name in names]
    return [*steps, "a confidential answer"][sum(m.role == "tool" for m in request.messages)]


def prompt(tools):
    return f"{tools}: a confidential request from {PHONE}"


options = {
    "model": ScriptedModel(script),
    "tools": [pay, wire, wait, sms],
    "hooks": [hooks.redact(r"\+27[\d ]{11,12}", restore_for=["sms"])],
    "approvers": [approvers.role("chief")],
}
agent, plain = Agent("clerk", durable=True, **options), Agent("plain", **options)
twice = Agent(
    "twice",
    model=ScriptedModel([[call("sms", to="ada"), call("sms", to="bob")], "Sent"]),
    tools=[sms],
    durable=True,
)


def delegate(request):
    done = any(message.role == "tool" for message in request.messages)
    return "a confidential report" if done else call("clerk", task=request.messages[0].content)


manager = Agent(
    "manager",
    model=ScriptedModel(delegate),
    tools=[agent.as_tool(description="Does the work.")],
    durable=True,
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def task_queue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return f"test-{secrets.token_hex(8)}"


@pytest.fixture
async def client():
    if not os.environ.get(SERVER):
        pytest.skip(f"needs a Temporal server: set {SERVER}")
    return await Client.connect(os.environ[SERVER], identity="test")


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


async def result(client, run_id):
    with anyio.fail_after(90):
        return await client.get_workflow_handle(run_id).result()
