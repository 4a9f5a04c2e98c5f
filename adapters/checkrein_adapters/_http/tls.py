"""TLS: one default context for the process, and the handshake."""

import os
import ssl
import threading

import httpx2
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from checkrein_adapters._threads import SharedCall

_contexts: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
_building = threading.Lock()

UNUSED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""For plain HTTP, where httpx2 would otherwise load certificates. It trusts nobody."""


async def shared_context() -> ssl.SSLContext:
    """Loading its certificates is slow, so a thread does it."""
    return _contexts.get(_trusted()) or await _build()


async def secure(stream: ByteStream, host: str | None, context: ssl.SSLContext) -> TLSStream:
    if type(context) is not ssl.SSLContext:
        # With any other class, as on macOS and Windows, anyio would wait for a shared thread.
        actual, context = context, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.wrap_bio = actual.wrap_bio  # type: ignore[method-assign]
    return await TLSStream.wrap(
        stream, hostname=host, ssl_context=context, standard_compatible=False
    )


def _trusted() -> tuple[str | None, str | None]:
    return os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")


@SharedCall
def _build() -> ssl.SSLContext:
    with _building:
        if (trusted := _trusted()) not in _contexts:
            _contexts[trusted] = httpx2.create_ssl_context()
        return _contexts[trusted]
