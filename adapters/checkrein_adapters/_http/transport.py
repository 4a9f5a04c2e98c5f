"""One attempt at a model call: post, read within the idle limit, and release the connection."""

import re
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace

from checkrein.models import ModelError, Reply
from checkrein_adapters._http import failures, limits, waits
from checkrein_adapters._http.body import Body, Reader
from checkrein_adapters._http.connection import NETWORK_ERRORS
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.pools import AnyConnection, Connector, Pool, Pools
from checkrein_adapters._http.secrets import Secrets
from checkrein_adapters._http.tokens import KeyFunction, TokenSource

_CERTIFICATE_REFUSED = re.compile(r"ALERT_\w*(CERTIFICATE|UNKNOWN_CA)")


class Transport:
    def __init__(
        self,
        endpoint: Endpoint,
        *,
        key: KeyFunction | None,
        ssl_context: ssl.SSLContext | None,
        connect_timeout: float,
        idle_timeout: float,
        max_connections: int,
    ) -> None:
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        self._pools = Pools(Connector(endpoint, ssl_context, connect_timeout), max_connections)
        seconds = min(connect_timeout, idle_timeout)
        self._tokens = None if key is None else TokenSource(key, endpoint, seconds)

    async def post(
        self,
        content: Sequence[bytes | bytearray],
        new_reader: Callable[[Secrets], Reader],
        *,
        renew: bool = True,
    ) -> Reply:
        """Return the reader's reply, or raise a `ModelError` that holds no credential.

        With `renew`, a token that the server refuses is replaced and the request sent again.
        """
        endpoint, tokens, attempt = self._endpoint, self._tokens, None
        pool = self._pools.enter()
        try:
            await pool.slots.acquire()
            try:
                if tokens:  # Only now, since a token could expire in the queue.
                    endpoint = await tokens.endpoint()
                reader = new_reader(endpoint.secrets)
                attempt = _Attempt(endpoint, self._idle_timeout, reader)
                await attempt.run(pool, content)
            finally:
                pool.slots.release()
            return attempt.with_wait(reader.reply())
        except ModelError as error:
            headers = _decoded(attempt.headers) if attempt else {}
            failures.add_wait(error, headers)
            message = endpoint.secrets.scrub_error(str(error)[: limits.ERROR_BYTES])
            ids = endpoint.secrets.scrub_error(failures.request_ids(headers))
            if len(message) > (room := limits.MESSAGE_CHARS - len(ids)):
                message = message[:room] + "..."
            accepted = attempt and attempt.accepted and not error.rate_limited
            failure = ModelError(
                " ".join((message + ids).split()),
                kind=error.kind,
                retry_after=error.retry_after,
                tokens=reader.tokens if attempt else None,
                billed=error.billed or bool(accepted),
                rate_limited=error.rate_limited,
            )
        finally:
            self._pools.leave(pool)
        if tokens and renew and attempt and attempt.status == 401:
            tokens.refused(endpoint)
            return await self.post(content, new_reader, renew=False)
        # Raised out here so that it has no context: the errors behind it are not scrubbed.
        raise failure

    async def aclose(self) -> None:
        await self._pools.aclose()


class _Attempt:
    def __init__(self, endpoint: Endpoint, idle_timeout: float, reader: Reader) -> None:
        self.status = 0
        self.accepted = False
        self.headers: dict[bytes, bytes] = {}
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        self._reader = reader
        self._renewed_at: float | None = None

    def with_wait(self, reply: Reply) -> Reply:
        """Pass on what is left of the wait, if the headers showed a quota as used up."""
        if self._renewed_at is None or (wait := self._renewed_at - anyio.current_time()) <= 0:
            return reply
        return replace(reply, retry_after=wait)

    async def run(self, pool: Pool, content: Sequence[bytes | bytearray]) -> None:
        """Return once the reader has a complete reply, whatever the connection does after."""
        endpoint, closings, connection = self._endpoint, pool.closings, None
        try:
            with anyio.CancelScope(deadline=anyio.current_time() + self._idle_timeout) as idle:
                connection = await pool.take()
                await connection.request(endpoint, content)
                self.status = connection.status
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

    async def _read(self, connection: AnyConnection, idle: anyio.CancelScope) -> None:
        self.headers = connection.headers
        if not 200 <= connection.status < 300:
            idle.deadline = float("inf")
            text = await _read_rest(connection, limits.ERROR_BYTES, min(self._idle_timeout, 5))
            raise failures.from_status(connection.status, _decoded(self.headers), text)
        self.accepted = True
        if waits.is_used_up(self.headers) and (reset := waits.until_reset(_decoded(self.headers))):
            self._renewed_at = anyio.current_time() + min(reset, limits.RESET_SECONDS_AFTER_REPLY)
        if (encoding := connection.headers.get(b"content-encoding", b"")) not in (b"", b"identity"):
            name = encoding.decode("latin-1")
            raise ModelError(f"the server compressed its reply ({name}) though asked not to")

        body, progress, latest = Body(self._reader), True, 0.0
        while not self._reader.closed:
            # Moving a deadline is dear, so it is done only before a wait.
            if not (connection.has_body or connection.ended):
                now = anyio.current_time()
                if progress:
                    latest, progress = now + self._idle_timeout * limits.KEPT_ALIVE_TIMEOUTS, False
                idle.deadline = min(now + self._idle_timeout, latest)
            if not (chunk := await connection.read()):
                return body.end()
            progress |= body.feed(chunk)
        if not connection.ended:  # Only then is it fit for reuse.
            await _read_rest(connection, limits.TRAILING_BYTES, limits.TRAILING_SECONDS)


def _decoded(headers: dict[bytes, bytes]) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()}


async def _read_rest(connection: AnyConnection, size: int, seconds: float) -> bytes:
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
    words = str(deepest) or "the server hung up"
    way = " through its proxy" if endpoint.proxy else ""
    problem = f"the connection to {endpoint}{way} failed: {type(deepest).__name__}: {words}"
    if isinstance(deepest, ssl.SSLError) and _CERTIFICATE_REFUSED.search(words):
        return ModelError(f"{problem}; the server wants a valid client certificate (ssl_context)")
    return ModelError(problem, kind="permanent" if hopeless else "transient")
