"""Asyncio on a virtual clock. Callbacks run in the order of their arrival, as asyncio promises."""

import asyncio
import heapq
import itertools
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import anyio

from simulator.loop import Loop, Stuck

_IDLE_PASSES = 5
"""anyio repeats a cancellation in every pass until its task has moved, which a frozen one cannot.
After so many passes in which no task moves, time goes on."""


class AsyncioLoop(Loop):
    sleep, Event, Cancelled = staticmethod(anyio.sleep), anyio.Event, asyncio.CancelledError
    process = None

    def spawn(self, process, function, *args):
        self._adopter = process
        self._tasks.append(asyncio.create_task(function(*args)))
        self._adopter = None

    def in_thread(self, function):
        """Call it in another thread of this process, while the loop stands still."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(function).result()

    def _run(self, main):
        async def root():
            await main()
            for task in self._tasks:
                task.cancel()
            ends = await asyncio.gather(*self._tasks, return_exceptions=True)
            self._errors += [end for end in ends if isinstance(end, Exception)]

        self._ready, self._timers, self._tasks, self._errors = deque(), [], [], []
        self._order, self._idle = itertools.count(), 0
        native = _EventLoop(self)
        try:
            native.run_until_complete(root())
        finally:
            native.close()
        if self._errors:
            raise ExceptionGroup("in tasks or callbacks", self._errors)

    # --- For `_EventLoop` ---

    def soon(self, handle, callback):
        if isinstance(task := getattr(callback, "__self__", None), asyncio.Task):
            process = self.process_of.setdefault(task, self._adopter or self.process)
            self._ready.append((process, task, handle))
        else:
            self._ready.append((self.process, None, handle))
        return handle

    def later(self, handle):
        heapq.heappush(self._timers, (handle.when(), next(self._order), self.process, handle))
        return handle

    def complain(self, context):
        self._errors.append(context.get("exception") or RuntimeError(context["message"]))

    def one_pass(self):
        ready, timers = self._ready, self._timers
        while timers and timers[0][3].cancelled():
            heapq.heappop(timers)
        if not (ready or timers):
            raise Stuck("every task waits for another")
        if timers and (not ready or self._idle > _IDLE_PASSES):
            self.now, self._idle = max(self.now, timers[0][0]), 0
        while timers and timers[0][0] <= self.now:
            _, _, process, handle = heapq.heappop(timers)
            ready.append((process, None, handle))
        self._idle += 1
        count = len(ready)
        for _ in range(count):
            self.process, task, handle = entry = ready.popleft()
            if self.process in self._frozen:
                self._frozen[self.process].append(entry)
            elif not handle.cancelled():
                handle._run()
                if task is not None:
                    self._idle = 0
                    if task.done():
                        self.process_of.pop(task, None)
        self.process = None
        self._count(count)


class _EventLoop(asyncio.BaseEventLoop):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop
        self._run_once, self.call_exception_handler = loop.one_pass, loop.complain

    def time(self):
        return self._loop.now

    def call_soon(self, callback, *args, context=None):
        return self._loop.soon(asyncio.Handle(callback, args, self, context), callback)

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        return self._loop.later(asyncio.TimerHandle(when, callback, args, self, context))
