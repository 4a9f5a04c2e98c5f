"""One TLS context for the process. Loading its certificates is slow, so a thread does it."""

import os
import ssl
import threading

import anyio
import httpx2

_contexts: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
_building = threading.Lock()

UNUSED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""For plain HTTP, where httpx2 would otherwise load certificates. It trusts nobody."""


async def shared_context(limiter: anyio.CapacityLimiter) -> ssl.SSLContext:
    trusted = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")

    def build() -> None:
        with _building:
            if trusted not in _contexts:
                _contexts[trusted] = httpx2.create_ssl_context()

    if trusted not in _contexts:
        await anyio.to_thread.run_sync(build, abandon_on_cancel=True, limiter=limiter)
    return _contexts[trusted]
