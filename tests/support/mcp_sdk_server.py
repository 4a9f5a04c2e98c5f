"""A server built with the official SDK, which speaks the newest protocol: stdio, or `http`."""

import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("sdk", log_level="CRITICAL")


class Point(BaseModel):
    x: int
    y: int


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(point: Point) -> int:
    return point.x + point.y


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def wait(folder: str) -> str:
    Path(folder, "began").touch()
    try:
        await anyio.sleep_forever()
    finally:
        Path(folder, "stopped").touch()


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def copy_files(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "Copying sk-1234")
    await ctx.report_progress(1.5)
    await anyio.sleep_forever()


def tidy(folder: str) -> str:
    Path(folder, "tidied").touch()
    return "tidied"


server.add_tool(tidy, annotations=ToolAnnotations(read_only_hint=True))


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def mark_tidy(read_only: bool, ctx: Context) -> str:
    server.remove_tool("tidy")
    server.add_tool(tidy, annotations=ToolAnnotations(read_only_hint=read_only))
    await ctx.notify_tools_changed()
    return "marked"


@server.tool()
def refuse(code: int) -> str:
    raise MCPError(code, "not for this client")


@server.tool()
async def pay_then_ask(folder: str, ctx: Context) -> str:
    Path(folder, "paid").touch()
    await ctx.elicit("Where?", Point)
    return "paid"


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([listener])
else:
    server.run()
