"""Every deadline of a runtime, in one heap."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import anyio

from checkrein._kernel.backend import Backend
from checkrein._kernel.mailbox import Actor

M = TypeVar("M")
Timer = list[Any]
"""`[when, order, actor, message]`, with no actor once it has fired or been cancelled."""

_BURST = 32
_IDLE_BURST = 8
_LONGEST_DEFERRAL = 1.0


class Timers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._heap: list[Timer] = []
        self._deferred: deque[tuple[float, Actor[Any], Any]] = deque()
        self._order = itertools.count()
        self._dead = 0
        self._sleep: anyio.CancelScope | None = None
        self._wake_at = -math.inf
        self.crowded = False
        """Timers are falling due faster than they are rung."""

    def send_at(self, when: float, actor: Actor[M], message: M) -> Timer:
        timer = [when, next(self._order), actor, message]
        heapq.heappush(self._heap, timer)
        if when < self._wake_at and self._sleep is not None:
            self._wake_at = self._sleep.deadline = when
        return timer

    def send_after_crowd(self, actor: Actor[M], message: M) -> None:
        """Once timers are on time again, or after a second."""
        self._deferred.append((self._backend.clock() + _LONGEST_DEFERRAL, actor, message))

    def cancel(self, timer: Timer) -> None:
        if timer[2] is None:
            return
        timer[2] = timer[3] = None
        self._dead += 1
        if self._dead > 256 and self._dead * 2 > len(self._heap):
            self._heap[:] = [timer for timer in self._heap if timer[2] is not None]
            heapq.heapify(self._heap)
            self._dead = 0

    def wake(self) -> None:
        """Make `run_until` look at its condition again."""
        if self._sleep is not None:
            self._sleep.cancel()

    async def run_until(self, done: Callable[[], bool], seconds: float = math.inf) -> None:
        """Deliver timers as they fall due, until `done()` or for `seconds`."""
        heap, deferred, clock = self._heap, self._deferred, self._backend.clock
        limit = clock() + seconds
        while not done() and (now := clock()) < limit:
            burst = _BURST  # then let the first of them finish before ringing the rest
            while burst and heap and (heap[0][0] <= now or heap[0][2] is None):
                timer = heapq.heappop(heap)
                actor, timer[2] = timer[2], None
                if actor is None:
                    self._dead -= 1
                else:
                    burst -= 1
                    actor.post(timer[3])
            self.crowded = not burst
            for _ in range(_BURST if self.crowded else _IDLE_BURST):
                if not deferred or (self.crowded and deferred[0][0] > now):
                    break
                _, actor, message = deferred.popleft()
                actor.post(message)
            if self.crowded or deferred or done():
                await self._backend.checkpoint()
                continue
            self._wake_at = min(heap[0][0], limit) if heap else limit
            try:
                with anyio.CancelScope(deadline=self._wake_at) as self._sleep:
                    await anyio.sleep_forever()
            finally:
                self._sleep = None
