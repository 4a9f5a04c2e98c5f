"""Following one run wherever it is: live while this process hosts it, else in the ledger."""

from collections.abc import Awaitable, Callable
from typing import Literal

from checkrein import events
from checkrein.stores import RunRecord, StoredRun
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._visit import Site

_Write = Callable[[bytes], Awaitable[None]]
_RECOVERED = b'{"type":"run_recovered"'
_LEAP = 1_000_000


class Follower:
    """Sends the events whose ids are above `after`.

    A host streams events before it stores them, and if it is lost, others get their numbers. So an
    id is the event's number plus a leap for each recovery, which is above any that was sent before.
    """

    def __init__(
        self, site: Site, run: StoredRun, after: int, until: Literal["end", "stop", "now"]
    ) -> None:
        self._runtime, self._views = site.runtime, site.views
        self.run_id, self._after, self._until = run.record.run_id, after, until
        self._next = min(after + 1, run.events) if run.token == 1 else 0  # or count recoveries
        self._leaps = 0
        self.is_done = False

    async def follow(self, write: _Write) -> None:
        store, pause = self._runtime.store, None
        with store.news(self.run_id) as wait_for_news:
            while True:
                if self._until != "now":
                    await self._send_live(write)
                if (stored := await store.load(self.run_id)) is None:  # pruned or erased
                    return
                record, was_behind = stored.record, self._next < stored.events
                await self._send_stored(write, stored.events)
                if record.status == "paused" and pause != record.revision:
                    pause = record.revision
                    await write(await self._frame(b"paused", record))
                if self._is_last(record):
                    self.is_done = True
                    return await write(await self._frame(b"end", record))
                if not (was_behind and self._runtime.live(self.run_id)):
                    await wait_for_news()

    def _is_last(self, record: RunRecord) -> bool:
        if record.status == "running":
            return self._until == "now"
        return record.status != "paused" or self._until != "end"

    async def _send_live(self, write: _Write) -> None:
        """A stop is left to the ledger, so a client never hears of one that did not count."""
        if (run := self._runtime.live(self.run_id)) is None:
            return
        async with run.events(first=self._next) as reader:
            async for event in reader:
                if isinstance(event, events.RunStopped):
                    break
                if not events.is_live_only(event):
                    await write(self._numbered(_wire.encode(event)))
                elif self._last_id >= self._after:
                    await write(b"data: %b\n\n" % _wire.encode(event))
        if not (await run.wait()).persisted:  # the ledger may tell another story
            self._next = self._leaps = 0

    async def _send_stored(self, write: _Write, count: int) -> None:
        while self._next < count:
            limit = min(count - self._next, _limits.EVENTS_PER_READ)
            if not (lines := await self._runtime.store.events(self.run_id, self._next, limit)):
                return
            await write(b"".join(map(self._numbered, lines)))

    def _numbered(self, line: bytes) -> bytes:
        self._next += 1
        self._leaps += line.startswith(_RECOVERED)
        if self._last_id <= self._after:
            return b""
        self._after = self._last_id
        return b"id: %d\ndata: %b\n\n" % (self._last_id, line)

    @property
    def _last_id(self) -> int:
        return self._next - 1 + self._leaps * _LEAP

    async def _frame(self, name: bytes, record: RunRecord) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (name, _wire.encode(await self._views.whole(record)))
