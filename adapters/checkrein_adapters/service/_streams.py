"""One connection's server-sent events, heartbeats and ending, and `GET /runs/{id}/events`."""

import logging
from contextlib import suppress
from typing import Protocol

import anyio
from msgspec import UNSET
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from checkrein import NotResumable, UnknownRun
from checkrein.stores import StoreError
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._following import Follower, Write
from checkrein_adapters.service._identity import CANCELLERS
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit

_log = logging.getLogger("checkrein")


async def stream_events(
    visit: Visit, query: _wire.EventsQuery, headers: _wire.EventsHeaders
) -> Response:
    """A run's events, from the first or after the one with the given id."""
    # Asked for by a header, which a link or an image on another site cannot set.
    if cancels := headers.on_disconnect == "cancel":
        visit.require_role(CANCELLERS)
    run = await visit.stored()
    after = query.after if headers.after is UNSET else headers.after
    if visit.request.method == "HEAD":
        return Response(headers=_wire.HEADERS, media_type="text/event-stream")
    after = -1 if after is UNSET else after
    first = min(after + 1, run.events) if run.token == 1 else 0  # or count recoveries
    follower = Follower(visit.site, run.record.run_id, query.until, after, first)
    return EventStream(visit, follower, cancels)


class Source(Protocol):
    """What a stream sends: the frames of one run."""

    @property
    def run_id(self) -> str: ...
    @property
    def is_done(self) -> bool:
        """It has nothing more to send, so a client that leaves now has not given up."""

    async def follow(self, write: Write) -> None: ...
    def last_words(self) -> bytes:
        """Sent as the stream closes, even if `follow` was cut short."""


class EventStream(Response):
    """The run never waits for this. A reader that falls behind only keeps an earlier place."""

    def __init__(self, visit: Visit, source: Source, cancels: bool) -> None:
        self.status_code, self.background, self.media_type = 200, None, "text/event-stream"
        self.init_headers(_wire.HEADERS | {"X-Accel-Buffering": "no"})
        self._site, self._identity = visit.site, visit.identity
        self._source, self._cancels = source, cancels
        self._scope = anyio.CancelScope()
        self._writing = anyio.Lock(fast_acquire=True)
        self._is_gone = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._site.require_room_for_stream(self._identity)
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)
        self._send = send
        with self._site.counting(self._identity, self._scope):
            await self._say(
                {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            )
            with self._scope:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._listen, receive)
                    group.start_soon(self._beat)
                    await self._follow()
                    self._scope.cancel()
            if not self._is_gone:
                with anyio.move_on_after(_limits.LAST_WORD_SECONDS), suppress(OSError):
                    await send({"type": "http.response.body", "body": self._source.last_words()})
            elif self._cancels and not self._source.is_done:
                await self._cancel_run()
        return None

    async def _follow(self) -> None:
        try:
            await self._source.follow(self._write)
        except StoreError as error:  # the client comes back with its last id
            _log.error("The store failed a stream: %s", error)

    async def _listen(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._give_up()

    async def _beat(self) -> None:
        while True:
            await anyio.sleep(self._site.heartbeat)
            with anyio.move_on_after(_limits.STALL_SECONDS) as patience:
                await self._write(b": heartbeat\n\n")
            if patience.cancelled_caught:
                self._give_up()

    async def _write(self, frames: bytes) -> None:
        if frames:
            async with self._writing:
                await self._say({"type": "http.response.body", "body": frames, "more_body": True})

    async def _say(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:
            self._give_up()

    def _give_up(self) -> None:
        self._is_gone = True
        self._scope.cancel()

    async def _cancel_run(self) -> None:
        if not self._site.is_open:
            return
        by, run_id = self._identity.name, self._source.run_id
        try:
            with anyio.CancelScope(shield=True), suppress(UnknownRun, NotResumable):
                await self._site.runtime.cancel(run_id, by=by, reason="its client disconnected")
        except StoreError as error:
            _log.error("Could not cancel run %r for a client that left: %s", run_id, error)
