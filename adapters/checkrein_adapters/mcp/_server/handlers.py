"""The SDK's server for one caller. It lists tools and calls them, and offers nothing else."""

import itertools
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from pydantic import ValidationError

from checkrein import Halted, Overloaded, RunExists, Runtime, Tool
from checkrein.stores import StoreError
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._server import content
from checkrein_adapters.mcp._server.calls import Call, Caller
from checkrein_adapters.mcp._server.joining import by_arguments, by_key

KEY = "checkrein/idempotency-key"
_VERSION = version("checkrein")
_log = logging.getLogger("checkrein")


def server_for(caller: Caller) -> Server[Any]:
    runtime, agent = caller.runtime, caller.agent
    tools = {tool.name: tool for tool in agent.tools if isinstance(tool, Tool)}

    async def list_tools(
        ctx: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        if params and params.cursor is not None:
            raise MCPError(types.INVALID_PARAMS, "Unknown cursor: the list has only one page")
        with _as_protocol_errors(runtime, "The tools could not be listed"):
            specs = await runtime.tools(agent, owner=caller.owner, deps=caller.deps)
        return types.ListToolsResult(tools=[content.listed(s, tools[s.name]) for s in specs])

    async def call_tool(
        ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if (tool := tools.get(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:200]!r}")
        call, key = Call(caller, tool.name, _arguments(params)), _key(params)
        steps = itertools.count(1)

        async def on_progress(text: str) -> None:
            await ctx.session.report_progress(next(steps), message=text)

        with _as_protocol_errors(runtime, "The call may or may not have been made"):
            try:
                found = await (by_key(call, key) if key else by_arguments(call, tool))
            except (Halted, Overloaded) as error:
                return content.refusal(str(error))
            return content.result(await call.result(*found, on_progress))

    server = Server(
        agent.name,
        version=_VERSION,
        get_tool_input_schema=lambda name: tools[name].spec.parameters if name in tools else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.append(_naming_bad_fields)
    return server


async def _naming_bad_fields(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """The SDK says only that the parameters are invalid."""
    try:
        return await call_next(ctx)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "params"
        raise MCPError(types.INVALID_PARAMS, f"In {place[:200]}: {first['msg']}") from None


def _arguments(params: types.CallToolRequestParams) -> dict[str, Any]:
    try:
        json.dumps(params.arguments, allow_nan=False)
    except ValueError:
        raise MCPError(types.INVALID_PARAMS, "A number in the arguments is not finite") from None
    return params.arguments or {}


def _key(params: types.CallToolRequestParams) -> str | None:
    key = (params.meta or {}).get(KEY)
    if key is None or (isinstance(key, str) and 0 < len(key) <= limits.KEY_CHARS):
        return key
    raise MCPError(
        types.INVALID_PARAMS, f"{KEY} must be text of 1 to {limits.KEY_CHARS} characters"
    )


@contextmanager
def _as_protocol_errors(runtime: Runtime, consequence: str) -> Iterator[None]:
    """The SDK would log an exception's text, which no redaction has seen."""
    try:
        yield
    except RunExists:
        why = f"This {KEY} was used for another call, or this call's run was erased"
        raise MCPError(types.INVALID_PARAMS, why) from None
    except Exception as error:
        if isinstance(error, RuntimeError) and not runtime.accepting:
            cause = "the server has shut down. Send the request again"
        elif isinstance(error, StoreError):  # its text can name the database's host
            cause = "the store is not answering"
            _log.error("The store failed an MCP request: %s", error)
        else:
            cause = type(error).__name__
            _log.error("An MCP request failed with %s", cause)
        raise MCPError(types.INTERNAL_ERROR, f"{consequence}: {cause}") from None
