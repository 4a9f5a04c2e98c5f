"""One attempt at a model call: post, read within the idle limit, and release the connection."""

import ssl
from collections.abc import Sequence
from contextlib import suppress

import anyio

from checkrein.models import ModelError, Reply
from checkrein_adapters._http import failures, limits
from checkrein_adapters._http.body import Body, Reader
from checkrein_adapters._http.connection import NETWORK_ERRORS, Connection
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.pools import Pool, Pools


class Transport:
    def __init__(self, endpoint: Endpoint, *, idle_timeout: float, max_connections: int) -> None:
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        self._pools = Pools(endpoint, max_connections)

    async def post(self, content: Sequence[bytes | bytearray], reader: Reader) -> Reply:
        """Return the reader's reply, or raise a `ModelError` that holds no credential."""
        attempt = _Attempt(self._endpoint, self._idle_timeout, reader)
        pool = self._pools.enter()
        try:
            await pool.slots.acquire()
            try:
                await attempt.run(pool, content)
            finally:
                pool.slots.release()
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
        finally:
            self._pools.leave(pool)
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

    async def run(self, pool: Pool, content: Sequence[bytes | bytearray]) -> None:
        """Return once the reader has a complete reply, whatever the connection does after."""
        endpoint, closings, connection = self._endpoint, pool.closings, None
        try:
            with anyio.CancelScope(deadline=anyio.current_time() + self._idle_timeout) as idle:
                connection = await pool.take()
                await connection.request(
                    endpoint.head, b"%d\r\n\r\n" % sum(map(len, content)), *content
                )
                await self._read(connection, idle)
        except NETWORK_ERRORS as error:
            if not self._reader.complete:
                raise _connection_failure(endpoint, error) from None
        finally:
            if connection is not None:
                await pool.give_back(connection, closings)
        if self._reader.complete:
            return
        if idle.cancelled_caught:
            problem = f"no output from {endpoint} for {self._idle_timeout:g} s (idle_timeout)"
            raise ModelError(problem, kind="transient")
        raise ModelError("the stream ended before the reply was complete", kind="transient")

    async def _read(self, connection: Connection, idle: anyio.CancelScope) -> None:
        if not 200 <= connection.status < 300:
            idle.deadline = float("inf")
            text = await _read_rest(connection, limits.ERROR_BYTES, min(self._idle_timeout, 5))
            headers = {k.decode(): v.decode("latin-1") for k, v in connection.headers.items()}
            raise failures.from_status(connection.status, headers, text)
        self.accepted = True
        if (encoding := connection.headers.get(b"content-encoding", b"")) not in (b"", b"identity"):
            name = encoding.decode("latin-1")
            raise ModelError(f"the server compressed its reply ({name}) though asked not to")

        body, progress = Body(self._reader), True
        while not self._reader.closed:
            # Moving a deadline is dear, so it is done only before a wait.
            if progress and not (connection.has_body or connection.ended):
                idle.deadline, progress = anyio.current_time() + self._idle_timeout, False
            if not (chunk := await connection.read()):
                return body.end()
            progress |= body.feed(chunk)
        if not connection.ended:  # Only then is it fit for reuse.
            await _read_rest(connection, limits.TRAILING_BYTES, limits.TRAILING_SECONDS)


async def _read_rest(connection: Connection, size: int, seconds: float) -> bytes:
    rest = bytearray()
    with anyio.move_on_after(seconds), suppress(*NETWORK_ERRORS):
        while len(rest) < size and (chunk := await connection.read()):
            rest += chunk
    return bytes(rest[:size])


def _connection_failure(endpoint: Endpoint, error: BaseException) -> ModelError:
    causes = [error]
    while len(causes) < 10 and (cause := causes[-1].__cause__ or causes[-1].__context__):
        causes.append(cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause)
    hopeless = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
    deepest = next((c for c in reversed(causes) if isinstance(c, OSError) and str(c)), error)
    return ModelError(
        f"the connection to {endpoint} failed: {type(deepest).__name__}: {deepest}",
        kind="permanent" if hopeless else "transient",
    )
