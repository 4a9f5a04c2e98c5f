"""A queue, a daemon thread and a connection, which any number of event loops can call on."""

import asyncio
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import current_token

from checkrein.stores import StoreError, StoreUnavailable
from checkrein_adapters._sql import forks, limits
from checkrein_adapters._sql.connection import Database
from checkrein_adapters._sql.link import Link, Unreachable

_CLOSE = object()


class Sleeper:
    """A task that another thread will `wake`."""

    __slots__ = ("done", "loop")

    def __init__(self) -> None:
        token = current_token()
        self.done = token.backend_class.create_event()
        self.loop: Any = token.native_token


class Call(Sleeper):
    __slots__ = ("abandoned", "due", "result", "work")

    def __init__(self, work: Any, patient: bool) -> None:
        super().__init__()
        self.work = work
        self.due = math.inf if patient else time.monotonic() + limits.ANSWER_SECONDS
        self.result: Any = None
        """What to return, or the exception that says why not."""
        self.abandoned = False


class Lane:
    """`serve` is given up to `batch` calls at once, in their order, and sets their results.

    Once it has taken `patience` seconds and their callers have left, its connection is given up.
    """

    def __init__(
        self,
        database: Database,
        new_link: Callable[[], Link],
        serve: Callable[[Link, Sequence[Call]], None],
        patience: float,
        batch: int = 1,
    ) -> None:
        self._database, self._name = database, database.name
        self._new_link = new_link
        self._serve = serve
        self._patience = patience
        self._batch = batch
        self.reset()
        forks.reset_in_child(self)

    def reset(self) -> None:
        self._queue: deque[Call] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._thread: threading.Thread | None = None
        self._serving: Sequence[Call] = ()
        self._serving_since = 0.0

    @property
    def load(self) -> int:
        return len(self._queue) + len(self._serving)

    async def call(self, work: Any, *, patient: bool = False) -> Any:
        if len(self._queue) >= limits.QUEUED_CALLS:
            raise StoreUnavailable(
                f"{self._name}: {limits.QUEUED_CALLS} calls are waiting for it already"
            )
        return await self._wait(self._put(Call(work, patient)))

    async def close(self) -> None:
        """Wait for the calls made so far, and close the connection. A later call opens another."""
        if self._thread is not None:
            await self._wait(self._put(Call(_CLOSE, patient=False)))

    def _put(self, call: Call) -> Call:
        with self._changed:
            if self._thread is None or not self._thread.is_alive():
                self._start()
            self._queue.append(call)
            self._changed.notify()
        return call

    def _start(self) -> None:
        link, thread = self._new_link(), partial(threading.Thread, name="checkrein-store")
        worker = thread(target=self._work, args=(link,), daemon=True)
        watch = thread(target=self._watch, args=(worker, link), daemon=True)
        try:
            worker.start()
            self._thread = worker
            watch.start()
        except RuntimeError as error:
            raise StoreUnavailable(f"{self._name}: {error}") from None

    async def _wait(self, call: Call) -> Any:
        try:
            await call.done.wait()
        except BaseException:
            call.abandoned = True
            raise
        if call.abandoned:
            raise StoreUnavailable(
                f"{self._name}: no answer in {limits.ANSWER_SECONDS:g} s "
                "(a change may or may not be saved)"
            )
        if isinstance(call.result, Exception):  # a new one, as a whole batch may share it
            kind = StoreUnavailable if isinstance(call.result, StoreUnavailable) else StoreError
            raise kind(str(call.result))
        return call.result

    def _watch(self, worker: threading.Thread, link: Link) -> None:
        """Ends overdue waits. A timer for each call would double its cost to the event loop."""
        while worker.is_alive():
            worker.join(limits.WATCH_SECONDS)
            if self._database.is_migrating:  # giving up would undo it, however often it is tried
                continue
            now = time.monotonic()
            with self._changed:
                overdue = [call for call in (*self._serving, *self._queue) if call.due < now]
                for call in overdue:
                    call.abandoned, call.due = True, math.inf
                is_slow = self._serving and now > self._serving_since + self._patience
                if is_slow and all(call.abandoned for call in self._serving):
                    link.abort()
                    self._serving_since = now
            wake(overdue)

    def _work(self, link: Link) -> None:
        while True:
            calls = self._take()
            if not calls or calls[0].work is _CLOSE:
                link.close()
                with self._changed:
                    self._serving = ()
                    if finished := not self._queue:
                        self._thread = None
                wake(calls)
                if finished:
                    return
                continue
            try:
                self._serve(link, calls)
            except Exception as error:
                _fail(calls, error)
            if isinstance(calls[0].result, Unreachable):
                calls += _fail(self._take_waiting(), calls[0].result)
            self._serving = ()
            wake(calls)
            del calls

    def _take(self) -> list[Call]:
        """A batch, or a request to close on its own, or nothing after a long wait."""
        queue, calls = self._queue, list[Call]()
        with self._changed:
            if not queue:
                self._changed.wait(limits.IDLE_SECONDS)
            while queue and len(calls) < self._batch and queue[0].work is not _CLOSE:
                calls.append(queue.popleft())
            if queue and not calls:
                calls.append(queue.popleft())
            self._serving, self._serving_since = calls, time.monotonic()
        return calls

    def _take_waiting(self) -> list[Call]:
        with self._changed:
            calls = [call for call in self._queue if call.work is not _CLOSE]
            self._queue = deque(call for call in self._queue if call.work is _CLOSE)
        return calls


def _fail(calls: Sequence[Call], error: Exception) -> Sequence[Call]:
    for call in calls:
        call.result = error
    return calls


def wake(calls: Sequence[Sleeper]) -> None:
    """Each event loop once."""
    waiting: defaultdict[Any, list[anyio.Event]] = defaultdict(list)
    for call in calls:
        waiting[call.loop].append(call.done)
    for loop, events in waiting.items():
        with suppress(RuntimeError):  # the loop has finished
            if isinstance(loop, asyncio.AbstractEventLoop):
                loop.call_soon_threadsafe(_set_all, events)
            else:
                loop.run_sync_soon(_set_all, events)


def _set_all(events: list[anyio.Event]) -> None:
    for event in events:
        event.set()
