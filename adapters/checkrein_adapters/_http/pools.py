"""Connections, kept for each event loop in several small pools.

The cost of a request in an httpx2 pool grows with the pool, so requests are spread over lanes of
a few each. A lane is a bare transport: it follows no redirect, keeps no cookie and logs no URL.
"""

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpx2
from anyio.lowlevel import current_token

from checkrein.models import ModelError
from checkrein_adapters._http import limits, tls
from checkrein_adapters._http.endpoint import Endpoint

_LANE_LIMITS = httpx2.Limits(
    max_connections=None,
    max_keepalive_connections=limits.REQUESTS_PER_LANE,
    keepalive_expiry=limits.KEEP_ALIVE_SECONDS,
)


class Lane:
    def __init__(self, endpoint: Endpoint, context: ssl.SSLContext) -> None:
        proxy = None
        if endpoint.proxy:
            secure = endpoint.proxy.scheme == "https"
            proxy = httpx2.Proxy(endpoint.proxy, ssl_context=context if secure else None)
        self.transport = httpx2.AsyncHTTPTransport(context, limits=_LANE_LIMITS, proxy=proxy)
        self.requests = 0
        self.used_at = time.monotonic()
        self.close_when_idle = False

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await self.transport.handle_async_request(request)
        except httpx2.TransportError:
            raise
        except BaseException:
            # Cancelled between connecting and sending, httpx2 keeps a socket that it never reuses.
            self.close_when_idle = True
            raise


class _LoopPool:
    def __init__(self, max_connections: int) -> None:
        self.lanes: list[Lane] = []
        self.slots = anyio.Semaphore(max_connections, fast_acquire=True)
        self.tls_thread = anyio.CapacityLimiter(1)
        self.users = 0


class Pools:
    """Each event loop touches only its own entry, so loops in several threads need no lock."""

    def __init__(self, endpoint: Endpoint, max_connections: int) -> None:
        self._endpoint = endpoint
        self._max_connections = max_connections
        self._secure = any(url and url.scheme == "https" for url in (endpoint.url, endpoint.proxy))
        self._by_loop: dict[object, _LoopPool] = {}
        # The first lane imports httpx2's network code, which would stall an event loop.
        Lane(endpoint, tls.UNUSED)

    @asynccontextmanager
    async def lane(self) -> AsyncIterator[Lane]:
        """Wait for a free connection, and hold a place in a lane."""
        loop = current_token().native_token
        if (pool := self._by_loop.get(loop)) is None:
            pool = self._by_loop[loop] = _LoopPool(self._max_connections)
        pool.users += 1
        try:
            async with pool.slots:
                lane = await self._choose(pool)
                lane.requests += 1
                try:
                    yield lane
                finally:
                    lane.requests -= 1
                    lane.used_at = time.monotonic()
        finally:
            pool.users -= 1
            await self._tidy(loop, pool)

    async def aclose(self) -> None:
        """Close this event loop's idle lanes now, and its busy ones when they fall idle."""
        loop = current_token().native_token
        if pool := self._by_loop.get(loop):
            for lane in pool.lanes:
                lane.close_when_idle = True
            await self._tidy(loop, pool)

    async def _choose(self, pool: _LoopPool) -> Lane:
        context = tls.UNUSED
        if self._secure:
            try:
                context = await tls.shared_context(pool.tls_thread)
            except OSError as error:
                raise ModelError(
                    f"cannot load certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {error}"
                ) from None
        for lane in pool.lanes:
            if lane.requests < limits.REQUESTS_PER_LANE:
                return lane
        pool.lanes.append(Lane(self._endpoint, context))
        return pool.lanes[-1]

    async def _tidy(self, loop: object, pool: _LoopPool) -> None:
        stale = time.monotonic() - limits.KEEP_ALIVE_SECONDS
        spent = [
            lane
            for lane in pool.lanes
            if not lane.requests and (lane.close_when_idle or lane.used_at < stale)
        ]
        for lane in spent:
            pool.lanes.remove(lane)
        if not pool.lanes and not pool.users:
            del self._by_loop[loop]
        for lane in spent:
            with anyio.CancelScope(shield=True):
                await lane.transport.aclose()
