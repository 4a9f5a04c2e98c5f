"""Writes a conversation in a wire format, encoding each message once."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from checkrein import Document, Image, Message, ToolCall
from checkrein.models import ModelError, ModelRequest, Reply
from checkrein_adapters._formats import documents
from checkrein_adapters._formats.dialects import Dialect
from checkrein_adapters._formats.hosts import Host
from checkrein_adapters._formats.images import SentImages
from checkrein_adapters._formats.schemas import strict
from checkrein_adapters._formats.tools import Tools
from checkrein_adapters._http.encoding import encode

Entry = dict[str, Any]

EMPTY = "(empty)"
NO_OUTPUT = "(no output)"
RESULTS_READ = "(I have read the results.)"
"""An assistant message between tool results and a user message, if the dialect `alternates`."""

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class History(ABC):
    """One conversation as one model has been sent it. It lives in `ModelRequest.scratch`.

    An entry never depends on later turns, so prompt caches stay valid and each request need only
    encode what is new. If anything earlier has changed, all is written again.
    """

    FIELD: ClassVar[str] = "messages"
    RESULTS_HAVE_A_ROLE: ClassVar[bool] = True
    """Tool results are entries of their own, not part of a user message."""

    def __init__(self, host: Host, key: str, dialect: Dialect) -> None:
        self.host = host
        self.dialect = dialect
        """That of the last request."""
        self.entries: list[Entry] = []
        """Those being written, until they are encoded."""
        self._key = key
        self._tools: Tools | None = None
        self._images = SentImages()
        self._instructions = ""
        self._seen: Sequence[Message] = ()
        self._encoded = bytearray()
        self._sent_as: dict[str | None, str] = {}
        self._taken: set[str] = set()
        self._reasoning_from = 0
        """The reasoning of earlier messages has been rejected."""
        self._just_dropped = False
        self._schema: tuple[object, dict[str, Any] | None] = None, None

    def write(
        self, request: ModelRequest, fields: bytes, dialect: Dialect, tools: Tools
    ) -> Sequence[bytes | bytearray]:
        """The request's body, in pieces: the JSON object `fields`, with the conversation added."""
        messages = request.messages
        if dialect != self.dialect or tools is not self._tools or not self._goes_on(request):
            self.dialect, self._tools = dialect, tools
            self._restart(request)
        start, self._seen = len(self._seen), ()  # If this fails, the next request starts over.
        for index in range(start, len(messages)):
            message = messages[index]
            if has_files(message):
                message = self._images.of(message)
            if message.role == "user":
                self.add_user(message)
            elif message.role == "tool":
                self.add_result(message, self._sent_as.get(message.call_id, message.call_id or ""))
            elif message.calls or visible(message.content):
                kept = message.opaque.get(self._key) if message.opaque else None
                reasoning = dialect.echo_reasoning and index >= self._reasoning_from
                self.add_assistant(tools.as_sent(message), kept, reasoning)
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

    def drop_images(self, rejection: str) -> bool:
        """Leave out the images that a rejection is about. Returns whether there were any."""
        if dropped := self._images.drop(self._seen, rejection):
            self._seen = ()
        return dropped

    def drop_documents(self, error: ModelError) -> bool:
        """Likewise for PDFs, or else make the error say that they are the cause."""
        if dropped := documents.drop_or_explain(self._images, self._seen, error):
            self._seen = ()
        return dropped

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
        ids = self.dialect.ids_for(name_of(call), theirs, call.id, len(self._taken))
        chosen = next(id for id in ids if id not in self._taken)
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


def opens_with_a_reply(request: ModelRequest) -> bool:
    said = (m for m in request.messages if m.role != "assistant" or m.calls or visible(m.content))
    return next((message.role for message in said), None) == "assistant"


def name_of(call: ToolCall) -> str:
    """A name that the model invented must still be one that the provider accepts."""
    return _NOT_IN_A_NAME.sub("_", call.tool[:64]) or "unnamed"


def has_files(message: Message) -> bool:
    return bool(message.images or message.documents)


def in_base64(file: Image | Document) -> str:
    return base64.b64encode(file.data).decode()


def data_url(file: Image | Document) -> str:
    return f"data:{file.media_type};base64,{in_base64(file)}"
