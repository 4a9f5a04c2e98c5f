"""An agent's tools as an MCP server, for the service and for `checkrein mcp`."""

from checkrein_adapters.mcp._server.calls import Caller
from checkrein_adapters.mcp._server.transports import answer_http, answer_stdin

__all__ = ["Caller", "answer_http", "answer_stdin"]
