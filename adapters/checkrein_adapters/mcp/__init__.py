"""Tools from a Model Context Protocol server, over stdio or streamable HTTP."""

try:
    import jsonschema_rs as _jsonschema_rs  # noqa: F401
    import mcp as _mcp  # noqa: F401
except ImportError as error:
    raise ImportError(
        "checkrein_adapters.mcp needs mcp and jsonschema-rs. "
        "Install them with: pip install 'checkrein[mcp]'"
    ) from error

from checkrein_adapters.mcp._client import MCPClient

__all__ = ["MCPClient"]
