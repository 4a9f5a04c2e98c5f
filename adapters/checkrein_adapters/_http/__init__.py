"""The transport that model adapters share. It knows HTTP and server-sent events, not formats."""

from importlib import import_module


def require_libraries(extra: str) -> None:
    for library in "httpx2", "httptools":
        try:
            import_module(library)
        except ImportError as error:
            raise ImportError(
                f"checkrein_adapters.{extra} needs {library}. "
                f"Install it with: pip install 'checkrein[{extra}]'"
            ) from error
