"""Serving on uvicorn, with a drain during which requests are still answered."""

import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

import anyio
from starlette.types import ASGIApp

from checkrein_adapters._extras import needing
from checkrein_adapters.service._tasks import task_group

with needing("service"):
    import uvicorn

_BACKLOG = 4096
_CLOSING_SECONDS = 2


class _Server(uvicorn.Server):
    """Left to itself, it would stop listening at a signal and then wait for every stream."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve(
    app: ASGIApp,
    lifespan: AbstractAsyncContextManager[None],
    host: str,
    port: int,
    beside: Callable[[str], Awaitable[object]] | None,
) -> None:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        http="h11",  # it limits the size of headers
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    server, serving = _Server(config), anyio.CancelScope()

    async def listen_to_the_end() -> None:
        with anyio.CancelScope(shield=True):
            await server.serve([listener])

    async def host_runs() -> None:
        async with lifespan:
            group.start_soon(listen_to_the_end)
            with serving:
                if beside is not None:
                    await beside(_url(listener))
                await anyio.sleep_forever()

    async def obey_signals() -> None:
        await anext(signals)
        serving.cancel()
        await anext(signals)
        group.cancel_scope.cancel()

    with (
        _listen(host, port) as listener,
        anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals,
    ):
        async with task_group() as group:
            group.start_soon(obey_signals)
            try:
                await host_runs()
            finally:
                server.should_exit = True
                group.cancel_scope.cancel()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
