"""The few things that the actors need from an event loop and anyio does not offer."""

import asyncio
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from anyio.lowlevel import RunVar, current_token

_CLOCK_TOLERANCE = 0.25
_SKEW: RunVar[float] = RunVar("checkrein clock skew")


class Backend:
    """The event loop on which it was made."""

    def __init__(self) -> None:
        token = current_token()
        self._native: Any = token.native_token
        self._thread = threading.get_ident()
        self.is_asyncio = isinstance(self._native, asyncio.AbstractEventLoop)
        trio: Any = sys.modules.get("trio")
        self._trio = trio
        self.current_task: Callable[[], Any] = (
            asyncio.current_task if self.is_asyncio else self._trio.lowlevel.current_task
        )
        self.new_event = token.backend_class.create_event
        loop: Any = token.native_token
        self.new_waiter: Callable[[], Any] = loop.create_future if self.is_asyncio else trio.Event
        """For one task to wait on. A future is a tenth of the size of an asyncio event."""
        self.new_scope = type(token.backend_class.create_cancel_scope())
        self.checkpoint = token.backend_class.checkpoint
        self.cancelled = token.backend_class.cancelled_exception_class()
        self.clock: Callable[[], float] = token.backend_class.current_time
        if isinstance(token.native_token, asyncio.AbstractEventLoop):
            self.clock = token.native_token.time
            if getattr(self.clock, "__func__", None) is asyncio.BaseEventLoop.time:
                self.clock = time.monotonic  # the same, without a Python call
        self.epoch: float = time.time() - self.clock()
        """Add it to the clock for Unix time, which then follows a virtual clock too."""
        self.epoch_is_good_until = self.clock() + _CLOCK_TOLERANCE
        self._booted = time.time() - time.monotonic()
        self.skew: float = _SKEW.get(time.monotonic() - self.clock())
        """Add it to the clock for a time on which all the process's event loops agree."""
        _SKEW.set(self.skew)

    def unix_time(self) -> float:
        """It moves the `epoch` if the system clock was set, or the machine was suspended."""
        wall, now = time.time(), self.clock()
        if abs(jump := wall - time.monotonic() - self._booted) > _CLOCK_TOLERANCE:
            self._booted += jump
            if abs(wall - now - self.epoch) > _CLOCK_TOLERANCE:  # else our clock jumped with it
                self.epoch += jump
        self.epoch_is_good_until = now + _CLOCK_TOLERANCE
        return now + self.epoch

    def wake(self, waiter: Any) -> None:
        if not self.is_asyncio:
            waiter.set()
        elif not waiter.done():
            waiter.set_result(None)

    def in_loop_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def in_task(self) -> bool:
        """False in another thread, and in a signal handler that found the loop asleep."""
        try:
            return self.in_loop_thread() and self.current_task() is not None
        except RuntimeError:
            return False

    def call_soon(self, function: Callable[..., object], *args: object) -> None:
        """From any thread. Raises `RuntimeError` if the loop has finished."""
        if self.is_asyncio:
            self._native.call_soon_threadsafe(function, *args)
        else:
            self._native.run_sync_soon(function, *args)

    def spawn(
        self, function: Callable[[], Coroutine[Any, Any, None]], variables: contextvars.Context
    ) -> Any:
        """Start a task outside any task group, and return it. The caller must keep it alive.

        A group waits for its tasks without limit, and fails as one if a task's cancel scopes are
        left unbalanced. Users' code can cause both, so the kernel keeps count itself.
        """
        if self.is_asyncio:  # not create_task, which an eager task factory would run right here
            return asyncio.Task(function(), loop=self._native, context=variables, name="checkrein")
        return self._trio.lowlevel.spawn_system_task(self._contain, function, context=variables)

    async def _contain(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Trio blames the parent of a task that leaves a nursery open, so give it one to spare."""
        with suppress(Exception):
            async with self._trio.open_nursery() as nursery:
                nursery.start_soon(function, name="checkrein")
