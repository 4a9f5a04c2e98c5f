"""Opens a stream to an endpoint: directly, or through an HTTP or SOCKS proxy."""

import ssl

import anyio
import httpx2
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSStream

from checkrein_adapters._http.connection import Connection, ProtocolError
from checkrein_adapters._http.endpoint import Endpoint, proxy_credentials

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


async def dial(endpoint: Endpoint, context: ssl.SSLContext | None) -> Connection:
    url, proxy = endpoint.url, endpoint.proxy
    first = proxy or url
    stream: ByteStream = await anyio.connect_tcp(first.raw_host.decode(), _port(first))
    try:
        if proxy and proxy.scheme == "https":
            stream = await _secure(stream, proxy, context)
        if proxy and proxy.scheme.startswith("socks"):
            await _socks_tunnel(stream, proxy, url)
        elif proxy and url.scheme == "https":
            await _http_tunnel(stream, proxy, url)
        if url.scheme == "https":
            stream = await _secure(stream, url, context)
        return Connection(stream)
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise


def _port(url: httpx2.URL) -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


async def _secure(stream: ByteStream, url: httpx2.URL, context: ssl.SSLContext | None) -> TLSStream:
    return await TLSStream.wrap(
        stream, hostname=url.raw_host.decode(), ssl_context=context, standard_compatible=False
    )


async def _http_tunnel(stream: ByteStream, proxy: httpx2.URL, url: httpx2.URL) -> None:
    target = url.netloc if url.port is not None else b"%b:%d" % (url.netloc, _port(url))
    tunnel = Connection(stream)
    await tunnel.request(
        b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (target, target, proxy_credentials(proxy))
    )
    if not 200 <= tunnel.status < 300:
        raise ProtocolError(f"the proxy answered HTTP {tunnel.status}")


async def _socks_tunnel(stream: ByteStream, proxy: httpx2.URL, url: httpx2.URL) -> None:
    """RFC 1928 and 1929. The proxy resolves the name."""
    replies = BufferedByteReceiveStream(stream)

    async def ask(question: bytes, expected: int, refusal: str) -> None:
        await stream.send(question)
        if (await replies.receive_exactly(2))[1] != expected:
            raise ProtocolError(f"the SOCKS proxy refused {refusal}")

    def sized(value: bytes) -> bytes:
        if len(value) > 255:
            raise ProtocolError("a name or password is too long for SOCKS")
        return bytes([len(value)]) + value

    try:
        method = 2 if proxy.userinfo else 0
        await ask(bytes([5, 1, method]), method, "the way of logging in")
        if proxy.userinfo:
            login = sized(proxy.username.encode()) + sized(proxy.password.encode())
            await ask(b"\x01" + login, 0, "the user name or password")
        address = sized(url.raw_host) + _port(url).to_bytes(2)
        await ask(b"\x05\x01\x00\x03" + address, 0, "the connection")
        _, kind, first = await replies.receive_exactly(3)
        await replies.receive_exactly({1: 3, 4: 15}.get(kind, first) + 2)
    except anyio.IncompleteRead:
        raise ProtocolError("the SOCKS proxy hung up") from None
