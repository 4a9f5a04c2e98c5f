"""Finding a host, reaching it in time, and doing both while tools hold every shared thread."""

import ast
import asyncio
import socket
import ssl
import threading
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio
import pytest
import trio
import truststore

from adapters.models.test_openai_connections import outputs_of, together
from adapters.models.test_transport import PROXIES, serving
from checkrein import Budget, Message, Runtime
from checkrein.models import ModelError, ModelRequest
from checkrein.testing import call
from checkrein_adapters.mcp import MCPClient
from checkrein_adapters.openai import OpenAIChat
from support import make
from support.cli import cli, make_project
from support.forecaster import PROMPT, agent_for, run
from support.mcp_harness import peers  # noqa: F401
from support.mock_openai import MockOpenAI, says, until
from support.network import make_certificate, names, server_context, trusted  # noqa: F401
from support.paths import ROOT

# ruff: noqa: F811
pytestmark = pytest.mark.anyio


def by_name(url, name="localhost"):
    return url.replace("127.0.0.1", name)


@asynccontextmanager
async def stuck_tools(backend):
    """A runtime in which tools have filled the backend's own threads, and anyio's."""
    release, waiting = threading.Event(), []
    native = asyncio.to_thread if backend == "asyncio" else trio.to_thread.run_sync

    async def stuck() -> str:
        async with anyio.create_task_group() as tasks:
            for to_thread in [native, anyio.to_thread.run_sync] * 45:
                tasks.start_soon(to_thread, release.wait)
            waiting.append(True)
        return "free"

    async with Runtime() as runtime:
        try:
            held = await runtime.start(make([call("stuck"), "Done"], stuck), PROMPT)
            limiter = anyio.to_thread.current_default_thread_limiter()
            await until(lambda: waiting and not limiter.available_tokens)
            yield runtime
        finally:
            release.set()
        assert (await held.wait()).output == "Done"


async def answer(runtime, server, **options):
    options |= {"base_url": by_name(server.url), "retries": 0, "budget": Budget(seconds=20)}
    return (await runtime.run(agent_for(server, **options), PROMPT)).output


async def test_stuck_tools_hold_up_neither_names_nor_tls_nor_tokens(anyio_backend, trusted):
    with MockOpenAI(says("Sunny."), tls=trusted) as server:
        async with stuck_tools(anyio_backend) as runtime:
            assert await answer(runtime, server, api_key=lambda: "token") == "Sunny."


async def test_stuck_tools_do_not_hold_up_the_systems_trust_store(anyio_backend, tmp_path):
    """It is the default on macOS and Windows."""
    cert, key = make_certificate(tmp_path, "server")
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with MockOpenAI(says("Sunny."), tls=server_context(cert, key)) as server:
        async with stuck_tools(anyio_backend) as runtime:
            assert await answer(runtime, server, ssl_context=context) != "Sunny."
            context.load_verify_locations(cert)
            assert await answer(runtime, server, ssl_context=context) == "Sunny."


@pytest.mark.parametrize(("scheme", "proxy"), PROXIES)
async def test_stuck_tools_do_not_hold_up_a_proxy(
    anyio_backend, trusted, monkeypatch, scheme, proxy
):
    with MockOpenAI(says("Sunny."), tls=trusted) as server:
        async with serving(lambda *streams: proxy(*streams, server)) as (address, seen):
            monkeypatch.setenv("https_proxy", f"{scheme}://me:right@{by_name(address)}")
            async with stuck_tools(anyio_backend) as runtime:
                assert await answer(runtime, server) == "Sunny."
    assert len(seen) == 1


async def test_stuck_tools_do_not_hold_up_mcp(anyio_backend, peers):
    peer = peers("http")
    async with stuck_tools(anyio_backend) as runtime, MCPClient(by_name(peer.url)) as client:
        outcome = await runtime.run(make([call("read"), "Done"], *client.tools()), PROMPT)
    assert (outcome.output, peer.calls) == ("Done", ["read"])


def test_stuck_tools_do_not_hold_up_the_commands_display(tmp_path, monkeypatch):
    """The tool's threads are free only once the command has shown its neighbour's result."""
    make_project(tmp_path, monkeypatch)
    Path("stuck.py").write_text("""
import time, anyio
from pathlib import Path
from agents import Budget, call, make

def until_shown():
    while "sixty" not in Path("shown").read_text():
        time.sleep(0.05)

async def stuck() -> str:
    async with anyio.create_task_group() as tasks:
        for _ in range(45):
            tasks.start_soon(anyio.to_thread.run_sync, until_shown)
    return "free"

async def read() -> str:
    while anyio.to_thread.current_default_thread_limiter().available_tokens:
        await anyio.sleep(0.01)
    return "sixty"

agent = make([[call("stuck"), call("read")], "Done"], stuck, read, budget=Budget(seconds=20))
""")
    with open("shown", "w") as shown:
        assert cli("run", "stuck:agent", "Go", stdout=shown, stderr=shown).returncode == 0


@pytest.mark.long
def test_no_source_waits_for_a_shared_thread():
    shared = ("to_thread", "run_in_executor", "anyio.getaddr")
    found = [
        f"{path.relative_to(ROOT)}: {ast.unparse(node.func)}"
        for path in [*ROOT.glob("actors/**/*.py"), *ROOT.glob("adapters/**/*.py")]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
        and any(name in ast.unparse(node.func) for name in shared)
        and "limiter" not in [keyword.arg for keyword in node.keywords]
    ]
    # The load test's server is a process of its own, and has no tools.
    assert found == ["adapters/checkrein_adapters/_load/server.py: asyncio.to_thread"]


async def test_a_crowd_shares_a_look_up_that_outlives_the_run_that_began_it(names, monkeypatch):
    monkeypatch.setattr("checkrein_adapters._threads._SHARED_SECONDS", 100)
    asked, release = [], threading.Event()
    names["slow.test"] = lambda: asked.append(1) or (release.wait(30) and ["127.0.0.1"])
    with MockOpenAI(together(20)) as server, MockOpenAI(says("Sunny.")) as other:
        agent = agent_for(server, base_url=by_name(server.url, "slow.test"), retries=0)
        async with Runtime() as runtime:
            first, *rest = [await runtime.start(agent, PROMPT) for _ in range(21)]
            await anyio.wait_all_tasks_blocked()
            first.cancel()
            await first.wait()
            assert await answer(runtime, other) == "Sunny."
            release.set()
            assert [(await each.wait()).output for each in rest] == ["Sunny."] * 20
    assert len(asked) == 1


@pytest.fixture
def deaf():
    """Makes a port whose queue is full, so that it never answers a TCP handshake."""
    with ExitStack() as sockets:

        def listen(host="127.0.0.1", port=0):
            address = sockets.enter_context(socket.create_server((host, port), backlog=0))
            for _ in range(4):
                filler = sockets.enter_context(socket.socket())
                filler.setblocking(False)
                filler.connect_ex(address.getsockname())
            return "{}:{}".format(*address.getsockname())

        yield listen


async def test_addresses_that_refuse_or_do_not_answer_are_passed_over(names, deaf):
    names["many.test"] = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    with MockOpenAI(says("Sunny.")) as server, socket.socket() as closed:
        deaf("127.0.0.2", server.server_address[1])
        closed.bind(("127.0.0.3", server.server_address[1]))
        agent = agent_for(server, base_url=by_name(server.url, "many.test"), retries=0)
        async with Runtime() as runtime:
            assert await outputs_of(runtime, agent, 3) == ["Sunny."] * 3


async def failure_of(url, **options):
    with pytest.raises(ModelError) as caught:
        model = OpenAIChat("m", base_url=url, **options)
        await model.reply(ModelRequest([Message("user", PROMPT)]), len)
    assert caught.value.kind == "transient"
    return str(caught.value)


async def test_an_unknown_name_and_a_closed_port_are_named():
    assert "Name or service not known" in await failure_of("http://nowhere.test")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Refused" in await failure_of(f"http://localhost:{closed.getsockname()[1]}")


@pytest.mark.virtual_time
@pytest.mark.parametrize("proxied", [False, True])
async def test_connecting_is_given_up_within_ten_seconds(deaf, monkeypatch, proxied):
    url, began = f"http://{deaf()}", anyio.current_time()
    monkeypatch.setenv("http_proxy", url if proxied else "")
    assert "no answer in 8 s (connect_timeout)" in await failure_of(url)
    assert anyio.current_time() - began < 10


@pytest.mark.parametrize("proxy", [None, "http", "https", "socks5"])
async def test_the_limit_covers_handshakes_and_leaves_no_socket(trusted, monkeypatch, proxy):
    async def silent(stream, _):
        async for _ in stream:
            pass

    async with serving(silent) as (address, seen):
        monkeypatch.setenv("https_proxy", f"{proxy}://{address}" if proxy else "")
        assert "connect_timeout" in await failure_of(f"https://{address}", connect_timeout=0.2)
        await until(lambda: all(ended.is_set() for ended in seen))


async def test_the_limit_covers_a_look_up(names):
    release = threading.Event()
    names["hangs.test"] = lambda: release.wait(30) and []
    assert "connect_timeout" in await failure_of("http://hangs.test", connect_timeout=0.05)
    release.set()


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.long(keep=2)
async def test_the_limit_does_not_cover_the_wait_for_a_reply(monkeypatch, proxied):
    with MockOpenAI(lambda _: threading.Event().wait(0.8) or says("Sunny.")) as server:
        monkeypatch.setenv("http_proxy", server.url if proxied else "")
        assert (await run(agent_for(server, connect_timeout=0.5, retries=0))).output == "Sunny."
    assert server.requests[0].path.startswith("http" if proxied else "/")
