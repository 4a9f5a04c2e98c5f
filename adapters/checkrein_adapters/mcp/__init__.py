"""Tools from a Model Context Protocol server, over stdio or streamable HTTP."""

from checkrein_adapters._extras import needing as _needing

with _needing("mcp"):
    import jsonschema_rs as _jsonschema_rs  # noqa: F401
    import mcp as _mcp  # noqa: F401

from checkrein_adapters.mcp._client import MCPClient

__all__ = ["MCPClient"]
