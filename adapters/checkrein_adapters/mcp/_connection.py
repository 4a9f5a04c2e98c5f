"""One life of a connection. Its owner task enters it, checks on it and leaves it."""

import asyncio
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import anyio
import pydantic
from anyio.abc import TaskGroup
from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._line import (
    DELIVERY,
    Address,
    Delivery,
    Failed,
    Line,
    Outdated,
    Unknown,
)
from checkrein_adapters.mcp._listing import Listing
from checkrein_adapters.mcp._results import came_after_the_work

_REFUSALS = (
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
"""Not an invalid request or a parse error: the SDKs also report those once a tool has begun."""
_SET_ASIDE = "error response"


class Connection:
    def __init__(self, address: Address, timeout: float) -> None:
        self.failure: str | None = None
        """Why it takes no more calls. Those in flight may still finish."""
        self.line = Line(self._lose)
        self._address = address
        self._timeout = timeout
        self._too_slow = f"it did not answer within {timeout:g} s"
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._changed = asyncio.Event()
        self._listing = Listing()
        """If it is in doubt, a call waits for a new one, which also shows that the server lives."""
        self._checks_wanted, self._checks_begun, self._checks_done = 1, 0, 0
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    def tools(self) -> dict[str, types.Tool]:
        return self._listing.tools

    async def own(self, delay: float) -> None:
        DELIVERY.set(delivery := Delivery())
        try:
            with self._scope:
                await anyio.sleep(delay)
                self._scope.deadline = anyio.current_time() + self._timeout
                async with self._address.open(self.line) as (source, sink):
                    try:
                        await self._serve(source, sink)
                    except Exception as error:
                        self._lose(_explain(error, delivery))
                    finally:  # before the slow shutdown, so that no caller waits for that
                        self.close(self._too_slow)
        except Exception as error:
            self._lose(_explain(error, delivery))
        finally:
            self._lose(self._too_slow)

    def close(self, reason: str) -> None:
        self._lose(reason)
        self._scope.cancel()

    async def ready(self) -> bool:
        """Wait until it can take a call, or never will."""
        # A call that was given up on counts at once, while it is still sending its cancel notice.
        if self._listing.in_doubt or any(c.cancelling() for c in self._calls):
            self._checks_wanted = self._checks_begun + 1  # One under way may be too early.
            self._announce()
        wanted = self._checks_wanted
        await self._until(lambda: self._checks_done >= wanted or self.failure is not None)
        return self.failure is None

    async def call(
        self, name: str, arguments: dict[str, Any], on_progress: ProgressFnT
    ) -> types.CallToolResult:
        task = asyncio.current_task()
        assert self._client is not None and task is not None
        DELIVERY.set(delivery := Delivery())
        self._calls.add(task)
        begun, state = False, None
        try:
            # Not `Client.call_tool`, which would send a call again without our vetting it.
            for _ in range(limits.ROUNDS):
                result = await self._client.session.call_tool(
                    name,
                    arguments,
                    progress_callback=on_progress,
                    request_state=state,
                    allow_input_required=True,
                )
                if isinstance(result, types.CallToolResult):
                    self._listing.note_result()
                    return result
                if asked := sorted(
                    {each.method for each in (result.input_requests or {}).values()}
                ):
                    why = f"it asks for {' and '.join(asked)}, which this client does not offer"
                    raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, why)
                begun, state = True, result.request_state
                await anyio.sleep(limits.ROUND_SECONDS)
            raise ValueError(f"it put the call off {limits.ROUNDS} times")
        except asyncio.CancelledError:
            self._listing.doubt()
            raise
        except Exception as error:
            self._listing.doubt()
            why = _explain(error, delivery)
            if isinstance(error, ConnectionClosedError) and not delivery.problem:
                why = self.failure or why
            code = error.code if isinstance(error, MCPError) else None
            doubtful = delivery.problem or came_after_the_work(why)
            if not begun and (not delivery.sent or (code in _REFUSALS and not doubtful)):
                raise (Outdated if code == types.HEADER_MISMATCH else Failed)(why) from None
            raise Unknown(why) from None
        finally:
            delivery.abandoned = True
            if delivery.waiting is not None:
                delivery.waiting.cancel()
            self._calls.remove(task)
            if self.failure is not None:
                self._announce()

    async def _serve(self, source: Any, sink: Any) -> None:
        relayed, inbox = anyio.create_memory_object_stream[Any]()
        async with relayed, inbox, anyio.create_task_group() as group:
            group.start_soon(self._relay, source, relayed)
            async with Client(
                nullcontext((inbox, sink)),
                client_info=types.Implementation(name="checkrein", version="1"),
                cache=None,
                validate_tool_results=False,
            ) as self._client:
                self._scope.deadline = math.inf
                while self.failure is None:
                    await self._check(self._client, group)
                    await self._until(
                        lambda: self._checks_wanted > self._checks_done or self.failure is not None
                    )
                await self._until(lambda: not self._calls)
            group.cancel_scope.cancel()

    async def _check(self, client: Client, group: TaskGroup) -> None:
        self._checks_begun += 1
        try:
            with anyio.fail_after(self._timeout):
                await self._listing.refresh(client, group)
        except TimeoutError:
            self._lose(self._too_slow)
        except Exception as error:
            self._lose(f"it did not list its tools: {_explain(error, DELIVERY.get())}")
        self._checks_done += 1
        self._announce()

    async def _relay(self, source: Any, sink: Any) -> None:
        async with sink:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in source:
                    if isinstance(item, SessionMessage):
                        self._prepare(item.message)
                    await sink.send(item)

    def _prepare(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCNotification):
            if message.method == "notifications/tools/list_changed":
                self._listing.doubt()
        elif isinstance(message, types.JSONRPCError):
            # The SDK copies an error's message to a span, where no redaction reaches it.
            error, in_handshake = message.error, self._client is None
            if not (in_handshake and error.code == types.UNSUPPORTED_PROTOCOL_VERSION):
                error.message, error.data = _SET_ASIDE, error.message
        elif isinstance(message, types.JSONRPCResponse):
            # The SDK refuses a whole list for one schema that does not say it is an object.
            with suppress(AttributeError, TypeError):
                for tool in message.result.get("tools", ()):
                    tool.setdefault("inputSchema", {}).setdefault("type", "object")

    def _lose(self, reason: str) -> None:
        if self.failure is None:
            self.failure = reason
            self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()


def _explain(error: BaseException, delivery: Delivery) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, pydantic.ValidationError):  # its own text quotes the content, cut short
        first = error.errors()[0]
        return f"its answer is not valid at {'.'.join(map(str, first['loc']))}: {first['msg']}"
    if not isinstance(error, MCPError):
        return delivery.problem or str(error) or type(error).__name__
    text = str(error.data) if error.message == _SET_ASIDE else error.message
    if error.code == types.PARSE_ERROR and text.startswith("Failed to parse"):  # likewise
        text = "it sent a message that cannot be read"
    if delivery.problem:
        return f"{delivery.problem} ({text})" if error.code in _REFUSALS else delivery.problem
    return text
