"""Which calls go through a proxy, and that they behave there as direct ones do."""

import base64
import logging

import pytest

from adapters.models.test_openai_connections import STALLS, outputs_of, together
from adapters.models.test_transport import OK, PROXIES, answering, ask, serving, socks_proxy
from checkrein import Runtime
from checkrein_adapters._http.endpoint import Endpoint, parse_url
from support.forecaster import PROMPT, agent_for, run
from support.mock_openai import DROP, MockOpenAI, captured, delta, error, says, stream, until
from support.network import names, trusted  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.anyio


@pytest.fixture
def proxy(monkeypatch):
    """It answers in the server's place."""
    with MockOpenAI(says("Proxied.")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        yield proxy


@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
@pytest.mark.parametrize(
    ("entry", "host"), [("127.0.0.0/8", "127.0.0.1"), ("*.corp.test", "llm.corp.test")]
)
async def test_ranges_and_wildcards_go_direct(proxy, names, monkeypatch, variable, entry, host):
    names["llm.corp.test"] = ["127.0.0.1"]
    with MockOpenAI(says("Direct.")) as server:
        url = server.url.replace("127.0.0.1", host)
        assert await ask(url) == ["Proxied."]
        monkeypatch.setenv(variable, entry)
        assert await ask(url) == ["Direct."]


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.255.0.1:8080", "11.0.0.1 10.example.org [::1]"),
        ("10.1.2.3/16", "10.1.9.9", "10.2.2.3"),
        ("10.0.0.0/8:8080", "10.0.0.1:8080", "10.0.0.1"),
        ("10.0.0.1", "10.0.0.1:8080", "10.0.0.11 110.0.0.1"),
        ("192.168.*", "192.168.4.4", "192.169.4.4"),
        ("fd00::/8", "[fd12::1]:8080", "[fe80::1] 10.0.0.1"),
        ("[fd00::]/8", "[fd12::1]", "[fe80::1]"),
        ("0:0:0:0:0:0:0:1", "[::1] [::1]:8080", "[::2]"),
        ("[::1]:8080", "[::1]:8080", "[::1]:8081 [::1]"),
        ("corp.test", "corp.test a.b.corp.test corp.test.", "mycorp.test corp.test.org"),
        (".corp.test", "corp.test llm.corp.test", "mycorp.test"),
        ("corp.test.", "llm.corp.test", "test"),
        ("*.CORP.test", "LLM.corp.test a.b.corp.test:8080", "corp.test mycorp.test"),
        ("*corp.test", "corp.test llm.corp.test", "corp.test.org"),
        ("*.corp.test:8080", "llm.corp.test:8080", "llm.corp.test llm.corp.test:808"),
        ("corp.test:80", "corp.test corp.test:80", "corp.test:8080"),
        ("http://a.test, https://b.test", "a.test", "b.test"),
        ("a.test , b.test c.test;d.test,", "a.test b.test c.test d.test", "e.test"),
        ("a.test,*", "b.test 10.0.0.1 [::1]", ""),
        ("bücher.test,xn--mnchen-3ya.test", "xn--bcher-kva.test münchen.test", "bucher.test"),
        ("10.0.0.0/99,[,:,/,a.test:x,,b.test", "b.test", "10.0.0.1 a.test"),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    hosts = f"{direct} {proxied}".split()
    exempt = [h for h in hosts if Endpoint(parse_url("url", f"http://{h}"), {}).proxy is None]
    assert exempt == direct.split()


@pytest.mark.parametrize("host", ["llm.test", "llm.test:8080", "[fd00::1]:8080"])
async def test_plain_http_is_forwarded_with_both_credentials(proxy, monkeypatch, host):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:p%C3%A4ss@"))
    await run(agent_for(proxy, base_url=f"http://{host}/v1?a=b", api_key=lambda: "token"))
    [request] = proxy.requests
    assert request.path == f"http://{host}/v1/chat/completions?a=b"
    assert (request.headers["Host"], request.headers["Authorization"]) == (host, "Bearer token")
    login = base64.b64decode(request.headers["Proxy-Authorization"].removeprefix("Basic "))
    assert login.decode() == "me:päss"


async def test_a_tunnel_to_an_ipv6_address_names_it_in_brackets(trusted, monkeypatch):
    asked = []

    async def refuse(stream, incoming):
        asked.append(await incoming.receive_until(b"\r\n", 1000))
        await stream.send(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    async with serving(refuse) as (address, _):
        monkeypatch.setenv("https_proxy", address)
        [failure] = await ask("https://[fd00::1]")
    assert asked == [b"CONNECT [fd00::1]:443 HTTP/1.1"]
    assert "the proxy refused: 403" in failure


async def test_one_connection_serves_streams_documents_and_errors(proxy):
    proxy.script(error(503), captured("auto"), captured("auto-stream"), says("Sunny."))
    assert (await run(agent_for(proxy))).output == "Sunny."
    assert (len(proxy.requests), proxy.connections) == (4, 1)
    await until(lambda: not proxy.open)


async def test_a_second_burst_reuses_the_connections(proxy):
    proxy.script(together(20))
    agent = agent_for(proxy)
    async with Runtime() as runtime:
        for _ in range(2):
            assert await outputs_of(runtime, agent, 20) == ["Sunny."] * 20
    assert proxy.connections == 20


async def test_a_cancel_closes_the_connection(proxy):
    proxy.script(STALLS)
    async with Runtime() as runtime:
        started = await runtime.start(agent_for(proxy), PROMPT)
        await until(lambda: proxy.requests)
        started.cancel()
        await until(lambda: not proxy.open)
    assert proxy.connections == 1


@pytest.mark.parametrize(
    ("step", "words"),
    [(STALLS, "idle_timeout"), (stream(delta(content="Sun"), DROP), "through its proxy failed")],
)
async def test_a_reply_that_stalls_or_breaks_off_fails(proxy, step, words):
    proxy.script(step)
    assert words in (await run(agent_for(proxy, idle_timeout=0.5, retries=0))).detail
    await until(lambda: not proxy.open)


async def test_an_idle_connection_that_the_proxy_closed_costs_no_attempt(monkeypatch):
    async with serving(answering(OK, hang_up=True)) as (address, seen):
        monkeypatch.setenv("http_proxy", address)
        assert await ask("http://llm.test", 3, lambda: seen[-1].wait()) == ["Sunny."] * 3


@pytest.mark.parametrize("extra", [OK.replace(b"Sunny", b"Rainy"), b"junk"])
async def test_what_follows_a_response_reaches_no_other_call(monkeypatch, extra):
    async with serving(answering(OK + extra)) as (address, _):
        monkeypatch.setenv("http_proxy", address)
        first, second, third = await ask("http://llm.test", 3)
    assert (first, third) == ("Sunny.", "Sunny.")
    assert second.startswith(("Sunny.", "transient"))


@pytest.mark.parametrize("reply", [b"", b"\x05", b"HTTP/1.1 400 What\r\n\r\n"])
@pytest.mark.parametrize("scheme", dict(PROXIES))
async def test_a_broken_proxy_is_a_transient_failure(trusted, monkeypatch, scheme, reply):
    async def broken(stream, _):
        await stream.receive()
        await stream.send(reply)

    async with serving(broken) as (address, _):
        monkeypatch.setenv("https_proxy", f"{scheme}://{address}")
        [failure] = await ask("https://llm.test")
    assert failure.startswith("transient")
    assert "through its proxy" in failure


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
async def test_socks_carries_plain_http_and_its_password_is_not_logged(monkeypatch, caplog, scheme):
    caplog.set_level(logging.DEBUG)
    with MockOpenAI(says("Sunny.")) as server:
        async with serving(lambda *streams: socks_proxy(*streams, server)) as (address, seen):
            monkeypatch.setenv("all_proxy", f"{scheme}://me:right@{address}")
            assert await ask(server.url.replace("127.0.0.1", "localhost"), 2) == ["Sunny."] * 2
    assert (len(seen), server.requests[0].path) == (1, "/v1/chat/completions")
    assert ("socks5" in caplog.text, "right" in caplog.text) == (True, False)
