"""Connections, kept apart for each event loop."""

import ssl
import time
from collections import deque
from typing import TYPE_CHECKING, TypeAlias

import anyio
from anyio.lowlevel import current_token

from checkrein.models import ModelError
from checkrein_adapters._http import limits, tls
from checkrein_adapters._http.connection import Connection, NotConnected
from checkrein_adapters._http.dialling import dial
from checkrein_adapters._http.endpoint import Endpoint

if TYPE_CHECKING:
    from checkrein_adapters._http.proxied import ProxiedConnection

AnyConnection: TypeAlias = "Connection | ProxiedConnection"


class Connector:
    """Makes new connections to an endpoint. `context` is for its server, and never for a proxy."""

    def __init__(self, endpoint: Endpoint, context: ssl.SSLContext | None, seconds: float) -> None:
        self._endpoint = endpoint
        self._context = context
        self._seconds = seconds
        if endpoint.proxy:  # It is slow to import, and most programs have no proxy.
            from checkrein_adapters._http.proxied import ProxiedConnection

            self._proxied = ProxiedConnection

    async def connect(self) -> AnyConnection:
        endpoint = self._endpoint
        context = self._context or await _default_context(endpoint.url.scheme)
        if endpoint.proxy:
            proxy_context = await _default_context(endpoint.proxy.scheme)
            return self._proxied(endpoint, context, proxy_context, self._seconds)
        with anyio.move_on_after(self._seconds):
            return await dial(endpoint, context)
        raise NotConnected(self._seconds)


async def _default_context(scheme: str) -> ssl.SSLContext:
    try:
        return await tls.shared_context() if scheme == "https" else tls.UNUSED
    except OSError as error:
        raise ModelError(
            f"cannot load certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {error}"
        ) from None


class Pool:
    """One event loop's connections. Only that loop touches it, so it needs no lock."""

    def __init__(self, connector: Connector, max_connections: int, loop: object) -> None:
        self.loop = loop
        self.slots = anyio.Semaphore(max_connections, fast_acquire=True)
        self.users = 0
        self.idle: deque[AnyConnection] = deque()
        """The longest idle comes first."""
        self.closings = 0
        """A connection that was busy during a closing is not kept."""
        self._connector = connector

    async def take(self) -> AnyConnection:
        while self.idle:
            connection = self.idle.pop()
            fresh = time.monotonic() - connection.idle_since < limits.KEEP_ALIVE_SECONDS
            if fresh and connection.is_quiet():
                return connection
            await connection.aclose()
        return await self._connector.connect()

    async def give_back(self, connection: AnyConnection, closings: int) -> None:
        if not connection.reusable or closings != self.closings:
            return await connection.aclose()
        connection.idle_since = time.monotonic()
        self.idle.append(connection)
        stale = connection.idle_since - limits.KEEP_ALIVE_SECONDS
        while self.idle and self.idle[0].idle_since < stale:
            await self.idle.popleft().aclose()


class Pools:
    def __init__(self, connector: Connector, max_connections: int) -> None:
        self._connector = connector
        self._max_connections = max_connections
        self._by_loop: dict[object, Pool] = {}

    def enter(self) -> Pool:
        """This event loop's pool, until `leave`."""
        loop = current_token().native_token
        if (pool := self._by_loop.get(loop)) is None:
            pool = self._by_loop[loop] = Pool(self._connector, self._max_connections, loop)
        pool.users += 1
        return pool

    def leave(self, pool: Pool) -> None:
        pool.users -= 1
        if not pool.users and not pool.idle:
            del self._by_loop[pool.loop]

    async def aclose(self) -> None:
        """Close this event loop's idle connections now, and its busy ones when they fall idle."""
        pool = self.enter()
        try:
            pool.closings += 1
            for _ in range(len(pool.idle)):
                if pool.idle:
                    await pool.idle.popleft().aclose()
        finally:
            self.leave(pool)
