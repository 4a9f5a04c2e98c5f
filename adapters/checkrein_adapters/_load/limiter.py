"""A simulated provider's rate limits, in process and on the loopback server."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from checkrein_adapters._load.script import Script


class TooManyRequests(Exception):
    def __init__(self, message: str, retry_after: int | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Limiter:
    """A request that it refuses counts toward neither limit."""

    def __init__(self, script: Script) -> None:
        self._per_second, self._at_once = script.per_second, script.at_once
        self._starts: deque[float] = deque(maxlen=script.per_second or 0)
        self._serving = 0
        self.refusals = 0

    @contextmanager
    def admitted(self, now: float) -> Iterator[None]:
        """Raises `TooManyRequests`, unless there is room for one more."""
        if len(self._starts) == self._per_second and now < self._starts[0] + 1:
            self.refusals += 1
            raise TooManyRequests(f"The limit is {self._per_second:,} requests a second", 1)
        if self._serving == self._at_once:
            self.refusals += 1
            raise TooManyRequests(f"The limit is {self._at_once:,} requests at a time", None)
        self._starts.append(now)
        self._serving += 1
        try:
            yield
        finally:
            self._serving -= 1
