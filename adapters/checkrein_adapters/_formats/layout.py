"""The order of a reply's parts, for formats that want them back as they came.

It travels in `Message.opaque`. The text and the arguments stay in the message alone.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from checkrein import Message


class Part(Struct, omit_defaults=True):
    kind: Literal["reasoning", "text", "call"]
    span: tuple[int, int] = (0, 0)
    """Where a text is in the message's content."""
    id: str = ""
    """The provider's id for a call."""
    fields: dict[str, Any] = {}
    """A reasoning block itself, or what else the provider wants back with a part."""


def pack(parts: list[Part]) -> Any:
    """Nothing for a plain answer."""
    if all(part.kind == "text" and not part.fields for part in parts):
        return None
    return msgspec.to_builtins(parts)


def unpack(message: Message, kept: Any) -> list[Part]:
    """The parts that were kept if they still fit the message, or else its text and its calls."""
    if kept is not None:
        try:
            parts = msgspec.convert(kept, list[Part])
        except msgspec.ValidationError:
            parts = []
        calls = sum(part.kind == "call" for part in parts)
        end = max((part.span[1] for part in parts), default=-1)
        if (calls, end) == (len(message.calls), len(message.content)):
            return parts
    return [Part("text", (0, len(message.content))), *(Part("call") for _ in message.calls)]
