"""An event loop in a thread, where a connection lives.

A connection cannot belong to its users' event loop: a module makes its agent before there is one,
and `run_sync` makes a new one each time. Here it serves any loop, and closes from anywhere.
"""

import asyncio
import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from checkrein_adapters.mcp import _limits as limits

T = TypeVar("T")

_NAME = "checkrein-mcp"
_TALKATIVE = (
    "client",
    "httpcore2.http11",
    "httpx2",
    "mcp.client.streamable_http",
    "mcp.shared.jsonrpc_dispatcher",
)
"""These log URLs and whole messages, which no redaction has seen."""

_running: set["LoopThread"] = set()


class Stopped(Exception):
    """The thread takes no more work."""


class LoopThread:
    """Runs what it is given until it is stopped; then runs `finish`, and waits for the rest."""

    def __init__(self, finish: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        self.pid = os.getpid()
        self.stopping = False
        self._finish = finish
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._lock = threading.RLock()
        self._work: set[asyncio.Task[Any]] = set()
        _running.add(self)
        threading.Thread(target=self._run, name=_NAME, daemon=True).start()

    def submit(self, function: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> Future[T]:
        """It runs with the caller's context variables, and is cancelled with the future."""

        async def work() -> T:
            if sniffio := sys.modules.get("sniffio"):  # one of those variables may say "trio"
                sniffio.current_async_library_cvar.set(None)
            task = asyncio.current_task()
            assert task is not None
            self._work.add(task)
            task.add_done_callback(self._work.remove)
            return await function(*args)

        with self._lock:
            if self.stopping:
                raise Stopped
            return asyncio.run_coroutine_threadsafe(work(), self._loop)

    def stop(self) -> None:
        if self.pid != os.getpid():  # the thread stayed behind in the parent process
            self.stopping = True
            return
        with self._lock:
            if not self.stopping:
                self.stopping = True
                self._loop.call_soon_threadsafe(self._stop.set)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._main())
        finally:
            _running.discard(self)
            self.ended.set_result(None)

    async def _main(self) -> None:
        await self._stop.wait()
        await asyncio.sleep(0)  # work that was submitted just before the stop takes its first step
        await self._finish()
        await asyncio.gather(*self._work, return_exceptions=True)


@atexit.register
def _stop_all() -> None:
    threads = [thread for thread in list(_running) if thread.pid == os.getpid()]
    for thread in threads:
        thread.stop()
    wait([thread.ended for thread in threads], limits.CLOSE_SECONDS)


for _logger in _TALKATIVE:
    logging.getLogger(_logger).addFilter(lambda _: threading.current_thread().name != _NAME)
