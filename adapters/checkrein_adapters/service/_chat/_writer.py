"""What a protocol must be able to say."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from starlette.responses import Response

from checkrein import PendingCall, ToolCall
from checkrein_adapters.service import _wire
from checkrein_adapters.service._chat._thread import Turn
from checkrein_adapters.service._problems import Refusal

Channel = Literal["text", "reasoning"]
Status = Literal["ok", "failed", "declined"]
Json = dict[str, Any]
Waiting = Sequence[tuple[ToolCall, PendingCall | None]]
"""The calls that wait, each with what this user is asked about it, if anything."""
_ERROR_CHARS = 1_000


class Writer(ABC):
    """Makes frames, and leaves out what the client has from an earlier stream.

    What the client says it has decides only what it is sent again, so it need not be true.
    """

    headers: ClassVar[dict[str, str]] = {"Cache-Control": "no-cache, no-store"}

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        """What the client has of each text."""
        self._frames: list[bytes] = []
        self._open: tuple[Channel, str] | None = None

    def take_frames(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def say(self, channel: Channel, text_id: str, more: str) -> None:
        if self._open != (channel, text_id):
            self._close()
            self._start_text(channel, text_id)
            self._open = channel, text_id
        self._add_text(channel, text_id, more)
        if channel == "text":
            self.texts[text_id] = self.texts.get(text_id, "") + more

    def complete(self, text_id: str, whole: str) -> None:
        """See to it that the client has this text, and no other under its id."""
        if not whole.startswith(self.texts.get(text_id, "")):
            self._retract(text_id)
            del self.texts[text_id]
        if rest := whole[len(self.texts.get(text_id, "")) :]:
            self.say("text", text_id, rest)

    def refuse(self, refusal: Refusal) -> None:
        self._close()
        self._error(refusal.code, str(refusal)[:_ERROR_CHARS])

    def refusal_response(self, refusal: Refusal) -> Response:
        self.refuse(refusal)
        headers = _wire.HEADERS | self.headers
        return Response(self.take_frames(), 200, headers, "text/event-stream")

    @abstractmethod
    def begin(self, turn: Turn) -> None: ...
    @abstractmethod
    def step(self, text_id: str) -> None:
        """The model has been asked. Its text will have this id."""

    @abstractmethod
    def call(self, call: ToolCall) -> None: ...
    @abstractmethod
    def progress(self, call_id: str, text: str) -> None: ...
    @abstractmethod
    def result(self, call_id: str, status: Status, text: str) -> None: ...
    @abstractmethod
    def wait(self, waiting: Waiting) -> None: ...
    @abstractmethod
    def pause(self, run: _wire.Run) -> None: ...
    @abstractmethod
    def end(self, run: _wire.Run, failure: str | None) -> None: ...

    @abstractmethod
    def _start_text(self, channel: Channel, text_id: str) -> None: ...
    @abstractmethod
    def _add_text(self, channel: Channel, text_id: str, more: str) -> None: ...
    @abstractmethod
    def _end_text(self, channel: Channel, text_id: str) -> None: ...
    @abstractmethod
    def _retract(self, text_id: str) -> None: ...
    @abstractmethod
    def _error(self, code: str, text: str) -> None: ...

    def _close(self) -> None:
        if self._open is not None:
            self._end_text(*self._open)
            self._open = None

    def _send(self, kind: str, **fields: object) -> None:
        self._frames.append(b"data: %b\n\n" % _wire.encode(present(type=kind, **fields)))


def present(**fields: object) -> Json:
    """Clients refuse a null in place of an absent field."""
    return {name: value for name, value in fields.items() if value is not None}


def metadata(run: _wire.Run) -> Json:
    assert run.outcome is not None
    outcome = run.outcome
    return {
        "runId": run.run_id,
        "reason": run.reason,
        "detail": outcome.detail,
        "agent": outcome.agent,
    }


def about(call: PendingCall) -> Json:
    """What a person should see beside a waiting call's arguments."""
    return present(reason=call.reason, preview=call.preview, path=call.path)
