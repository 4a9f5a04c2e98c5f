"""A server behind streamable HTTP. The SDK speaks it, over a transport that keeps watch."""

from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client

from checkrein_adapters._http import tls
from checkrein_adapters._http.endpoint import Endpoint, parse_url
from checkrein_adapters._http.settings import checked_headers
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._line import DELIVERY, Delivery, Line

T = TypeVar("T")

_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=4)
"""Common servers close an idle connection after 5 s, and a call that meets the close is unknown."""
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class Remote:
    def __init__(self, url: str, headers: Mapping[str, str], connect_timeout: float) -> None:
        try:
            parsed = parse_url("server", url)
        except ValueError as error:
            raise ValueError(f"{error}, or a command as a list: ['program', 'argument']") from None
        headers = checked_headers(headers)
        if parsed.userinfo and "authorization" in headers:
            raise ValueError("A URL with a user name cannot go with an Authorization header")
        self._endpoint = Endpoint(parsed, headers)
        self._timeout = httpx2.Timeout(None, connect=connect_timeout)
        self.name = parsed.netloc.decode()  # some services put the key in the path
        self.secrets = self._endpoint.secrets

    @asynccontextmanager
    async def open(self, line: Line) -> AsyncIterator[tuple[Any, Any]]:
        url, via, context, proxy = self._endpoint.url, self._endpoint.proxy, tls.UNUSED, None
        if url.scheme == "https" or (via and via.scheme == "https"):
            context = await tls.shared_context()
        if via:
            proxy = httpx2.Proxy(via, ssl_context=context if via.scheme == "https" else None)
        watched = _Watched(httpx2.AsyncHTTPTransport(context, limits=_POOL, proxy=proxy), line)
        async with (
            httpx2.AsyncClient(
                transport=watched,
                headers=self._endpoint.headers,
                timeout=self._timeout,
                trust_env=False,
            ) as client,
            streamable_http_client(
                str(url),
                http_client=client,
                max_sse_event_size=limits.MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


class _Watched(httpx2.AsyncBaseTransport):
    """Notes how far each request got, bounds its answer, and drops it once nobody is waiting."""

    def __init__(self, inner: httpx2.AsyncBaseTransport, line: Line) -> None:
        self._inner = inner
        self._line = line

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        start = (await request.aread())[:100]
        is_post, resumes = request.method == "POST", "last-event-id" in request.headers
        is_request = is_post and b'"id"' in start and b'"method"' in start
        delivery = (DELIVERY.get(None) if is_request or resumes else None) or Delivery()
        before, delivery.sent = delivery.sent, True
        try:
            response = await _unless_abandoned(delivery, self._inner.handle_async_request(request))
        except _NOT_CONNECTED as error:
            delivery.sent = before
            self._line.lose(f"it cannot be reached: {error or type(error).__name__}")
            raise
        status = response.status_code
        if is_post:
            delivery.problem = _explain(status)
            if 300 <= status < 500 and status != 303:
                delivery.sent = before
            # The protocol says 404 for a session that is gone; the reference servers say 400.
            if status in (400, 404) and "mcp-session-id" in request.headers:
                self._line.lose("it no longer knows this session")
        response.stream = _Body(response, delivery)
        if response.headers.get("content-encoding", "identity") != "identity":
            await response.aclose()
            delivery.problem = "it compressed its answer, though asked not to"
            raise httpx2.DecodingError(delivery.problem)
        return response

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._inner.aclose()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, delivery: Delivery) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream = response.stream
        self._delivery = delivery
        kind = response.headers.get("content-type", "").lower()
        self._is_events = response.is_success and kind.startswith("text/event-stream")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks, size = aiter(self._stream), 0
        while (chunk := await _unless_abandoned(self._delivery, anext(chunks, None))) is not None:
            size += len(chunk)
            if size > limits.MESSAGE_BYTES and not self._is_events:  # the SDK bounds each event
                self._delivery.problem = f"it sent a message of over {limits.MESSAGE_BYTES} bytes"
                raise httpx2.ReadError(self._delivery.problem)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _unless_abandoned(delivery: Delivery, step: Awaitable[T]) -> T:
    """A server need never answer a cancelled call, and the SDK would hold its socket for ever."""
    with anyio.CancelScope() as delivery.waiting:
        if delivery.abandoned:
            delivery.waiting.cancel()
        return await step
    raise httpx2.ReadError("the call was abandoned")


def _explain(status: int) -> str:
    if status < 300:
        return ""
    if status < 400:
        return f"it answered HTTP {status}, a redirect that is not followed"
    hint = "; check the credentials" if status in (401, 403) else ""
    return f"it answered HTTP {status}{hint}"
