"""The actor behind one client: it hands calls to a live connection, and replaces a dead one."""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio
from mcp import types
from mcp.shared.dispatcher import ProgressFnT

from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._connection import Connection
from checkrein_adapters.mcp._line import Address, Failed, Outdated

_log = logging.getLogger("checkrein")

CLOSED = "its client is closed"


class Supervisor:
    """Used only in its own thread, except that `tools` may be read from any."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.tools: dict[str, types.Tool] = {}
        """The server's latest list. It is replaced, never changed."""
        self._address = address
        self._timeout = timeout
        self._current: Connection | None = None
        self._owners: dict[asyncio.Task[None], Connection] = {}
        self._restarts: deque[float] = deque()
        self._slots = asyncio.Semaphore(limits.CALLS_IN_FLIGHT)
        self._closed = False

    async def start(self) -> None:
        """The first connection gets one try: its failure is most likely a mistake in settings."""
        connection = self._connect(0)
        if not await connection.ready():
            scrub = self._address.secrets.scrub_error
            text = f"Could not connect to MCP server {self._address.name}: {connection.failure}"
            if words := scrub(connection.line.stderr.decode(errors="replace")).strip():
                text += f". Its stderr ends:\n{words[-limits.STDERR_CHARS_SHOWN :]}"
            raise ConnectionError("".join(c for c in scrub(text) if c.isprintable() or c == "\n"))
        self.tools = connection.tools

    async def stop(self) -> None:
        self._closed = True
        for connection in self._owners.values():
            connection.close(CLOSED)
        await asyncio.gather(*self._owners)

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        vet: Callable[[types.Tool | None], None],
        patience: float,
        on_progress: ProgressFnT,
    ) -> types.CallToolResult:
        """`vet` sees the tool as it is listed now. `patience` bounds the wait to be sent."""
        deadline = anyio.current_time() + patience
        with anyio.CancelScope(deadline=deadline) as waiting:
            await self._slots.acquire()
        if waiting.cancelled_caught:
            raise Failed(f"it has {limits.CALLS_IN_FLIGHT} calls in flight already")
        deadline = min(deadline, anyio.current_time() + self._timeout)
        try:
            tries = 2
            while True:
                connection = await self._live(deadline)
                vet(connection.tools.get(name))
                try:
                    return await connection.call(name, arguments, on_progress)
                except Failed as error:  # a new list or a new connection may cure it
                    curable = isinstance(error, Outdated) or connection.failure is not None
                    if not curable or not (tries := tries - 1):
                        raise
        finally:
            self._slots.release()

    async def _live(self, deadline: float) -> Connection:
        why = "it is not answering"
        with anyio.CancelScope(deadline=deadline):
            while not self._closed:
                assert self._current is not None
                if self._current.failure is not None:
                    why = self._current.failure
                    self._restart(why)
                if await (connection := self._current).ready():
                    self.tools = connection.tools
                    return connection
        raise Failed(CLOSED if self._closed else why)

    def _restart(self, why: str) -> None:
        now, window = anyio.current_time(), limits.RESTART_WINDOW_SECONDS
        while self._restarts and self._restarts[0] <= now - window:
            self._restarts.popleft()
        if (recent := len(self._restarts)) >= limits.RESTARTS:
            raise Failed(f"{why}; it was reconnected {recent} times in {window:g} s and must rest")
        self._restarts.append(now)
        _log.warning("Reconnecting to MCP server %s", self._address.name)
        self._connect(limits.FIRST_BACK_OFF_SECONDS * 2**recent)

    def _connect(self, delay: float) -> Connection:
        """The owner task gets an empty context, since it outlives the run that needed it."""
        connection = self._current = Connection(self._address, self._timeout)
        owner = asyncio.create_task(connection.own(delay), context=contextvars.Context())
        self._owners[owner] = connection
        owner.add_done_callback(self._owners.pop)
        return connection
