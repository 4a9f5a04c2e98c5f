"""Keeping Python's garbage collector from stalling a crowded runtime.

By default it goes through all objects every few seconds. Among 10,000 runs that blocks the loop for
400 ms each time, and finds nothing, since runs leave no cycles. So in a crowd it is made to do that
rarely, and to keep its looks at the newer objects short by making them often.
"""

import gc
import threading
from collections.abc import Callable, Sized

from msgspec import Struct

from checkrein._kernel.mailbox import Actor
from checkrein._kernel.timers import Timers

_CROWD = 512
_DEFAULTS = (700, 10, 10), (2_000, 10, 10)
_REVIEW_SECONDS = 10


class _Thresholds:
    """The process has one set, which its runtimes share. One that the application set is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._crowds: dict[object, int] = {}
        self._usual = _DEFAULTS[0]
        self._ours: tuple[int, int, int] | None = None

    def fit(self, who: object, crowd: int) -> None:
        with self._lock:
            self._crowds = {k: n for k, n in (self._crowds | {who: crowd}).items() if n}
            if (now := gc.get_threshold()) in _DEFAULTS:
                self._usual = now
            elif now != self._ours:
                return
            runs = sum(self._crowds.values())
            self._ours = (100, 0, 3 * runs) if runs else self._usual
            gc.set_threshold(*self._ours)


_THRESHOLDS = _Thresholds()


class Pace(Struct, frozen=True):
    """Count the live runs again."""

    review: bool = False
    closing: bool = False


class GCPacer(Actor[Pace]):
    def __init__(self, runs: Sized, timers: Timers, clock: Callable[[], float]) -> None:
        super().__init__()
        self._runs, self._timers, self._clock = runs, timers, clock
        self._reviewing = False
        self.next_at = _CROWD
        """The number of live runs at which it wants to hear again."""

    def receive(self, message: Pace) -> None:
        live = len(self._runs)
        crowd = live if live >= _CROWD and not message.closing else 0
        _THRESHOLDS.fit(self, crowd)
        self.next_at = max(crowd * 5 // 4, _CROWD)
        self._reviewing = self._reviewing and not message.review
        if crowd and not self._reviewing:
            self._reviewing = True
            self._timers.send_at(self._clock() + _REVIEW_SECONDS, self, Pace(review=True))
