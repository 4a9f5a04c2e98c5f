"""Connections are reused, bounded, released and closed, on any number of event loops."""

import gc
import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from checkrein import Runtime, StopReason, events
from support.forecaster import PROMPT, agent_for, run
from support.mock_openai import (
    HANG,
    MockOpenAI,
    Response,
    captured,
    delta,
    error,
    says,
    stream,
    until,
)

pytestmark = pytest.mark.anyio

ANSWER = says("Sunny.")
STALLS = stream(delta(content="Sun"), HANG)


def together(count):
    """Answers only once `count` requests are in flight."""
    barrier = threading.Barrier(count, timeout=30)

    def answer(request):
        barrier.wait()
        return ANSWER

    return answer


async def outputs_of(runtime, agent, count):
    runs = [await runtime.start(agent, PROMPT) for _ in range(count)]
    return [(await run.wait()).output for run in runs]


async def test_one_connection_serves_streams_documents_and_errors_and_closes_with_the_runtime():
    with MockOpenAI(error(503), captured("auto"), captured("auto-stream"), ANSWER) as server:
        outcome = await run(agent_for(server))
        await until(lambda: not server.open)
    assert (outcome.output, len(server.requests), server.connections) == ("Sunny.", 4, 1)


async def test_a_second_burst_reuses_the_connections_of_the_first():
    with MockOpenAI(together(50)) as server:
        agent = agent_for(server)
        async with Runtime() as runtime:
            for _ in range(2):
                assert await outputs_of(runtime, agent, 50) == ["Sunny."] * 50
        await until(lambda: not server.open)
    assert server.connections == 50


async def test_calls_past_the_connection_limit_wait_their_turn():
    with MockOpenAI(together(2)) as server:
        agent = agent_for(server, max_connections=2)
        async with Runtime() as runtime:
            outputs = await outputs_of(runtime, agent, 20)
    assert (outputs, server.connections) == (["Sunny."] * 20, 2)


@pytest.mark.long(keep=1)
async def test_waiting_for_a_connection_is_not_idle_time():
    with MockOpenAI(STALLS, STALLS, ANSWER) as server:
        agent = agent_for(server, max_connections=1, idle_timeout=1, retries=0)
        async with Runtime() as runtime:
            assert "Sunny." in await outputs_of(runtime, agent, 3)


@pytest.mark.parametrize("leave", ["break", "timeout"])
@pytest.mark.long
async def test_leaving_the_events_and_cancelling_releases_the_connection(leave):
    with MockOpenAI(STALLS) as server:
        agent = agent_for(server, max_connections=2)
        async with Runtime() as runtime:
            for _ in range(200):
                run = await runtime.start(agent, PROMPT)
                async with run.events() as live:
                    async for event in live:
                        if isinstance(event, events.TextDelta):
                            break
                    if leave == "timeout":
                        with anyio.move_on_after(0.001):
                            await anext(aiter(live))
                run.cancel()
                assert (await run.wait()).reason is StopReason.CANCELLED
            await until(lambda: not server.open)
            server.script(ANSWER)
            assert await outputs_of(runtime, agent, 2) == ["Sunny."] * 2
    gc.collect()


async def test_a_cancel_at_any_moment_leaves_no_connection_behind():
    with MockOpenAI(STALLS) as server:
        agent = agent_for(server, max_connections=1)
        async with Runtime() as runtime:
            for steps in range(60):
                run = await runtime.start(agent, PROMPT)
                for _ in range(steps):
                    await anyio.lowlevel.checkpoint()
                run.cancel()
                assert (await run.wait()).reason is StopReason.CANCELLED
            await until(lambda: not server.open)
    assert server.connections > 0
    gc.collect()


async def test_closing_one_runtime_spares_the_calls_of_another():
    go_on = threading.Event()

    def held():
        go_on.wait(30)
        yield from ANSWER.pieces

    with MockOpenAI(Response(held()), ANSWER) as server:
        agent = agent_for(server, retries=0)
        async with Runtime() as runtime:
            slow = await runtime.start(agent, PROMPT)
            await until(lambda: server.requests)
            assert (await run(agent)).output == "Sunny."
            go_on.set()
            assert (await slow.wait()).output == "Sunny."
            await until(lambda: not server.open)
            assert await outputs_of(runtime, agent, 1) == ["Sunny."]


def test_one_model_serves_event_loops_in_turn_and_at_once():
    with MockOpenAI(ANSWER) as server:
        agent = agent_for(server, retries=0, max_connections=1)
        outcomes = [agent.run_sync(PROMPT), agent.run_sync(PROMPT)]
        server.script(together(4))
        with ThreadPoolExecutor(4) as threads:
            backends = ["asyncio", "trio"] * 2
            outcomes += threads.map(lambda name: anyio.run(run, agent, backend=name), backends)
    assert [outcome.output for outcome in outcomes] == ["Sunny."] * 6


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("making a certificate needs the openssl command")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *more], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return cert, context


async def test_https_verifies_the_server(certificate, monkeypatch):
    cert, context = certificate
    with MockOpenAI(captured("auto-stream"), ANSWER, tls=context) as server:
        outcome = await run(agent_for(server))
        assert "certificate verify failed" in outcome.detail
        assert "will not help" in outcome.detail

        monkeypatch.setenv("SSL_CERT_FILE", f"{cert}.missing")
        assert "check SSL_CERT_FILE" in (await run(agent_for(server))).detail
        assert server.requests == []

        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert (await run(agent_for(server))).output == "Sunny."
    assert server.connections == 1


@pytest.mark.long(keep=1)
async def test_certificates_are_loaded_once_and_off_the_event_loop(certificate, monkeypatch):
    cert, context = certificate
    load, threads = ssl.SSLContext.load_verify_locations, []

    def spy(*arguments, **options):
        threads.append(threading.current_thread())
        return load(*arguments, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", spy)
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    with MockOpenAI(together(20), tls=context) as server:
        for agent in (agent_for(server), agent_for(server)):
            async with Runtime() as runtime:
                assert await outputs_of(runtime, agent, 20) == ["Sunny."] * 20
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


async def test_the_proxy_variables_are_honoured(monkeypatch):
    with MockOpenAI(says("Direct.")) as server, MockOpenAI(says("Proxied.")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert (await run(agent_for(server))).output == "Proxied."
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (await run(agent_for(server))).output == "Direct."
