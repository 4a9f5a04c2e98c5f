"""Agents behind an HTTP API and an operator's console. See docs/service.md."""

from checkrein_adapters._extras import needing

with needing("service"):
    import starlette  # noqa: F401

from checkrein_adapters.service._identity import Identity, bearer_tokens
from checkrein_adapters.service._service import Service

__all__ = ["Identity", "Service", "bearer_tokens"]
