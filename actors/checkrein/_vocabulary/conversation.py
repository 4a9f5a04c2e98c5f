"""The conversation between a user, a model and its tools."""

import json
import re
from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from checkrein._vocabulary import limits
from checkrein._vocabulary.pages import count_pages

_OWN_ID = re.compile(r"call_[0-9a-f]{10}_\d+")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_WAITING = "No result: this call was waiting for a person's decision, and may yet be run."
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"WEBPVP8": "image/webp",
}
_PDF = rb".{0,1024}?%PDF-"
_NOT_FILES = (
    (
        rb"data:|iVBOR|/9j/|R0lGOD|UklGR|JVBER",
        ": it is base64 text. Decode it with base64.b64decode",
    ),
    (rb"https?://", ": it is an address. Download the file, and pass its bytes"),
)
_NOT_PDFS = (
    (rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP", ": it is an image. Write Image(data)"),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", ": it is an Office or ZIP file. Convert it to PDF"),
    *_NOT_FILES,
    (rb".", ". If it is text, put it in the prompt or return it as a str"),
)
_NOT_IMAGES = (
    (_PDF, ": it is a PDF. Write Document(data), and pass it in documents=[...] or return it"),
    *_NOT_FILES,
    (rb".{0,1024}?<svg", ": it is an SVG. Pass it as text, or convert it to PNG"),
    (rb"....ftyp(hei|mif|avi)", ": it is a HEIC or AVIF. Convert it to JPEG"),
    (rb"II\*\x00|MM\x00\*|BM", ": it is a TIFF or BMP. Convert it to PNG"),
)


class Image(Struct, frozen=True, gc=False):
    """A PNG, JPEG, GIF or WebP file's bytes, for a prompt or as a tool's result."""

    data: bytes

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise TypeError(
                f"Image takes a file's bytes, not {type(self.data).__name__}. "
                "For a file, write Image(Path(name).read_bytes())"
            )
        if not self.media_type:
            found = (advice for mark, advice in _NOT_IMAGES if re.match(mark, self.data, re.S))
            raise ValueError(f"The image is not a PNG, JPEG, GIF or WebP file{next(found, '')}")
        if (size := len(self.data)) > limits.IMAGE_BYTES:
            raise ValueError(f"The image has {size} bytes; the limit is {limits.IMAGE_BYTES}")

    @property
    def media_type(self) -> str:
        start = self.data[8:16] if self.data.startswith(b"RIFF") else self.data[:8]
        return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "")

    def __repr__(self) -> str:
        return f"<Image {self.media_type}, {len(self.data)} bytes>"


class Document(Struct, frozen=True, dict=True):
    """A PDF file's bytes, for a prompt or as a tool's result."""

    data: bytes
    name: str = "document.pdf"
    """What the model is told that the file is called."""

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise TypeError(
                f"Document takes a file's bytes, not {type(self.data).__name__}. "
                "For a file, write Document(Path(name).read_bytes(), name=name)"
            )
        if not re.match(_PDF, self.data, re.S):
            found = (advice for mark, advice in _NOT_PDFS if re.match(mark, self.data, re.S))
            raise ValueError(f"The document is not a PDF file{next(found, ': it is empty')}")
        if (size := len(self.data)) > limits.DOCUMENT_BYTES:
            raise ValueError(f"The document has {size} bytes; the limit is {limits.DOCUMENT_BYTES}")
        if not isinstance(self.name, str):
            raise TypeError(f"A document's name must be a str, not {type(self.name).__name__}")
        most = limits.DOCUMENT_NAME_CHARS
        if not self.name.strip() or len(self.name) > most or _UNPRINTABLE.search(self.name):
            raise ValueError(f"A document's name must be one line of 1 to {most} characters")

    @property
    def media_type(self) -> str:
        return "application/pdf"

    @cached_property
    def _tokens(self) -> int:
        return count_pages(self.data) * limits.TOKENS_PER_PAGE

    def __repr__(self) -> str:
        return f"<Document {self.name!r}, {len(self.data)} bytes>"


Files = tuple[Image | Document, ...]
"""What a result brings beside its text, on its way to a `Message`."""
_File = TypeVar("_File", Image, Document)


class ToolCall(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """One request for a tool. The runtime gives it its `id`."""

    id: str
    tool: str
    arguments: dict[str, Any]
    effect: bool = False
    """Its tool has `effect=True`. Set for tool hooks and `verify`, not in messages or events."""


class Message(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """One entry in a conversation. Each tool result is a message of its own."""

    role: Literal["user", "assistant", "tool"]
    content: str
    calls: tuple[ToolCall, ...] = ()
    """What an assistant message asks for."""
    call_id: str | None = None
    """The call that a tool message answers."""
    failed: bool = False
    """Whether a tool message reports anything but success."""
    notice: bool = False
    """Whether a user message was written by the runtime."""
    opaque: dict[str, Any] | None = None
    """What the provider wants back unchanged; see `Reply.opaque`."""
    images: tuple[Image, ...] = ()
    """What a user or tool message shows, after its text."""
    documents: tuple[Document, ...] = ()
    """The PDFs that a user or tool message brings."""


def sorted_files(files: Files) -> tuple[tuple[Image, ...], tuple[Document, ...]]:
    images = tuple(file for file in files if isinstance(file, Image))
    return images, tuple(file for file in files if isinstance(file, Document))


def checked_files(kind: type[_File], files: Iterable[_File]) -> tuple[_File, ...]:
    word = kind.__name__.lower()
    if isinstance(files, Image | Document):
        raise TypeError(f"{word}s takes a list; write {word}s=[{word}]")
    copy = tuple(files)
    for file in copy:
        if not isinstance(file, kind):
            raise TypeError(f"{word}s must hold {kind.__name__}(data), not {type(file).__name__}")
    most = limits.IMAGES_PER_MESSAGE if kind is Image else limits.DOCUMENTS_PER_MESSAGE
    if len(copy) > most:
        raise ValueError(f"There are {len(copy)} {word}s; the limit is {most}")
    return copy


def checking_history(history: Iterable[Message]) -> Generator[int, None, tuple[Message, ...]]:
    """A copy that can be stored and sent: well typed, with exactly one result for each call.

    It yields the effort of each message, so that it can be done in slices.
    """
    if hasattr(history, "messages"):
        raise TypeError("history takes messages; write history=outcome.messages")
    copy = []
    for index, message in enumerate([*history]):
        if not isinstance(message, Message):
            raise TypeError(
                f"history[{index}] must be a Message, not {type(message).__name__}. Pass "
                "history=outcome.messages, or a list such as [Message('user', 'Hello')]"
            )
        try:
            if message.images == () == message.documents:
                copy.append(_plain(message))
            else:
                plain = _plain(replace(message, images=(), documents=()))
                images = checked_files(Image, message.images)
                documents = checked_files(Document, message.documents)
                copy.append(replace(plain, images=images, documents=documents))
        except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"history[{index}] is not a valid Message: {error}") from None
        yield effort_of(copy[-1])
    _answer_waiting(copy)
    _require_paired(copy)
    return tuple(copy)


def effort_of(message: Message) -> int:
    """Of copying it, in the characters that a redaction searches in the same time."""
    return 20 * (1 + len(message.calls)) + len(message.content) // 20


def _plain(message: Message) -> Message:
    if not message.calls and message.opaque is None:
        with suppress(UnicodeEncodeError):  # several times quicker, but it takes no half character
            return msgspec.json.decode(msgspec.json.encode(message), type=Message)
    text = json.dumps(msgspec.to_builtins(message), ensure_ascii=False)
    return msgspec.json.decode(text.encode(errors="replace"), type=Message)


def _answer_waiting(history: list[Message]) -> None:
    """The messages of a paused run end in calls that are open, under ids of the runtime's own."""
    start = len(history)
    while start and history[start - 1].role == "tool":
        start -= 1
    answered = {message.call_id for message in history[start:]}
    for place, call in enumerate(history[start - 1].calls if start else ()):
        if call.id not in answered and _OWN_ID.fullmatch(call.id):
            history.insert(start + place, Message("tool", _WAITING, call_id=call.id, failed=True))


def _require_paired(history: list[Message]) -> None:
    waiting: set[str] = set()
    for index, message in enumerate(history):
        if message.role == "tool":
            if message.call_id not in waiting:
                raise ValueError(f"history[{index}] answers no open call: {message.call_id!r}")
            waiting.remove(message.call_id)
        elif waiting:
            break
        else:
            waiting = {call.id for call in message.calls}
    if waiting:
        raise ValueError(f"history has calls without a result: {', '.join(sorted(waiting))}")
