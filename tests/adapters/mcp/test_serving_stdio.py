"""`checkrein mcp`, as a coding assistant starts it."""

import json
import os
import signal
import subprocess
from contextlib import aclosing

import pytest
from mcp import Client, MCPError, StdioServerParameters

from checkrein_adapters.sqlite import SQLiteStore
from support.cli import COMMAND, PATIENCE
from support.mcp_serving import awaits_approval, reason, run_of, text
from support.service import until

TOOLS = """
import os, signal, subprocess
from pathlib import Path
import anyio
from checkrein import Agent, Context, tool

print("loading")

def noisy(ctx: Context) -> str:
    print("from print")
    subprocess.run(["sh", "-c", "cat; echo from a child"])
    return ctx.owner

@tool(effect=True, approval=True)
def pay(cents: int) -> str:
    with open("paid", "a") as paid:
        paid.write(f"{cents};")
    return "paid"

@tool(effect=True)
async def ship() -> str:
    Path("begun").touch()
    while not Path("open").exists():
        await anyio.sleep(0.02)
    return "shipped"

@tool(effect=True)
def burst() -> None:
    pay(7)
    os.kill(os.getpid(), signal.SIGKILL)

agent = Agent("desk", tools=[noisy, pay, ship, burst])
"""
SERVE = ["mcp", "desk:agent", "--store", "runs.db", "--by", "ann", "--hold", "0"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "desk.py").write_text(TOOLS)
    return tmp_path


def command(folder, *words):
    return subprocess.check_output([COMMAND, *words, "--store", "runs.db"], cwd=folder, text=True)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.long
async def test_a_call_is_approved_in_a_terminal_and_outlives_the_server(folder):
    server = StdioServerParameters(command=COMMAND, args=SERVE, cwd=folder, env=dict(os.environ))
    async with Client(server, mode="legacy") as client:
        assert [t.name for t in (await client.list_tools()).tools][:2] == ["noisy", "pay"]
        assert text(await client.call_tool("noisy")) == "ann"
        asked = await client.call_tool("pay", {"cents": 7})
        assert awaits_approval(asked) and not (folder / "paid").exists()
    call = json.loads(command(folder, "pending", "--json"))
    async with Client(server) as client:
        assert text(await client.call_tool("pay", {"cents": 7})) == text(asked)
        command(folder, "approve", "desk:agent", run_of(asked), call["call_id"])
        result = await client.call_tool("pay", {"cents": 7})
        assert (text(result), run_of(result)) == ("paid", run_of(asked))
    assert (folder / "paid").read_text() == "7;"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.long
async def test_a_retry_after_a_kill_is_told_that_the_effect_is_unknown(folder):
    server = StdioServerParameters(command=COMMAND, args=SERVE, cwd=folder, env=dict(os.environ))
    async with Client(server) as client:
        with pytest.raises(MCPError):
            await client.call_tool("burst")
    async with aclosing(SQLiteStore(folder / "runs.db")) as store:
        (run,) = await store.runs()
        await store.renew((await store.load(run.run_id)).host, 0)
    async with Client(server) as client:
        result = await client.call_tool("burst")
    assert (result.is_error, reason(result), run_of(result)) == (True, "effect_unknown", run.run_id)
    assert (folder / "paid").read_text() == "7;"


@pytest.mark.parametrize("how", ["end of input", "SIGTERM"])
@pytest.mark.long
def test_an_effect_in_flight_finishes_when_the_client_leaves(folder, how):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([COMMAND, *SERVE], cwd=folder, text=True, **pipes) as server:

        def send(number, method, **params):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=server.stdin, flush=True)

        try:
            client = {"name": "test", "version": "1"}
            send(1, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
            assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "desk"
            send(2, "tools/call", name="ship", arguments=[])
            assert json.loads(server.stdout.readline())["error"]["code"] == -32602
            send(3, "tools/call", name="ship")
            until((folder / "begun").exists)
            server.send_signal(signal.SIGTERM) if how == "SIGTERM" else server.stdin.close()
            (folder / "open").touch()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()
        log = server.stderr.read()
        assert log.startswith("loading\n") and "Traceback" not in log, log
    run_id = json.loads(command(folder, "runs", "--json"))["run_id"]
    assert "shipped" in command(folder, "show", run_id)
