"""Opens a stream to a host. Names are resolved here, since anyio would use the shared threads."""

import ipaddress
import socket
import ssl
from functools import lru_cache
from itertools import chain, zip_longest

import anyio
from anyio.abc import ByteStream

from checkrein_adapters._http import limits, tls
from checkrein_adapters._http.connection import Connection
from checkrein_adapters._http.endpoint import Endpoint, port_of
from checkrein_adapters._threads import SharedCall


async def dial(endpoint: Endpoint, context: ssl.SSLContext) -> Connection:
    host = endpoint.url.raw_host.decode()
    stream = await connect(host, port_of(endpoint.url))
    try:
        if endpoint.url.scheme == "https":
            stream = await tls.secure(stream, host, context)
        return Connection(stream)
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise


async def connect(host: str, port: int) -> ByteStream:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return await _first_to_answer(await _look_up(host, port)(), port)
    return await anyio.connect_tcp(address, port)


@lru_cache(maxsize=256)
def _look_up(host: str, port: int) -> SharedCall[list[str]]:
    """A crowd shares one look-up. Its answer is not kept."""

    def addresses() -> list[str]:
        found = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
        v6, v4 = (
            [str(address[0]) for family, *_, address in found if family == wanted]
            for wanted in (socket.AF_INET6, socket.AF_INET)
        )
        return [address for address in chain(*zip_longest(v6, v4)) if address]

    return SharedCall(addresses)


async def _first_to_answer(addresses: list[str], port: int) -> ByteStream:
    """As in RFC 8305, each address gets a head start on the next."""
    streams: list[ByteStream] = []
    errors: list[OSError] = []

    async def attempt(address: str, failed: anyio.Event) -> None:
        try:
            streams.append(await anyio.connect_tcp(address, port))
            attempts.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    try:
        async with anyio.create_task_group() as attempts:
            for address in addresses:
                attempts.start_soon(attempt, address, failed := anyio.Event())
                with anyio.move_on_after(limits.HEAD_START_SECONDS):
                    await failed.wait()
        if streams:
            return streams.pop(0)
        raise errors[-1] if errors else OSError("the name has no address")
    finally:
        for stream in streams:
            await anyio.aclose_forcefully(stream)
