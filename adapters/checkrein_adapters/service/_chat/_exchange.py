"""One request and its stream: act on the request, then follow the run to its next stop."""

import logging
import time
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from checkrein import Run, events
from checkrein.stores import RunRecord
from checkrein_adapters.service._chat._reply import Reply
from checkrein_adapters.service._chat._request import Headers
from checkrein_adapters.service._chat._thread import Thread, Turn
from checkrein_adapters.service._chat._writer import Writer
from checkrein_adapters.service._endpoint import refusal_for
from checkrein_adapters.service._following import Follower, Write
from checkrein_adapters.service._identity import CANCELLERS
from checkrein_adapters.service._problems import Refusal, unknown_run
from checkrein_adapters.service._streams import EventStream
from checkrein_adapters.service._visit import Site, Visit

_log = logging.getLogger("checkrein")
_decode = msgspec.json.Decoder(events.Event).decode


def stream(
    visit: Visit, headers: Headers, thread: Thread, writer: Writer, turn: Turn | None = None
) -> Response:
    """With a `turn`, it only follows that."""
    if cancels := headers.on_disconnect == "cancel":
        visit.require_role(CANCELLERS)
    response = EventStream(visit, _Exchange(visit.site, thread, writer, turn), cancels)
    response.headers.update(writer.headers)
    return response


class _Exchange:
    """It acts inside the stream, so that it is reading before the model can say anything."""

    def __init__(self, site: Site, thread: Thread, writer: Writer, turn: Turn | None) -> None:
        self._site, self._thread, self._writer, self._turn = site, thread, writer, turn
        self._follower: _ChatFollower | None = None
        self._refusal = Refusal("draining", "The service has shut down. Send the request again")

    @property
    def run_id(self) -> str:
        return self._follower.run_id if self._follower else ""

    @property
    def is_done(self) -> bool:
        return self._follower is None or self._follower.is_done

    async def follow(self, write: Write) -> None:
        try:
            turn = self._turn or await self._thread.take()
            self._follower = _ChatFollower(self._site, turn, self._thread, self._writer)
            await self._follower.follow(write)
            self._refusal = unknown_run(turn.run_id)  # unless it is done, it was erased
        except HTTPException as error:  # from the user's `deps` or `agent_for`
            self._refusal = Refusal("forbidden", str(error.detail))
        except Exception as error:
            if (refusal := refusal_for(self._site, error, self.run_id)) is None:
                _log.exception("A chat request failed")
                refusal = Refusal("internal", "The service failed. Its log has the cause")
            self._refusal = refusal

    def last_words(self) -> bytes:
        """Clients take a stream that just closes for a whole reply."""
        if not (self._follower and self._follower.is_done):
            self._writer.refuse(self._refusal)
        return self._writer.take_frames()


class _ChatFollower(Follower):
    def __init__(self, site: Site, turn: Turn, thread: Thread, writer: Writer) -> None:
        super().__init__(site, turn.run_id, "stop")
        self._thread, self._writer, self._reply = thread, writer, Reply(turn, writer)
        writer.begin(turn)
        if (missed := turn.missed) is not None:
            reply = Reply(Turn(missed.run_id, ""), writer, missed.unfinished)
            for line in missed.events:
                reply.hear(_decode(line))

    async def follow(self, write: Write) -> None:
        if self._thread.stretch is not None:
            await super()._send_live(write, self._thread.stretch)
        await super().follow(write)

    async def _send_live(self, write: Write, run: Run[Any]) -> None:
        self._reply.live_since = time.time()
        await super()._send_live(write, run)

    def _event_frame(self, event_id: int, line: bytes) -> bytes:
        self._reply.hear(_decode(line))
        return self._writer.take_frames()

    def _live_frame(self, event: events.Event) -> bytes:
        self._reply.hear(event)
        return self._writer.take_frames()

    async def _pause_frame(self, record: RunRecord) -> bytes:
        return b""

    async def _end_frame(self, record: RunRecord) -> bytes:
        run = await self._views.whole(record)
        if record.status == "paused":  # it may have gone on, past the events that were sent
            stored = await self._runtime.store.load(self.run_id)
            if stored is None or stored.record.revision != record.revision:
                return b""
        if run.outcome is None:
            raise unknown_run(self.run_id)
        self._reply.stop(run, self._thread.may_respond)
        return self._writer.take_frames()
