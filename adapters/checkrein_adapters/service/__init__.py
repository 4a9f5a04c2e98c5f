"""Agents behind an HTTP API and an operator's console. See docs/service.md."""

try:
    import starlette  # noqa: F401
except ImportError as error:
    raise ImportError(
        "checkrein_adapters.service needs Starlette: pip install 'checkrein[service]'"
    ) from error

from checkrein_adapters.service._identity import Identity, bearer_tokens
from checkrein_adapters.service._service import Service

__all__ = ["Identity", "Service", "bearer_tokens"]
