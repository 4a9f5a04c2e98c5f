"""Brings what one tool call says of its progress to the run, from any thread, at a bounded rate."""

import math
from collections import deque
from contextlib import suppress

from checkrein._kernel.mailbox import Actor
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein._workers.client import Client


class ProgressRelay(Actor[bool]):
    """Past its rate, a report waits for its turn, and a newer one takes its place."""

    def __init__(self, run: Client, job: int) -> None:
        super().__init__()
        self._run, self._job = run, job
        self._waiting: deque[str] = deque(maxlen=limits.PROGRESS_BURST)
        self._is_woken = False
        self._allowance: float = limits.PROGRESS_BURST
        self._counted_at = -math.inf

    def report(self, text: str) -> None:
        self._waiting.append(text)
        if self._is_woken:
            return
        self._is_woken, backend = True, self._run.kernel.backend
        if backend.in_task():
            return self.post(False)
        with suppress(RuntimeError):  # the loop has finished, and the run with it
            backend.call_soon(self.post, False)

    def receive(self, message: bool) -> None:
        """The message says whether the reports have had to wait for their turn."""
        kernel, waiting = self._run.kernel, self._waiting
        now, self._is_woken = kernel.clock(), False
        earned = (now - self._counted_at) * limits.PROGRESS_PER_SECOND
        self._allowance = min(self._allowance + earned, limits.PROGRESS_BURST)
        self._counted_at = now
        for later in reversed(range(len(waiting))):  # a thread may be adding more
            if later and (message or self._allowance <= 0):
                waiting.popleft()
            elif self._allowance > 0:
                self._allowance -= 1
                self._run.post(p.Progressed(self._job, waiting.popleft()))
            else:
                self._is_woken = True
                kernel.timers.send_at(now + 1 / limits.PROGRESS_PER_SECOND, self, True)
