"""Live events. The run only appends to a list; each reader has its own place in it."""

from typing import Self

import anyio
from anyio.lowlevel import checkpoint

from checkrein.events import Event, is_live_only


class Feed:
    """A run's trace with the live-only events in between, kept while anybody is reading."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.readers = 0
        self.closed = False
        self._copied = 0
        self._news: anyio.Event | None = None

    def catch_up(self, trace: list[Event], *, closed: bool) -> None:
        self.events += trace[self._copied :]
        self._copied, self.closed = len(trace), closed
        if self._news is not None:
            self._news.set()
            self._news = None

    async def wait(self) -> None:
        if self._news is None:
            self._news = anyio.Event()
        await self._news.wait()


class Reader:
    """Not a generator: a timeout around `anext` loses nothing, and there is nothing to finalise."""

    def __init__(self, feed: Feed, first: int) -> None:
        self._feed = feed
        self._position = 0
        self._to_skip = first

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        feed = self._feed
        if self._has_more():
            await checkpoint()
        while not self._has_more():
            if feed.closed:
                raise StopAsyncIteration
            await feed.wait()
        self._position += 1
        return feed.events[self._position - 1]

    def _has_more(self) -> bool:
        events = self._feed.events
        while self._to_skip and self._position < len(events):
            self._to_skip -= not is_live_only(events[self._position])
            self._position += 1
        return self._position < len(events)
