"""The two ways to reach a server: one HTTP request, or a process's standard streams."""

from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import INVALID_REQUEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from checkrein_adapters.mcp._server.calls import Caller
from checkrein_adapters.mcp._server.handlers import server_for


async def answer_http(
    caller: Caller, max_body: int, scope: Scope, receive: Receive, send: Send
) -> None:
    """Nothing outlives the request, so the next may go to any replica."""
    if (refusal := _refusal(Request(scope))) is not None:
        return await refusal(scope, receive, send)
    manager = StreamableHTTPSessionManager(
        server_for(caller), stateless=True, max_request_body_size=max_body
    )
    async with manager.run():
        return await manager.handle_request(scope, receive, send)


def _refusal(request: Request) -> Response | None:
    """The SDK refuses these too, but not in JSON-RPC, so a client would show no cause."""
    if not request.headers.get("Content-Type", "").lower().startswith("application/json"):
        status, why = 415, "Send the body as Content-Type: application/json"
    elif not all(check_accept_headers(request)):
        status, why = 406, "Send Accept: application/json, text/event-stream"
    else:
        return None
    error = {"code": INVALID_REQUEST, "message": why}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)


async def answer_stdin(caller: Caller, replies: TextIO) -> None:
    """Until the input ends. A read cannot be cancelled."""
    server = server_for(caller)
    async with stdio_server(stdout=anyio.wrap_file(replies)) as (read, write):
        await server.run(read, write, server.create_initialization_options())
