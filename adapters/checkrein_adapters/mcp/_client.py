"""`MCPClient`: one server, and the tools that call it."""

import os
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import wait
from typing import IO, Any, Self

import anyio
from mcp import types
from mcp.shared.dispatcher import ProgressFnT

from checkrein import Tool
from checkrein_adapters._http.settings import require_seconds
from checkrein_adapters._threads import until_done
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._line import Address, Failed
from checkrein_adapters.mcp._remote import Remote
from checkrein_adapters.mcp._stdio import Command
from checkrein_adapters.mcp._supervisor import CLOSED, Supervisor
from checkrein_adapters.mcp._thread import LoopThread, Stopped
from checkrein_adapters.mcp._tools import Vet, make_tools


class _Opening:
    """A client from one opening to its close."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.supervisor = Supervisor(address, timeout)
        self.thread = LoopThread(self.supervisor.stop)
        self.started = self.thread.submit(self.supervisor.start)
        weakref.finalize(self, self.thread.stop).atexit = False


class MCPClient:
    """A connection to one MCP server, for any number of agents, runs and event loops.

    `tools()` connects if need be, and blocks while it does. `async with` connects without
    blocking, and closes on the way out. A client that is left open closes when the process exits.

    Args:
        server: A command as a list, for stdio, or a URL, for streamable HTTP.
        env: For a command. Of this process's variables, it inherits only PATH, HOME and the like.
        cwd: For a command: where it runs.
        stderr: For a command: an open file that gets its stderr.
        headers: For a URL: sent with every request.
        connect_timeout: Seconds for the server to start and answer, and again to list its tools.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stderr: IO[Any] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: float = 30,
    ) -> None:
        require_seconds("connect_timeout", connect_timeout)
        self._address: Address
        if isinstance(server, str):
            self._address = Remote(server, headers or {}, connect_timeout)
            if (env, cwd, stderr) != (None, None, None):
                raise ValueError("env, cwd and stderr are for a command, not a URL")
        elif headers is not None:
            raise ValueError("headers are for a URL, not a command")
        else:
            self._address = Command(server, env or {}, cwd, stderr)
        self._timeout = connect_timeout
        self._opening: _Opening | None = None
        self._lock = threading.Lock()

    def tools(
        self,
        *,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        prefix: str = "",
        each: Mapping[str, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> list[Tool[..., Any]]:
        """The server's tools, for an `Agent`. Raises `ConnectionError` if it cannot be reached.

        Args:
            include: Only these. Here and below, tools go by the server's own names.
            exclude: Not these.
            prefix: Put before each name that the model sees.
            each: Options of `checkrein.tool` for single tools, by name.
            options: Options of `checkrein.tool` for all of them.
        """
        opening = self._open()
        try:
            opening.started.result()
        except BaseException:
            self.close()
            raise
        listed = opening.supervisor.tools
        return make_tools(
            self._address, self._send, listed, include, exclude, prefix, each or {}, options
        )

    def close(self) -> None:
        """`aclose`, for code with no event loop."""
        if thread := self._stop():
            wait([thread.ended], limits.CLOSE_SECONDS)

    async def aclose(self) -> None:
        """Disconnect, and end a server that was started. Calls fail until it is opened again."""
        if thread := self._stop():
            with anyio.move_on_after(limits.CLOSE_SECONDS, shield=True):
                await until_done(thread.ended)

    async def __aenter__(self) -> Self:
        opening = self._open()
        try:
            await until_done(opening.started)
            opening.started.result()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<MCPClient {self._address.name}>"

    def _open(self) -> _Opening:
        with self._lock:
            old = self._opening
            if old is not None and not old.thread.stopping and old.thread.pid == os.getpid():
                return old
            self._opening = _Opening(self._address, self._timeout)
            return self._opening

    def _stop(self) -> LoopThread | None:
        if self._opening is None:
            return None
        thread = self._opening.thread
        thread.stop()
        return thread if thread.pid == os.getpid() else None

    async def _send(
        self,
        name: str,
        arguments: dict[str, Any],
        vet: Vet,
        patience: float,
        on_progress: ProgressFnT,
    ) -> types.CallToolResult:
        opening = self._opening
        assert opening is not None
        if opening.thread.pid != os.getpid() and not opening.thread.stopping:
            opening = self._open()  # a forked worker gets a connection of its own
        try:
            future = opening.thread.submit(
                opening.supervisor.call, name, arguments, vet, patience, on_progress
            )
        except Stopped:
            raise Failed(CLOSED) from None
        try:
            await until_done(future)
        except BaseException:
            future.cancel()
            raise
        return future.result()
