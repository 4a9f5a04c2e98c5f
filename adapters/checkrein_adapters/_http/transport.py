"""One attempt at a model call: post, read within the idle limit, and release the connection."""

import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import httpx2

from checkrein.models import ModelError, Reply
from checkrein_adapters._http import failures, limits
from checkrein_adapters._http.body import Body, Reader
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.pools import Lane, Pools

_NETWORK_ERRORS = (httpx2.TransportError, OSError)


class Transport:
    def __init__(self, endpoint: Endpoint, *, idle_timeout: float, max_connections: int) -> None:
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        self._pools = Pools(endpoint, max_connections)

    async def post(self, content: bytes, reader: Reader) -> Reply:
        """Return the reader's reply, or raise a `ModelError` that holds no credential."""
        attempt = _Attempt(self._endpoint, self._idle_timeout, reader)
        try:
            async with self._pools.lane() as lane:
                await attempt.run(lane, content)
            return reader.reply()
        except ModelError as error:
            message = self._endpoint.secrets.scrub_error(str(error)[: limits.ERROR_BYTES])
            if len(message) > limits.MESSAGE_CHARS:
                message = message[: limits.MESSAGE_CHARS] + "..."
            failure = ModelError(
                " ".join(message.split()),
                kind=error.kind,
                retry_after=error.retry_after,
                tokens=reader.tokens,
                billed=error.billed or attempt.accepted,
            )
        # Raised out here so that it has no context: the errors behind it are not scrubbed.
        raise failure

    async def aclose(self) -> None:
        await self._pools.aclose()


class _Attempt:
    def __init__(self, endpoint: Endpoint, idle_timeout: float, reader: Reader) -> None:
        self.accepted = False
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        self._reader = reader

    async def run(self, lane: Lane, content: bytes) -> None:
        """Return once the reader has a complete reply, whatever the connection does after."""
        endpoint = self._endpoint
        request = httpx2.Request("POST", endpoint.url, headers=endpoint.headers, content=content)
        try:
            with anyio.fail_after(self._idle_timeout):
                response = await lane.send(request)
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            chunks = aiter(response.stream)
            try:
                await self._read(response, chunks)
            finally:
                await _release(response, chunks)
            failure = ModelError("the stream ended before the reply was complete", kind="transient")
        except TimeoutError:
            failure = ModelError(
                f"no output from {endpoint} for {self._idle_timeout:g} s (idle_timeout)",
                kind="transient",
            )
        except _NETWORK_ERRORS as error:
            failure = _connection_failure(endpoint, error)
        if not self._reader.complete:
            raise failure

    async def _read(self, response: httpx2.Response, chunks: AsyncIterator[bytes]) -> None:
        if not response.is_success:
            text = await _read_rest(chunks, limits.ERROR_BYTES, min(self._idle_timeout, 5))
            raise failures.from_status(response.status_code, response.headers, text)
        self.accepted = True
        if (encoding := response.headers.get("content-encoding", "")) not in ("", "identity"):
            raise ModelError(f"the server compressed its reply ({encoding}) though asked not to")

        body = Body(self._reader)
        with anyio.fail_after(self._idle_timeout) as idle:
            async for chunk in chunks:
                if body.feed(chunk):
                    idle.deadline = anyio.current_time() + self._idle_timeout
                if self._reader.closed:
                    break
            else:
                body.end()
                return
        # Only a response that was read to its end leaves its connection fit for reuse.
        await _read_rest(chunks, limits.TRAILING_BYTES, limits.TRAILING_SECONDS)


async def _read_rest(chunks: AsyncIterator[bytes], size: int, seconds: float) -> bytes:
    rest = bytearray()
    with anyio.move_on_after(seconds), suppress(*_NETWORK_ERRORS):
        async for chunk in chunks:
            rest += chunk
            if len(rest) >= size:
                break
    return bytes(rest[:size])


async def _release(response: httpx2.Response, chunks: AsyncIterator[bytes]) -> None:
    """Close a response, however much of it was read.

    httpx2 reads through nested async generators, and closing the outer one leaves the others to
    the garbage collector. A cancellation raised by the innermost read unwinds them all.
    """
    with anyio.CancelScope(shield=True), suppress(*_NETWORK_ERRORS):
        try:
            if getattr(chunks, "ag_frame", True):
                with anyio.CancelScope() as scope:
                    scope.cancel()
                    async for _ in chunks:
                        pass
        finally:
            await response.aclose()


def _connection_failure(endpoint: Endpoint, error: BaseException) -> ModelError:
    causes = [error]
    while len(causes) < 10 and (cause := causes[-1].__cause__ or causes[-1].__context__):
        causes.append(cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause)
    hopeless = (ssl.SSLCertVerificationError, httpx2.LocalProtocolError)
    deepest = next((c for c in reversed(causes) if isinstance(c, OSError) and str(c)), error)
    return ModelError(
        f"the connection to {endpoint} failed: {type(deepest).__name__}: {deepest}",
        kind="permanent" if any(isinstance(c, hopeless) for c in causes) else "transient",
    )
