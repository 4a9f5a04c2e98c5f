"""Servers that others wrote: the reference ones, and one made with the official SDK."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import psutil
import pytest

from checkrein import Runtime, StopReason, events, hooks
from checkrein.testing import call
from checkrein_adapters.mcp import MCPClient, _limits
from support import approve_all, make, results, statuses
from support.cli import COMMAND
from support.mcp_harness import ask
from support.mock_openai import until
from support.paths import SUPPORT

SDK_SERVER = [sys.executable, str(SUPPORT / "mcp_sdk_server.py")]


def reference(name):
    if not (folder := os.environ.get("CHECKREIN_TEST_MCP_BIN")):
        pytest.skip("CHECKREIN_TEST_MCP_BIN does not name the reference servers' bin folder")
    return str(Path(folder, f"mcp-server-{name}"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("files").resolve()


@pytest.fixture(scope="module")
def files(root):
    with closing(MCPClient([reference("filesystem"), root])) as client:
        yield client


@pytest.fixture
def folder(root, anyio_backend_name):
    (root / anyio_backend_name).mkdir(exist_ok=True)
    return root / anyio_backend_name


def serving(root):
    return [p for p in psutil.Process().children() if p.is_running() and str(root) in p.cmdline()]


@pytest.mark.anyio
async def test_a_read_runs_and_a_write_waits_for_approval(files, folder):
    (old := folder / "old.txt").write_text("burst main")
    new = folder / "new.txt"
    script = [
        call("read_text_file", path=str(folder / "absent.txt")),
        call("read_text_file", path=str(old)),
        call("write_file", path=str(new), content="crew sent"),
        "done",
    ]
    agent = make(script, *files.tools(), hooks=[hooks.ask_before_effects()])
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        assert ([p.tool for p in paused.pending], new.exists()) == (["write_file"], False)
        assert "ENOENT" in results(paused)[0]
        assert results(paused)[1] == "burst main"
        outcome = await approve_all(runtime, paused)
    assert (statuses(outcome), new.read_text()) == ([("write_file", "applied")], "crew sent")


@pytest.mark.anyio
async def test_killing_the_server_mid_call_hangs_nothing(files, root, folder):
    """Reading a named pipe holds the call open inside the server."""
    os.mkfifo(pipe := folder / "pipe")
    edit = call("edit_file", path=str(pipe), edits=[{"oldText": "a", "newText": "b"}])
    agent = make([edit, call("list_directory", path=str(folder)), "done"], *files.tools())
    with ExitStack() as stack:

        def is_being_read():
            try:
                return stack.callback(os.close, os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
            except OSError:
                return False

        async with Runtime() as runtime:
            run = await runtime.start(agent, "go")
            await until(is_being_read)
            (server,) = serving(root)
            server.send_signal(signal.SIGKILL)
            outcome = await run.wait()
    assert (outcome.reason, statuses(outcome)) == (StopReason.COMPLETED, [("edit_file", "unknown")])
    assert "it got signal 9" in results(outcome)[0]
    assert "pipe" in results(outcome)[1]


MODULE = """
from checkrein import Agent
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.mcp import MCPClient

files = MCPClient([{program!r}, {folder!r}])
model = ScriptedModel([call("write_file", path="note.txt", content="hello"), "Written."])
agent = Agent("clerk", model=model, tools=files.tools(each={{"write_file": {{"approval": True}}}}))
"""


def test_a_modules_agent_pauses_in_one_process_and_resumes_in_another(tmp_path):
    code = MODULE.format(program=reference("filesystem"), folder=str(tmp_path))
    (tmp_path / "clerk.py").write_text(code)

    def checkrein(*arguments):
        done = subprocess.run(
            [COMMAND, *arguments, "--store", "runs.db", "--json"],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    paused = checkrein("run", "clerk:agent", "Write a note")
    assert (paused["reason"], (tmp_path / "note.txt").exists()) == ("awaiting_approval", False)
    ended = checkrein("approve", "clerk:agent", paused["run_id"], paused["pending"][0]["id"])
    assert ended["reason"] == "completed", ended["detail"]
    assert (ended["output"], (tmp_path / "note.txt").read_text()) == ("Written.", "hello")


def test_every_tool_of_the_everything_server_loads_and_its_image_arrives():
    with closing(MCPClient([reference("everything"), "stdio"])) as client:
        script = [call("get-sum", a=2, b=3), call("get-tiny-image"), "done"]
        outcome = make(script, *client.tools()).run_sync("go")
    assert "5" in results(outcome)[0]
    assert [image.media_type for m in outcome.messages for image in m.images] == ["image/png"]


@pytest.fixture(scope="module", params=["stdio", "http"])
def sdk_tools(request):
    with ExitStack() as stack:
        server = SDK_SERVER
        if request.param == "http":
            process = stack.enter_context(
                subprocess.Popen([*server, "http"], stdout=subprocess.PIPE)
            )
            stack.callback(process.kill)
            server = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        yield stack.enter_context(closing(MCPClient(server, connect_timeout=100))).tools()


@pytest.mark.anyio
@pytest.mark.long
async def test_the_newest_protocol_calls_and_cancels(sdk_tools, tmp_path):
    async with Runtime() as runtime:
        run = await runtime.start(make([call("wait", folder=str(tmp_path))], *sdk_tools), "go")
        await until((tmp_path / "began").exists)
        run.cancel()
        await until((tmp_path / "stopped").exists)
    outcome = await ask(sdk_tools, call("add", point={"x": 1}), call("add", point={"x": 1, "y": 2}))
    assert 'point: "y" is a required property' in results(outcome)[0]
    assert results(outcome)[1] == "3"


@pytest.mark.anyio
@pytest.mark.long
async def test_the_newest_protocol_hears_each_change_of_tools(sdk_tools, tmp_path):
    tidy = call("tidy", folder=str(tmp_path))
    for read_only in [False, True] * 5:
        steps = call("mark_tidy", read_only=read_only), tidy
        outcome = await ask(sdk_tools, *steps, hooks=[hooks.read_only()])
        assert ("no longer marks" in results(outcome)[1]) is not read_only
        assert (tmp_path / "tidied").exists() is read_only
        (tmp_path / "tidied").unlink(missing_ok=True)


@pytest.mark.anyio
async def test_the_subscription_alone_brings_the_news(sdk_tools, tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "NEWS_SECONDS", 0)
    for read_only in False, True:
        await ask(sdk_tools, call("mark_tidy", read_only=read_only))
        with anyio.fail_after(30):
            while True:
                outcome = await ask(sdk_tools, call("tidy", folder=str(tmp_path)))
                if (results(outcome) == ["tidied"]) is read_only:
                    break


@pytest.mark.anyio
@pytest.mark.parametrize("code", [-32020, -32021, -32022, -32042])
async def test_a_call_that_the_sdk_turns_away_has_failed(sdk_tools, code):
    outcome = await ask(sdk_tools, call("refuse", code=code))
    assert statuses(outcome) == [("refuse", "failed")]
    assert "not for this client" in results(outcome)[0]


@pytest.mark.anyio
async def test_a_tool_that_finds_halfway_that_it_cannot_ask_is_unknown(sdk_tools, tmp_path):
    outcome = await ask(sdk_tools, call("pay_then_ask", folder=str(tmp_path)))
    assert (tmp_path / "paid").exists()
    assert statuses(outcome) == [("pay_then_ask", "unknown")], results(outcome)


@pytest.mark.anyio
@pytest.mark.long(keep=2)
async def test_a_servers_progress_is_shown_redacted_while_the_call_runs(sdk_tools):
    agent, reports = make([call("copy_files")], *sdk_tools, hooks=[hooks.redact(r"sk-\d+")]), []
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        async with run.events() as feed:
            async for event in feed:
                if isinstance(event, events.ToolProgress):
                    reports.append(event.text)
                if len(reports) == 2:
                    run.cancel()
    assert reports == ["Copying [redacted] (1 of 2)", "1.5"]
