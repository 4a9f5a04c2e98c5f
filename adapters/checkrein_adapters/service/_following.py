"""Following one run wherever it is: live while this process hosts it, else in the ledger."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from checkrein import Run, events
from checkrein.stores import RunRecord
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._visit import Site

Write = Callable[[bytes], Awaitable[None]]
_RECOVERED = b'{"type":"run_recovered"'
_LEAP = 1_000_000


class Follower:
    """Sends the events whose ids are above `after`.

    A host streams events before it stores them, and if it is lost, others get their numbers. So an
    id is the event's number plus a leap for each recovery, which is above any that was sent before.
    """

    def __init__(
        self,
        site: Site,
        run_id: str,
        until: Literal["end", "stop", "now"],
        after: int = -1,
        first: int = 0,
    ) -> None:
        """It reads from event number `first`, before which there must be no recovery."""
        self._runtime, self._views = site.runtime, site.views
        self.run_id, self._after, self._until = run_id, after, until
        self._next, self._leaps = first, 0
        self.is_done = False

    async def follow(self, write: Write) -> None:
        store, pause = self._runtime.store, None
        with store.news(self.run_id) as wait_for_news:
            while True:
                if self._until != "now" and (run := self._runtime.live(self.run_id)):
                    await self._send_live(write, run)
                if (stored := await store.load(self.run_id)) is None:  # pruned or erased
                    return
                record, was_behind = stored.record, self._next < stored.events
                await self._send_stored(write, stored.events)
                if record.status == "paused" and pause != record.revision:
                    pause = record.revision
                    await write(await self._pause_frame(record))
                if self._is_last(record) and (frame := await self._end_frame(record)):
                    self.is_done = True
                    return await write(frame)
                if not (was_behind and self._runtime.live(self.run_id)):
                    await wait_for_news()

    def last_words(self) -> bytes:
        """None are needed: a client that gets no `end` comes back with its last id."""
        return b""

    def _is_last(self, record: RunRecord) -> bool:
        if record.status == "running":
            return self._until == "now"
        return record.status != "paused" or self._until != "end"

    async def _send_live(self, write: Write, run: Run[Any]) -> None:
        """Stops and decisions are left to the ledger: a client hears only of those that counted."""
        async with run.events(first=self._next) as reader:
            after_stop = False
            async for event in reader:
                if after_stop and not await self._send_next_stored(write):  # the run has gone on
                    break
                if after_stop := isinstance(event, events.RunStopped):
                    continue
                if isinstance(event, events.ApprovalDecided | events.InputReceived):
                    if not await self._send_next_stored(write):
                        return
                elif not events.is_live_only(event):
                    await write(self._numbered(_wire.encode(event)))
                elif self._last_id >= self._after:
                    await write(self._live_frame(event))
        if not (await run.wait()).persisted:  # the ledger may tell another story
            self._next = self._leaps = 0

    async def _send_next_stored(self, write: Write) -> bool:
        count = self._next + 1
        await self._send_stored(write, count)
        return self._next == count

    async def _send_stored(self, write: Write, count: int) -> None:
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
        return self._event_frame(self._last_id, line)

    @property
    def _last_id(self) -> int:
        return self._next - 1 + self._leaps * _LEAP

    # Another wire format overrides these four.

    def _event_frame(self, event_id: int, line: bytes) -> bytes:
        return b"id: %d\ndata: %b\n\n" % (event_id, line)

    def _live_frame(self, event: events.Event) -> bytes:
        return b"data: %b\n\n" % _wire.encode(event)

    async def _pause_frame(self, record: RunRecord) -> bytes:
        return await self._run_frame(b"paused", record)

    async def _end_frame(self, record: RunRecord) -> bytes:
        """If this is empty, the following goes on."""
        return await self._run_frame(b"end", record)

    async def _run_frame(self, name: bytes, record: RunRecord) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (name, _wire.encode(await self._views.whole(record)))
