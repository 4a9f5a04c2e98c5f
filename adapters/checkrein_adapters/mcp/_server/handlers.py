"""The SDK's server for one caller. It lists tools and calls them, and offers nothing else."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from checkrein import Halted, Overloaded, RunExists, Tool
from checkrein.stores import StoreError
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._server import content, joining
from checkrein_adapters.mcp._server.calls import Call, Caller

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
        with _failures_hidden("The tools could not be listed"):
            specs = await runtime.tools(agent, owner=caller.owner, deps=caller.deps)
        return types.ListToolsResult(tools=[content.listed(s, tools[s.name]) for s in specs])

    async def call_tool(
        ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if (tool := tools.get(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:200]!r}")
        call, key = Call(caller, tool.name, params.arguments or {}), _key(params)
        steps = itertools.count(1)

        async def on_progress(text: str) -> None:
            await ctx.session.report_progress(next(steps), message=text)

        with _failures_hidden("The call has no result, and may or may not have been made"):
            try:
                found = await (
                    joining.by_key(call, key) if key else joining.by_arguments(call, tool)
                )
                return content.result(await call.result(*found, on_progress))
            except (Halted, Overloaded) as error:
                return content.refusal(str(error))
            except RunExists:
                why = f"This {KEY} was used for another call, or its" if key else "This call's"
                raise MCPError(types.INVALID_PARAMS, f"{why} run was erased") from None

    return Server(
        agent.name,
        version=_VERSION,
        get_tool_input_schema=lambda name: tools[name].spec.parameters if name in tools else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _key(params: types.CallToolRequestParams) -> str | None:
    key = (params.meta or {}).get(KEY)
    if key is None or (isinstance(key, str) and 0 < len(key) <= limits.KEY_CHARS):
        return key
    raise MCPError(
        types.INVALID_PARAMS, f"{KEY} must be text of 1 to {limits.KEY_CHARS} characters"
    )


@contextmanager
def _failures_hidden(consequence: str) -> Iterator[None]:
    """The SDK would log their text, which no redaction has seen."""
    try:
        yield
    except MCPError:
        raise
    except StoreError as error:  # its text can name the database's host, but holds none of a run's
        _log.error("The store failed an MCP request: %s", error)
        raise MCPError(types.INTERNAL_ERROR, f"{consequence}: the store is not answering") from None
    except Exception as error:
        _log.error("An MCP request failed with %s", type(error).__name__)
        raise MCPError(types.INTERNAL_ERROR, f"{consequence}: {type(error).__name__}") from None
