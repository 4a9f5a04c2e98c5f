"""One HTTP/1.1 connection: an anyio stream, read through llhttp.

One short streamed request on a kept-alive connection takes about a tenth of the CPU time that it
takes through `httpx2.AsyncClient`. `python -m bench.transport` measures both.
"""

import select
import ssl
from collections.abc import Sequence
from contextlib import suppress

import anyio
import httptools
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSAttribute

from checkrein_adapters._http import limits
from checkrein_adapters._http.endpoint import Endpoint


class ProtocolError(Exception):
    """The peer broke off, or does not speak the protocol."""


class NotConnected(ProtocolError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer in {seconds:g} s (connect_timeout)")


NETWORK_ERRORS = (
    OSError,
    ProtocolError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
)


class Connection:
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, stream: ByteStream) -> None:
        self.idle_since = 0.0
        self._stream = stream
        self._parser = httptools.HttpResponseParser(self)
        self._reset()

    def _reset(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.ended = False
        """The whole response has arrived."""
        self.reusable = False
        self._body: list[bytes] = []
        self._framing_bytes = 0
        self._problem = ""

    async def request(self, endpoint: Endpoint, content: Sequence[bytes | bytearray]) -> None:
        """Send a request, and return once the response's status and headers are in."""
        self._reset()
        length, sent = b"%d\r\n\r\n" % sum(map(len, content)), False
        with suppress(anyio.BrokenResourceError):  # A server may answer early, and hang up.
            await self._stream.send(b"".join((endpoint.head, length, *content)))
            sent = True
        while not self.status:
            await self._receive()
        self.reusable &= sent

    @property
    def has_body(self) -> bool:
        """Whether `read` would return bytes at once."""
        return bool(self._body)

    async def read(self) -> bytes:
        """More of the body, or nothing at its end."""
        while not (self._body or self.ended):
            await self._receive()
        data = b"".join(self._body)
        self._body.clear()
        return data

    def is_quiet(self) -> bool:
        return is_quiet(self._stream)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(*NETWORK_ERRORS):
            await self._stream.aclose()

    async def _receive(self) -> None:
        if self._problem:
            raise ProtocolError(self._problem)
        try:
            data = await self._stream.receive()
        except anyio.EndOfStream:
            if not self.status or self.headers.keys() & {b"content-length", b"transfer-encoding"}:
                raise ProtocolError("the server hung up before its response was whole") from None
            self.ended = True
            return
        # A problem waits until what came before it has been read.
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._problem, self.reusable = f"the response is not valid HTTP: {error}", False
        if self._framing_bytes > limits.HEADER_BYTES:
            self._problem = f"the headers are over the limit of {limits.HEADER_BYTES // 1024} KiB"

    def on_message_begin(self) -> None:
        self.reusable = False  # If a response has ended already, nobody asked for this one.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if not self.status:
            if (status := self._parser.get_status_code()) >= 200:
                self.status = status
            else:
                self.headers.clear()

    def on_body(self, data: bytes) -> None:
        if not self.ended:
            self._body.append(data)
            self._framing_bytes = 0

    def on_message_complete(self) -> None:
        if self.status and not self.ended:
            self.ended, self.reusable = True, self._parser.should_keep_alive()


def is_quiet(stream: ByteStream) -> bool:
    """An idle connection with anything to read has been closed by the server."""
    socket = stream.extra(SocketAttribute.raw_socket)
    if socket.fileno() < 0 or _has_tls_data(stream):
        return False
    if not hasattr(select, "poll"):
        return not select.select([socket], [], [], 0)[0]
    poll = select.poll()
    poll.register(socket.fileno(), select.POLLIN)
    return not poll.poll(0)


def _has_tls_data(stream: ByteStream) -> bool:
    """Records that came along with the last response have left the socket already."""
    if (tls := stream.extra(TLSAttribute.ssl_object, None)) is None:
        return False
    try:
        tls.read(1)
    except ssl.SSLError as error:
        return not isinstance(error, ssl.SSLWantReadError)
    return True
