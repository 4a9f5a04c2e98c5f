"""HTTP framing and proxies, against servers that write their bytes by hand."""

import base64
import json
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

import anyio
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSAttribute, TLSStream

from adapters.models.test_openai_connections import certificate  # noqa: F401
from checkrein import Message
from checkrein.models import ModelError, ModelRequest
from checkrein_adapters._http.endpoint import Endpoint, parse_url
from checkrein_adapters.openai import OpenAIChat
from support.mock_openai import MockOpenAI, says

pytestmark = pytest.mark.anyio

BODY = json.dumps({"choices": [{"message": {"content": "Sunny."}}]}).encode()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(BODY), BODY)
GONE = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.EndOfStream)


@asynccontextmanager
async def serving(handle):
    """Yields the address, and a list with an event for each connection that is set as it ends."""
    connections = []

    async def serve(stream):
        connections.append(ended := anyio.Event())
        async with stream:
            with suppress(*GONE):
                await handle(stream, BufferedByteReceiveStream(stream))
        ended.set()

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}", connections
        tasks.cancel_scope.cancel()


def answering(response, *, hang_up=False):
    async def handle(stream, incoming):
        while True:
            head = await incoming.receive_until(b"\r\n\r\n", 10_000)
            await incoming.receive_exactly(int(head.rpartition(b"content-length: ")[2]))
            await stream.send(response)
            if hang_up:
                return

    return handle


async def ask(url, times=1, between=None):
    """The text of each reply, or of its failure."""
    model, texts = OpenAIChat("m", base_url=url, api_key=""), []
    for _ in range(times):
        try:
            texts.append((await model.reply(ModelRequest([Message("user", "Hi")]), len)).text)
        except ModelError as error:
            texts.append(f"{error.kind}: {error}")
        if between:
            await between()
    await model.aclose()
    return texts


@pytest.mark.parametrize(
    ("response", "hang_up", "connections"),
    [
        (OK, False, 1),
        (CHUNKED + b"0\r\nX-Trailer: 1\r\n\r\n", False, 1),
        (b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n" + OK, False, 1),
        (OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"), False, 2),
        (OK + OK.replace(b"Sunny", b"Rainy"), False, 2),
        (OK + b"junk", False, 2),
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True, 2),
    ],
    ids=["sized", "chunked", "interim", "close", "two answers", "junk after", "until the end"],
)
async def test_a_connection_is_reused_only_after_one_clean_response(response, hang_up, connections):
    async with serving(answering(response, hang_up=hang_up)) as (address, seen):
        assert await ask(f"http://{address}", 2) == ["Sunny."] * 2
    assert len(seen) == connections


async def test_an_idle_connection_that_the_server_closed_costs_no_attempt():
    async with serving(answering(OK, hang_up=True)) as (address, seen):
        assert await ask(f"http://{address}", 3, lambda: seen[-1].wait()) == ["Sunny."] * 3


async def test_an_old_idle_connection_is_replaced(monkeypatch):
    monkeypatch.setattr("checkrein_adapters._http.limits.KEEP_ALIVE_SECONDS", 0)
    async with serving(answering(OK)) as (address, seen):
        assert await ask(f"http://{address}", 2) == ["Sunny."] * 2
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (OK[:-1], "hung up"),
        (CHUNKED, "hung up"),
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP"),
        (b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 400_000, "over the limit of 128 KiB"),
    ],
    ids=["short", "no last chunk", "not HTTP", "upgrade", "endless header"],
)
async def test_a_broken_response_is_a_transient_failure(response, words):
    async with serving(answering(response, hang_up=True)) as (address, _):
        [text] = await ask(f"http://{address}")
    assert text.startswith("transient")
    assert words in text


async def test_a_second_answer_in_a_tls_record_reaches_no_other_call(certificate, monkeypatch):  # noqa: F811
    cert, context = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))

    async def handle(stream, _):
        secure = await TLSStream.wrap(stream, server_side=True, ssl_context=context)
        await secure.receive()
        secure.extra(TLSAttribute.ssl_object).write(OK)  # so that both go in one packet
        await secure.send(OK.replace(b"Sunny", b"Rainy"))
        await stream.receive()

    async with serving(handle) as (address, _):
        assert await ask(f"https://{address}", 2) == ["Sunny."] * 2


@pytest.mark.parametrize(("no_proxy", "direct"), [("::1", True), ("[::1]", True), ("::2", False)])
def test_no_proxy_may_name_an_ipv6_address(monkeypatch, no_proxy, direct):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (Endpoint(parse_url("url", "http://[::1]:8080"), {}).proxy is None) == direct


async def relay(client, target, server):
    """A proxy here leads only to the test's own server."""
    assert target.replace("localhost", "127.0.0.1") == "{}:{}".format(*server.server_address)

    async def pump(source, sink):
        with suppress(*GONE):
            async for data in source:
                await sink.send(data)
        tasks.cancel_scope.cancel()

    upstream = await anyio.connect_tcp(*server.server_address)
    async with upstream, anyio.create_task_group() as tasks:
        tasks.start_soon(pump, client, upstream)
        tasks.start_soon(pump, upstream, client)


async def http_proxy(stream, incoming, server):
    head = await incoming.receive_until(b"\r\n\r\n", 10_000)
    if not head.endswith(b"Proxy-Authorization: Basic " + base64.b64encode(b"me:right")):
        return await stream.send(b"HTTP/1.1 407 No\r\n\r\n")
    await stream.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
    await relay(stream, head.removeprefix(b"CONNECT ").split()[0].decode(), server)


async def https_proxy(stream, _, server):
    secure = await TLSStream.wrap(
        stream, server_side=True, ssl_context=server.tls, standard_compatible=False
    )
    await http_proxy(secure, BufferedByteReceiveStream(secure), server)


async def socks_proxy(stream, incoming, server):
    assert await incoming.receive_exactly(3) == b"\x05\x01\x02"
    await stream.send(b"\x05\x02")
    if await incoming.receive_exactly(10) != b"\x01\x02me\x05right":
        return await stream.send(b"\x01\x01")
    await stream.send(b"\x01\x00")
    *start, kind = await incoming.receive_exactly(4)
    assert start == [5, 1, 0]
    if kind == 3:
        name = (await incoming.receive_exactly(*await incoming.receive_exactly(1))).decode()
    else:
        name = ip_address(await incoming.receive_exactly(4))
    port = await incoming.receive_exactly(2)
    await stream.send(b"\x05\x00\x00\x01" + bytes(6))
    await relay(stream, f"{name}:{int.from_bytes(port)}", server)


PROXIES = [("http", http_proxy), ("https", https_proxy), ("socks5", socks_proxy)]


@pytest.mark.parametrize(("scheme", "proxy"), PROXIES)
async def test_https_is_tunnelled_through_a_proxy(certificate, monkeypatch, scheme, proxy):  # noqa: F811
    cert, context = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    monkeypatch.setenv("no_proxy", "")
    with MockOpenAI(says("Sunny."), tls=context) as server:
        async with serving(lambda *streams: proxy(*streams, server)) as (address, seen):
            monkeypatch.setenv("https_proxy", f"{scheme}://me:right@{address}")
            assert await ask(server.url, 2) == ["Sunny."] * 2
            monkeypatch.setenv("https_proxy", f"{scheme}://me:wrong@{address}")
            [refusal] = await ask(server.url)
    assert ("proxy" in refusal, "wrong" in refusal) == (True, False)
    assert (len(seen), server.connections) == (2, 1)
    assert "Proxy-Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(("scheme", "proxy"), PROXIES)
async def test_a_tunnel_checks_the_servers_own_name(certificate, monkeypatch, scheme, proxy):  # noqa: F811
    """The certificate is trusted, and good for the proxy's address, but not for `localhost`."""
    cert, context = certificate
    names = []
    context.sni_callback = lambda _, name, __: names.append(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    monkeypatch.setenv("no_proxy", "")
    with MockOpenAI(says("Sunny."), tls=context) as server:
        async with serving(lambda *streams: proxy(*streams, server)) as (address, _):
            monkeypatch.setenv("https_proxy", f"{scheme}://me:right@{address}")
            [refusal] = await ask(server.url.replace("127.0.0.1", "localhost"))
    assert refusal.startswith("permanent")
    assert "mismatch" in refusal
    assert (names[-1], server.requests) == ("localhost", [])
