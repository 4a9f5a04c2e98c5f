"""Threads of the adapters' own.

Tools can fill asyncio's default executor and the thread limiters of anyio and trio, so nothing that
other runs depend on may queue there. These are daemons, so one that hangs does not hold up exit.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

import anyio
from anyio.lowlevel import current_token

T = TypeVar("T")

_SHARED_SECONDS = 1.0
"""A call that has taken longer may be stuck, so a new caller does not join it."""
_MOST_THREADS = 64


class SharedCall(Generic[T]):
    """A blocking function, called in a thread once for all who ask at about the same time.

    They may be on any event loops. One who is cancelled leaves at once, and the call goes on.
    """

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._calls: list[tuple[float, Future[T]]] = []
        """With the time at which each began, the latest last."""

    async def __call__(self) -> T:
        with self._lock:
            now = time.monotonic()
            calls = self._calls = [(at, call) for at, call in self._calls if not call.done()]
            if not calls or (now - calls[-1][0] >= _SHARED_SECONDS and len(calls) < _MOST_THREADS):
                calls.append((now, self._begin()))
            _, call = calls[-1]
        await until_done(call)
        return call.result()

    def _begin(self) -> Future[T]:
        call: Future[T] = Future()

        def run() -> None:
            try:
                call.set_result(self._function())
            except BaseException as error:
                call.set_exception(error)

        threading.Thread(target=run, name="checkrein-adapter", daemon=True).start()
        return call


async def until_done(future: Future[Any]) -> None:
    """Wait on asyncio or trio, without a worker thread."""
    done, loop = anyio.Event(), current_token().native_token
    native: Any = loop
    is_asyncio = isinstance(loop, asyncio.AbstractEventLoop)
    call_soon = native.call_soon_threadsafe if is_asyncio else native.run_sync_soon

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has finished
            call_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
