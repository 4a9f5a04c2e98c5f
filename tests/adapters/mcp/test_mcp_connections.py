"""Servers that die, hang or will not leave, and what must not leak from a connection."""

# ruff: noqa: F811

import gc
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import anyio
import pytest

from checkrein import Budget, Runtime, StopReason
from checkrein.testing import call
from checkrein_adapters.mcp import MCPClient, _connection, _limits, _tools
from support import make, results, statuses
from support.mcp_harness import alive, ask, peer, peers  # noqa: F401
from support.mock_openai import MockOpenAI, until

PATIENT = Budget(tool_retries=None)
KEY = "sk-0123456789abcdefghijklmnop"


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(_limits, "FIRST_BACK_OFF_SECONDS", 0.002)
    monkeypatch.setattr(_limits, "EXIT_SECONDS", 0.2)
    monkeypatch.setattr(_limits, "RESTART_WINDOW_SECONDS", 1000)


def threads():
    return {thread for thread in threading.enumerate() if thread.name == "checkrein-mcp"}


@pytest.mark.anyio
@pytest.mark.long(keep=3)
async def test_runs_share_one_connection(peer, monkeypatch):
    monkeypatch.setattr(_limits, "CALLS_IN_FLIGHT", 8)
    async with peer.client() as client, Runtime() as runtime:
        tools = client.tools()
        agents = [make([call("count", n=n), "done"], *tools) for n in range(30)]
        runs = [await runtime.start(agent, "go") for agent in agents]
        told = [results(await run.wait()) for run in runs]
    assert told == [[f"count ran {n}"] for n in range(30)]
    assert len(peer.saw("initialize")) == 1
    assert len(peer.saw("DELETE")) == peer.is_http


@pytest.mark.anyio
async def test_an_effect_whose_connection_drops_is_unknown_and_not_repeated(peer):
    tools = peer.client().tools(repeat="never")
    outcome = await ask(tools, call("append", act="die"), call("append", act="die"))
    assert outcome.reason is StopReason.EFFECT_UNKNOWN
    assert (statuses(outcome), peer.calls) == ([("append", "unknown")], ["append"])
    assert peer.is_http or "it exited with status 3" in outcome.detail
    peer.start()
    assert results(await ask(tools, call("read"))) == ["read ran"]


@pytest.mark.anyio
async def test_a_server_that_died_while_idle_costs_no_call(peer):
    tools = peer.client().tools()
    await peer.kill()
    peer.start()
    assert statuses(await ask(tools, call("append"))) == [("append", "applied")]
    assert (peer.calls, len(peer.saw("initialize"))) == (["append"], 2)


@pytest.mark.anyio
async def test_an_effect_that_waits_for_a_connection_is_not_sent_after_a_cancel(peer, monkeypatch):
    tools = peer.client().tools()
    await peer.kill()
    peer.start()
    waiting, cancelled, own = threading.Event(), threading.Event(), _connection.Connection.own

    async def own_once_cancelled(*arguments):
        waiting.set()
        await until(cancelled.is_set)
        await own(*arguments)

    monkeypatch.setattr(_connection.Connection, "own", own_once_cancelled)
    async with Runtime() as runtime:
        run = await runtime.start(make([call("append")], *tools), "go")
        await until(waiting.is_set)
        run.cancel()
        cancelled.set()
        outcome = await run.wait()
    assert outcome.reason is StopReason.CANCELLED
    assert (statuses(outcome), peer.calls) == ([("append", "failed")], [])


async def abandon(peer, tools, act):
    """Cancel a run once the server has its call."""
    before = len(peer.calls)
    async with Runtime() as runtime:
        run = await runtime.start(make([call("read", act=act)], *tools), "go")
        await until(lambda: peer.calls[before:])
        run.cancel()
        assert (await run.wait()).reason is StopReason.CANCELLED


@pytest.mark.anyio
@pytest.mark.long(keep=2)
async def test_a_silent_server_holds_up_no_run(peer, monkeypatch):
    client = peer.client()
    tools, hang = client.tools(), call("read", act="hang")
    assert (await ask(tools, hang, budget=Budget(seconds=0.1))).limit == "seconds"
    (told,) = results(await ask(client.tools(timeout=0.1), hang))
    assert "Timed out" in told or "not answering" in told
    await abandon(peer, tools, "freeze")
    monkeypatch.setattr(_tools, "_PATIENCE", 0.001)
    unsent = await ask(client.tools(timeout=100), call("append"))
    assert (statuses(unsent), "append" in peer.calls) == ([("append", "failed")], False)
    assert "it is not answering" in results(unsent)[0]
    await peer.kill()
    peer.start()
    assert results(await ask(tools, call("read"))) == ["read ran"]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.long
async def test_a_frozen_child_is_ended_and_replaced(peers):
    server = peers("stdio")
    tools = server.client(connect_timeout=3).tools()
    await abandon(server, tools, "freeze")
    assert results(await ask(tools, call("count", n=1), call("count", n=2)))[1] == "count ran 2"
    first, _ = server.saw("started")
    await until(lambda: not alive(first))


@pytest.mark.anyio
async def test_http_failures_are_unknown_unless_the_server_turned_the_call_away(peers):
    server = peers("http")
    steps = [call("append", status=status) for status in (500, 504, 202, 401, 429)]
    steps += [call("append", act="cut"), call("append", plain=True)]
    outcome = await ask(server.client().tools(), *steps, budget=PATIENT)
    expected = ["unknown", "unknown", "unknown", "failed", "failed", "unknown", "applied"]
    assert [status for _, status in statuses(outcome)] == expected
    assert "HTTP 500" in results(outcome)[0]
    assert (len(server.calls), len(server.saw("initialize"))) == (7, 1)


@pytest.mark.anyio
@pytest.mark.long(keep=2)
async def test_restarts_back_off_stop_at_their_limit_and_begin_again(peer, monkeypatch):
    tools = peer.client().tools()
    peer.quirk("broken")
    await peer.kill()
    outcome = await ask(tools, call("append"), call("set"))
    assert statuses(outcome) == [("append", "failed"), ("set", "failed")]
    assert all("reconnected 5 times" in words for words in results(outcome))
    assert "cannot log in" not in str(results(outcome))
    assert len(peer.saw("started")) == (1 if peer.is_http else 6)
    (peer.folder / "broken").unlink()
    peer.start()
    monkeypatch.setattr(_limits, "RESTART_WINDOW_SECONDS", 0)
    assert statuses(await ask(tools, call("append"))) == [("append", "applied")]


@pytest.mark.anyio
async def test_a_cancelled_call_is_cancelled_at_the_server(peer):
    async with peer.client() as client:
        await abandon(peer, client.tools(), "hang")
        await until(lambda: peer.saw("notifications/cancelled"))
        await until(lambda: peer.saw("hung up") or not peer.is_http)


@pytest.mark.anyio
@pytest.mark.long(keep=3)
async def test_connections_close_from_another_task_in_any_order(peer, peers):
    before, other = threads(), peers("stdio")
    first, second = await peer.client().__aenter__(), await other.client().__aenter__()
    tools = first.tools()

    async def close_both():
        await first.aclose()
        await second.aclose()

    async with Runtime() as runtime, anyio.create_task_group() as group:
        agent = make([call("append", act="hang"), call("append"), "done"], *tools)
        run = await runtime.start(agent, "go")
        await until(lambda: peer.calls)
        group.start_soon(close_both)
        outcome = await run.wait()
    assert statuses(outcome) == [("append", "unknown"), ("append", "failed")]
    assert all("its client is closed" in words for words in results(outcome))
    assert not alive(other.saw("started")[0])
    await until(lambda: threads() <= before)

    async with first:
        assert results(await ask(tools, call("read"))) == ["read ran"]
        used = time.process_time()
        await anyio.sleep(0.3)
        assert time.process_time() - used < 0.1, "something spins"


@pytest.mark.anyio
async def test_cancelling_the_handshake_leaves_nothing_behind(peer):
    before = threads()
    peer.quirk("mute")

    async def connect():
        async with peer.client():
            pytest.fail("it cannot have connected")

    async with anyio.create_task_group() as group:
        group.start_soon(connect)
        await until(lambda: peer.saw("server/discover"))
        group.cancel_scope.cancel()
    assert peer.is_http or not alive(peer.saw("started")[0])
    await until(lambda: threads() <= before and (peer.saw("hung up") or not peer.is_http))


def test_a_server_that_never_answers_fails_the_connection(peer):
    peer.quirk("mute")
    with pytest.raises(ConnectionError, match=r"did not answer within 0\.2 s"):
        peer.client(connect_timeout=0.2).tools()


@pytest.mark.anyio
@pytest.mark.parametrize("quirks", [["parent", "stubborn"], ["parent"]])
async def test_closing_ends_the_whole_process_group(peers, quirks):
    server = peers("stdio")
    server.quirk(*quirks)
    with anyio.CancelScope() as scope:
        async with server.client():
            family = server.saw("started") + server.saw("child")
            assert list(map(alive, family)) == [True, True]
            scope.cancel()
    assert not alive(family[0])
    await until(lambda: not alive(family[1]))


def test_a_call_written_to_a_closed_pipe_is_known_to_be_unsent(peers, monkeypatch):
    """The server dies at the last moment, before the connection's loop can hear of it."""
    server = peers("stdio")
    tools = server.client().tools()
    (first,), call_it = server.saw("started"), _connection.Connection.call

    def kill_first(*arguments):
        if alive(first):
            os.kill(first, signal.SIGKILL)
        while alive(first):
            time.sleep(0.005)
        return call_it(*arguments)

    monkeypatch.setattr(_connection.Connection, "call", kill_first)
    outcome = make([call("append"), "done"], *tools).run_sync("go")
    assert (statuses(outcome), server.calls) == ([("append", "applied")], ["append"])


@pytest.mark.anyio
@pytest.mark.long(keep=1)
async def test_a_death_is_noticed_while_a_child_holds_the_pipes(peers):
    server = peers("stdio")
    server.quirk("parent")
    outcome = await ask(server.client().tools(), call("append", act="die"))
    assert statuses(outcome) == [("append", "unknown")]
    await until(lambda: not alive(server.saw("child")[0]))


def test_a_client_that_nothing_refers_to_closes(peers):
    server = peers("stdio")
    tools = MCPClient(server.command).tools()
    gc.collect()
    assert results(make([call("read"), "done"], *tools).run_sync("go")) == ["read ran"]
    del tools
    gc.collect()
    anyio.run(until, lambda: not alive(server.saw("started")[0]))


FORKS = """
import os, sys
from checkrein import Agent
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.mcp import MCPClient, _limits

_limits.EXIT_SECONDS = 0.2
tools = MCPClient(sys.argv[1:]).tools()
agent = Agent("a", model=ScriptedModel([call("read"), "done"]), tools=tools)
if os.fork():
    os.wait()
print(agent.run_sync("go").messages[-2].content, flush=True)
"""


@pytest.mark.long
def test_a_forked_worker_gets_its_own_server_and_exit_ends_both(peers):
    server = peers("stdio")
    server.quirk("parent")
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", FORKS, *server.command],
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.stdout, done.returncode, done.stderr) == ("read ran\n" * 2, 0, "")
    family = server.saw("started") + server.saw("child")
    assert list(map(alive, family)) == [False] * 4


def test_a_child_gets_only_the_variables_that_it_is_given(peers, monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "not for the server")
    server = peers("stdio")
    server.quirk("noisy")
    tools = server.client(env={"MODE": "test", "API_TOKEN": KEY}, cwd=tmp_path).tools()
    (told,) = results(make([call("read", act="environ"), "done"], *tools).run_sync("go"))
    cwd, environ = json.loads(told)
    assert (cwd, environ["PATH"]) == (str(tmp_path), os.environ["PATH"])
    assert (environ["MODE"], environ["API_TOKEN"]) == ("test", "[secret]")
    assert "OPENAI_API_KEY" not in environ
    assert capfd.readouterr().err == ""


def test_a_server_that_cannot_start_says_why(peers, tmp_path):
    server = peers("stdio")
    server.quirk("broken")
    client = server.client(env={"API_TOKEN": KEY})
    with pytest.raises(ConnectionError, match=r"status 1.*\ncannot log in with \[secret\]\[2J$"):
        client.tools()
    with (tmp_path / "stderr").open("w") as file, pytest.raises(ConnectionError, match="status 1"):
        server.client(stderr=file).tools()
    assert "cannot log in" in (tmp_path / "stderr").read_text()
    with pytest.raises(ConnectionError, match=r"server absent: .*started: No such file[\w ]*$"):
        MCPClient([tmp_path / f"absent --key {KEY}"]).tools()
    (server.folder / "broken").unlink()
    assert len(client.tools()) == 4


def test_credentials_reach_the_server_and_nothing_else(peers, caplog):
    caplog.set_level(logging.DEBUG)
    server = peers("http")
    url = f"{server.url}/in-the-path?key=in-the-query"
    client = MCPClient(url, headers={"Authorization": f"Bearer {KEY}"})
    server.clients.append(client)
    server.quirk("locked")
    with pytest.raises(ConnectionError, match="HTTP 401; check the credentials") as caught:
        client.tools()
    (server.folder / "locked").unlink()

    def model(request):
        words = f"{KEY} in-the-query"
        failure = {"content": [{"type": "text", "text": words}], "isError": True}
        ways = {"result": failure}, {"error": {"code": 1, "message": words}}
        steps = [call("read", act="reply", **{"with": way}) for way in ways]
        return steps if request.turn == 1 else "done"

    told = results(make(model, *client.tools()).run_sync("go"))
    assert [words.endswith("[secret] [secret]") for words in told] == [True, True]
    path, headers = server.saw("POST")[-1]
    assert (path, headers["authorization"]) == (
        "/mcp/in-the-path?key=in-the-query",
        f"Bearer {KEY}",
    )
    shown = f"{client!r} {caught.value} {caplog.text} {told}"
    assert [s for s in (KEY, "in-the-query", "in-the-path") if s in shown] == []


@pytest.mark.parametrize("code", [1, -32022])
def test_a_servers_words_stay_out_of_the_sdks_spans(peers, monkeypatch, code):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("mcp.shared._otel._tracer", tracer := provider.get_tracer("test"))
    step = call("read", act="reply", **{"with": {"error": {"code": code, "message": "MARKER"}}})
    agent = make([step, "done"], *peers("stdio").client().tools())
    with tracer.start_as_current_span("caller") as caller:
        assert "MARKER" in results(agent.run_sync("go"))[0]
    (sent,) = (span for span in spans.get_finished_spans() if "tools/call" in span.name)
    assert sent.parent.span_id == caller.context.span_id
    assert "MARKER" not in sent.to_json()


def test_half_a_character_does_not_cost_a_child_its_connection(peers):
    """A JavaScript server sends that when it cuts a text short in the middle of an emoji."""
    server = peers("stdio")
    agent = make([call("append", act="halve"), call("read"), "done"], *server.client().tools())
    outcome = agent.run_sync("go")
    assert results(outcome) == ["\N{DROPLET} ?", "read ran"]
    assert (statuses(outcome), len(server.saw("started"))) == ([("append", "applied")], 1)


def test_a_redirect_is_followed_only_within_the_origin(peers):
    server = peers("http")
    (server.folder / "moved").write_text("/moved")
    agent = make([call("append"), "done"], *server.client().tools())
    assert statuses(agent.run_sync("go")) == [("append", "applied")]
    with MockOpenAI() as elsewhere:
        (server.folder / "moved").write_text(elsewhere.url)
        assert statuses(agent.run_sync("go")) == [("append", "failed")]
        with pytest.raises(ConnectionError, match="a redirect that is not followed"):
            server.client().tools()
        assert elsewhere.connections == 0


def test_a_message_past_the_limit_loses_one_call(peer, monkeypatch):
    monkeypatch.setattr(_limits, "MESSAGE_BYTES", 2_000_000)
    steps = [
        call("append", act="large", size=size, plain=plain)
        for size in (3_000_000, 1_500_000)
        for plain in (False, True)
    ]
    outcome = make([*steps, "done"], *peer.client().tools()).run_sync("go")
    assert [status for _, status in statuses(outcome)] == ["unknown"] * 2 + ["applied"] * 2
    assert all("2000000" in words for words in results(outcome)[:2])


def test_an_endless_list_is_refused(peers):
    server = peers("stdio")
    server.quirk("endless")
    with pytest.raises(ConnectionError, match="200 pages"):
        server.client().tools()
