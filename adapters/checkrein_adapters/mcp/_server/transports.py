"""The two ways to reach a server: one HTTP request, or a process's standard streams."""

from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from checkrein_adapters.mcp._server.calls import Caller
from checkrein_adapters.mcp._server.handlers import server_for


async def answer_http(
    caller: Caller, max_body: int, scope: Scope, receive: Receive, send: Send
) -> None:
    """Nothing outlives the request, so the next may go to any replica."""
    manager = StreamableHTTPSessionManager(
        server_for(caller), stateless=True, max_request_body_size=max_body
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


async def answer_stdin(caller: Caller, replies: TextIO) -> None:
    """Until the input ends. A read cannot be cancelled."""
    server = server_for(caller)
    async with stdio_server(stdout=anyio.wrap_file(replies)) as (read, write):
        await server.run(read, write, server.create_initialization_options())
