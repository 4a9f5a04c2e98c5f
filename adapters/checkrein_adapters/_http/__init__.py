"""The transport that model adapters share. It knows HTTP and server-sent events, not formats."""

from importlib import import_module

from checkrein_adapters._extras import needing


def require_libraries(extra: str) -> None:
    with needing(extra):
        for library in "httpx2", "httptools":
            import_module(library)
