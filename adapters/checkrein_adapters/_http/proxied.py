"""One connection through an HTTP, HTTPS or SOCKS5 proxy.

httpcore2, the engine of httpx2, speaks to the proxy and the server. httpx2's own client cannot be
given a socket, and would resolve the proxy's name in the threads that tools can fill.
"""

import math
import ssl
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any, Self

import anyio
import httpcore2
import httpx2
from anyio.abc import ByteStream

from checkrein_adapters._http import tls
from checkrein_adapters._http.connection import (
    NETWORK_ERRORS,
    NotConnected,
    ProtocolError,
    is_quiet,
)
from checkrein_adapters._http.dialling import connect
from checkrein_adapters._http.endpoint import Endpoint, port_of


class ProxiedConnection:
    """Works as a `Connection` does, but connects during its first request."""

    has_body = False

    def __init__(
        self,
        endpoint: Endpoint,
        context: ssl.SSLContext,
        proxy_context: ssl.SSLContext,
        connect_timeout: float,
    ) -> None:
        url, proxy = endpoint.url, endpoint.proxy
        assert proxy is not None
        self.idle_since = 0.0
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.ended = self.reusable = False
        self._connect_timeout = connect_timeout
        self._socket = _Socket()
        self._body: AsyncGenerator[bytes] | None = None
        self._url = httpcore2.URL(
            scheme=url.scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        self._connection = httpcore2.AsyncConnectionPool(
            context, _describe(proxy, proxy_context), network_backend=self._socket
        ).create_connection(self._url.origin)

    async def request(self, endpoint: Endpoint, content: Sequence[bytes | bytearray]) -> None:
        self.status, self.ended, self.reusable = 0, False, False
        body, url = b"".join(content), endpoint.url
        fields = {"host": url.netloc.decode(), **endpoint.headers, "content-length": str(len(body))}

        async def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith("headers.started") and details["request"].method == b"POST":
                connecting.deadline = math.inf

        extensions = {"trace": trace, "sni_hostname": url.raw_host.decode()}
        request = httpcore2.Request(
            "POST", self._url, headers=[*fields.items()], content=body, extensions=extensions
        )
        with anyio.move_on_after(self._connect_timeout) as connecting, _as_network_errors():
            response = await self._connection.handle_async_request(request)
        if connecting.cancelled_caught:
            raise NotConnected(self._connect_timeout)
        if not self._socket.answered:
            raise ProtocolError("the server sent a response that nobody asked for")
        self.status, self._body = response.status, _chunks(response)
        self.headers = {name.lower(): value for name, value in response.headers}

    async def read(self) -> bytes:
        assert self._body is not None
        with _as_network_errors():
            data = await anext(self._body, b"")
        if not data:
            self.ended, self.reusable = True, self._connection.is_available()
        return data

    def is_quiet(self) -> bool:
        return is_quiet(self._socket.stream)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(*NETWORK_ERRORS):
            await self._socket.aclose()
            if self._body is not None:
                await self._body.aclose()


class _Socket(httpcore2.AsyncNetworkBackend, httpcore2.AsyncNetworkStream):
    """The network as one httpcore2 connection sees it: a stream that is opened in our way."""

    stream: ByteStream
    answered = False
    """Something has been read since the last write."""

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> Self:
        self.stream = await connect(host, port)
        return self

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: Any = None
    ) -> Self:
        self.stream = await tls.secure(self.stream, server_hostname, ssl_context)
        return self

    async def read(self, max_bytes: int, timeout: Any = None) -> bytes:
        self.answered = True
        try:
            return await self.stream.receive(max_bytes)
        except anyio.EndOfStream:
            return b""

    async def write(self, buffer: bytes, timeout: Any = None) -> None:
        self.answered = False
        with suppress(anyio.BrokenResourceError):  # A server may answer early, and hang up.
            if buffer:
                await self.stream.send(buffer)

    async def aclose(self) -> None:
        if hasattr(self, "stream"):
            await self.stream.aclose()


class _Unlogged(bytes):
    def __repr__(self) -> str:
        return "[secret]"  # httpcore2's debug log shows what it logs in to a SOCKS proxy with.


def _describe(proxy: httpx2.URL, context: ssl.SSLContext) -> httpcore2.Proxy:
    login = _Unlogged(proxy.username.encode()), _Unlogged(proxy.password.encode())
    return httpcore2.Proxy(
        httpcore2.URL(scheme=proxy.scheme, host=proxy.raw_host, port=port_of(proxy), target="/"),
        auth=login if proxy.userinfo else None,
        ssl_context=context if proxy.scheme == "https" else None,
    )


async def _chunks(response: httpcore2.Response) -> AsyncGenerator[bytes]:
    async with aclosing(response), aclosing(response.aiter_stream()) as chunks:
        async for chunk in chunks:
            if chunk:
                yield chunk


@contextmanager
def _as_network_errors() -> Iterator[None]:
    try:
        yield
    except NETWORK_ERRORS:
        raise
    except httpcore2.ProxyError as error:
        raise ProtocolError(f"the proxy refused: {error}") from None
    except Exception as error:  # A bad SOCKS reply raises whatever its parser does.
        raise ProtocolError(f"{type(error).__name__}: {error}") from None
