"""Daemon threads for sync code. One that never returns blocks neither other tools nor exit."""

import contextvars
import queue
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from checkrein._vocabulary import limits

_IDLE_SECONDS = 10
Owner = tuple[str, object]
"""The name of a tool or hook, and its code."""


class ThreadsExhausted(RuntimeError):
    """No thread can be had, so the call was not made."""


class ThreadStuck(BaseException):
    """The wait was cancelled and the thread is still running."""


class ThreadCall:
    """One call in a thread."""

    def __init__(self, owner: Owner, function: Callable[[], Any]) -> None:
        self.owner = owner
        self.done = anyio.Event()
        self.stuck = False
        self._function = function
        self._context = contextvars.copy_context()
        self._value: Any = None
        self._error: BaseException | None = None

    def run(self) -> None:
        if sniffio := sys.modules.get("sniffio"):  # no event loop runs in this thread
            self._context.run(sniffio.current_async_library_cvar.set, None)
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value


_Inbox = queue.SimpleQueue[ThreadCall | None]


class Threads:
    """A pool in which each function has its own share, so a stuck tool starves only itself.

    Every method runs on the event loop.
    """

    def __init__(self, call_soon: Callable[..., None]) -> None:
        self._call_soon = call_soon
        self._shares: dict[Owner, anyio.Semaphore] = {}
        self._stuck: Counter[Owner] = Counter()
        self._busy = 0
        self._idle: list[_Inbox] = []
        self._closed = False

    @property
    def stuck(self) -> set[str]:
        return {name for name, _ in +self._stuck}

    def places(self, owner: Owner, share: int) -> anyio.Semaphore:
        if (places := self._shares.get(owner)) is None:
            places = self._shares[owner] = anyio.Semaphore(share, fast_acquire=True)
        return places

    def require_unstuck(self, owner: Owner, share: int) -> None:
        if self._stuck[owner] >= share:
            raise ThreadsExhausted(
                f"{share} earlier calls to {owner[0]} are stuck in their threads"
            )

    async def run(
        self,
        owner: Owner,
        function: Callable[[], Any],
        begin: Callable[[], None],
        share: int,
        kill: Callable[[], None] | None,
    ) -> Any:
        """Wait for a place, call `begin` (which may refuse by raising), and run `function`.

        When cancelled, it calls `kill` if there is one, and waits a moment for the thread. If that
        is still running then, it raises `ThreadStuck`.
        """
        places = self.places(owner, share)
        await places.acquire()
        call = ThreadCall(owner, function)
        try:
            inbox = self._idle.pop() if self._idle else self._start_thread()
            try:
                begin()
            except BaseException:
                self._idle.append(inbox)
                raise
        except BaseException:
            places.release()
            raise
        self._busy += 1
        inbox.put(call)
        try:
            await call.done.wait()
        except BaseException:
            try:
                if kill is not None:
                    kill()
                with anyio.move_on_after(1 if kill else limits.GRACE_SECONDS):
                    await call.done.wait()
            finally:
                if not call.done.is_set():
                    call.stuck = True
                    self._stuck[owner] += 1
            if call.stuck:
                raise ThreadStuck from None
            raise
        return call.result()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _start_thread(self) -> _Inbox:
        if self._busy >= limits.THREADS:
            raise ThreadsExhausted(f"all {limits.THREADS} threads are in use")
        inbox = _Inbox()
        threading.Thread(target=self._work, args=(inbox,), name="checkrein", daemon=True).start()
        return inbox

    def _work(self, inbox: _Inbox) -> None:
        """The one method that runs in the threads."""
        with suppress(RuntimeError):  # the event loop has gone
            while True:
                try:
                    call = inbox.get(timeout=_IDLE_SECONDS)
                except queue.Empty:
                    self._call_soon(self._retire, inbox)
                    continue
                if call is None:
                    return
                call.run()
                self._call_soon(self._finish, call, inbox)
                del call
                if self._closed:
                    return

    def _finish(self, call: ThreadCall, inbox: _Inbox) -> None:
        self._busy -= 1
        self._stuck[call.owner] -= call.stuck
        self._shares[call.owner].release()
        call.done.set()
        self._idle.append(inbox)
        if self._closed:
            self.close()

    def _retire(self, inbox: _Inbox) -> None:
        if inbox in self._idle:
            self._idle.remove(inbox)
            inbox.put(None)
