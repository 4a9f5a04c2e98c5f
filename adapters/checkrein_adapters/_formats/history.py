"""Writes a conversation in a wire format, encoding each message once."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from checkrein import Image, Message, ToolCall
from checkrein.models import ModelRequest, Reply
from checkrein_adapters._formats.hosts import Host
from checkrein_adapters._formats.schemas import strict
from checkrein_adapters._http.encoding import encode

Entry = dict[str, Any]

EMPTY = "(empty)"
NO_OUTPUT = "(no output)"

_USABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class History(ABC):
    """One conversation as one model has been sent it. It lives in `ModelRequest.scratch`.

    An entry never depends on later turns, so prompt caches stay valid and each request need only
    encode what is new. If anything earlier has changed, all is written again.
    """

    FIELD: ClassVar[str] = "messages"

    def __init__(self, host: Host, key: str, echo_reasoning: bool) -> None:
        self.host = host
        self.entries: list[Entry] = []
        """Those being written, until they are encoded."""
        self._key = key
        self._echo_reasoning = echo_reasoning
        self._instructions = ""
        self._seen: Sequence[Message] = ()
        self._encoded = bytearray()
        self._sent_as: dict[str | None, str] = {}
        self._taken: set[str] = set()
        self._reasoning_from = 0
        """The reasoning of earlier messages has been rejected."""
        self._just_dropped = False
        self._schema: tuple[object, dict[str, Any] | None] = None, None

    def write(self, request: ModelRequest, fields: bytes) -> Sequence[bytes | bytearray]:
        """The request's body, in pieces: the JSON object `fields`, with the conversation added."""
        messages = request.messages
        if not self._goes_on(request):
            self._restart(request)
        start, self._seen = len(self._seen), ()  # If this fails, the next request starts over.
        for index in range(start, len(messages)):
            message = messages[index]
            if message.role == "user":
                self.add_user(message)
            elif message.role == "tool":
                self.add_result(message, self._sent_as.get(message.call_id, message.call_id or ""))
            elif message.calls or visible(message.content):
                kept = message.opaque.get(self._key) if message.opaque else None
                reasoning = self._echo_reasoning and index >= self._reasoning_from
                self.add_assistant(message, kept, reasoning)
        self.end()
        if self.entries:
            self._encoded += b"," * bool(self._encoded) + encode(self.entries)[1:-1]
            self.entries.clear()
        self._seen = messages[:]
        return b'%b,"%b":[' % (fields[:-1], self.FIELD.encode()), self._encoded, b"]}"

    def drop_reasoning(self) -> bool:
        """Leave out the reasoning of all that was sent. Returns whether there was any."""
        messages = self._seen
        if not any(self._key in (m.opaque or ()) for m in messages[self._reasoning_from :]):
            return False
        self._just_dropped, self._seen = True, ()
        return True

    def noted(self, reply: Reply) -> Reply:
        """New reasoning is bound to the request as sent, so its reply records what was left out."""
        if not self._just_dropped:
            return reply
        self._just_dropped = False
        return replace(reply, opaque={**(reply.opaque or {}), self._afresh: True})

    def schema_for(self, request: ModelRequest) -> dict[str, Any] | None:
        schema = request.output_schema
        if schema is not self._schema[0]:
            self._schema = schema, strict(schema) if schema else None
        return self._schema[1]

    def drop_schema(self) -> None:
        self._schema = self._schema[0], None

    def id_for(self, call: ToolCall, theirs: str) -> str:
        """The provider's id if it is usable and unique, else the runtime's, else a new one."""
        chosen, attempts = theirs, 0
        while chosen in self._taken or not _USABLE_ID.fullmatch(chosen):
            chosen = f"call{len(self._taken) + attempts:05}" if attempts else call.id
            attempts += 1
        self._taken.add(chosen)
        self._sent_as[call.id] = chosen
        return chosen

    def begin(self, request: ModelRequest) -> None:  # noqa: B027
        """Add what comes before the first message."""

    @abstractmethod
    def add_user(self, message: Message) -> None: ...

    @abstractmethod
    def add_assistant(self, message: Message, kept: Any, reasoning: bool) -> None:
        """`kept` is what this host left on it, which may be nothing, or no longer fit it."""

    @abstractmethod
    def add_result(self, message: Message, call_id: str) -> None: ...

    def end(self) -> None:  # noqa: B027
        """Add what was held back."""

    @property
    def _afresh(self) -> str:
        return f"{self._key}:afresh"

    def _goes_on(self, request: ModelRequest) -> bool:
        """Whether this is the last request again, or that with a new turn, which joins no entry."""
        seen, messages = self._seen, request.messages
        if not seen or request.instructions != self._instructions or messages[: len(seen)] != seen:
            return False
        if len(messages) == len(seen):
            return True
        first = messages[len(seen)]
        says_something = bool(first.calls or visible(first.content))
        return says_something and first.role == "assistant" != seen[-1].role

    def _restart(self, request: ModelRequest) -> None:
        messages, afresh = request.messages, self._afresh
        self._instructions, self._seen, self.entries = request.instructions, (), []
        self._encoded, self._sent_as, self._taken = bytearray(), {}, set()
        marks = [index for index, m in enumerate(messages) if m.opaque and afresh in m.opaque]
        self._reasoning_from = len(messages) if self._just_dropped else max(marks, default=0)
        self.begin(request)


def visible(text: str) -> str | None:
    return text if text and not text.isspace() else None


def name_of(call: ToolCall) -> str:
    """A name that the model invented must still be one that the provider accepts."""
    return _NOT_IN_A_NAME.sub("_", call.tool[:64]) or "unnamed"


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"
