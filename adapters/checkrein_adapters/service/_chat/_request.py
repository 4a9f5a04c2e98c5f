"""All that is taken from a client's request. The rest of its history could be forged."""

import base64
from collections.abc import Collection, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct

from checkrein import Document, Image
from checkrein_adapters.service._problems import Refusal

T = TypeVar("T")
File = Image | Document


class Content(Struct, frozen=True):
    """That of a user's message."""

    text: str
    files: Sequence[File]


class Choice(Struct, frozen=True):
    """The user's response to a call that waits, or once did."""

    id: str
    value: Any = UNSET
    """A `Verdict` as JSON, or an answer. Without one, the user has dismissed the call."""
    kind: Literal["approval", "input"] | None = None
    """What it responds to, if the protocol says. Only a question takes an `input`."""


class Verdict(Struct, frozen=True, rename="camel"):
    approved: bool
    edited_args: dict[str, Any] | None = None
    reason: str | None = None


class Request(Struct, frozen=True):
    thread: str
    message_ids: Sequence[str] = ()
    """Those of the user's messages, in order."""
    content: Content | None = None
    """The last one's, unless the history has a reply to it."""
    choices: Sequence[Choice] = ()
    unfinished: Collection[str] = ()
    """The calls for which the client has had no result."""
    must_cover_all: bool = False
    """A choice for one waiting call needs one for each of the others."""
    regenerates: bool = False


class Headers(Struct, frozen=True):
    on_disconnect: Literal["continue", "cancel"] = msgspec.field(
        default="continue", name="On-Disconnect"
    )


def read(place: str, value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Refusal("invalid", f"In {place}: {error}") from None


def file_at(url: str, name: str | None) -> File:
    """The service fetches nothing, so the URL must hold the file."""
    head, _, text = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise Refusal("invalid", "A file must be sent in the message, in base64, not as a link")
    return file_of(head.removeprefix("data:").partition(";")[0], text, name)


def file_of(media_type: str, text: str, name: str | None) -> File:
    try:
        data = base64.b64decode(text, validate=True)
        if media_type.startswith("image/"):
            return Image(data)
        if media_type == "application/pdf":
            return Document(data, name) if name else Document(data)
    except ValueError as error:
        raise Refusal("invalid", f"A file cannot be used: {error}") from None
    raise Refusal("invalid", f"A file must be an image or a PDF, not {media_type[:100]!r}")
