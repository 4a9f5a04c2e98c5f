"""What a tool returned, as text for a model."""

import json
from collections.abc import Mapping, Sequence, Set
from typing import Any

import msgspec

from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Image


def plain(value: object) -> object:
    """Stand in for a value that JSON has no form for."""
    if callable(dump := getattr(value, "model_dump", None)):
        return dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set) and not isinstance(value, str):
        return list(value)
    return str(value)


_encode = msgspec.json.Encoder(enc_hook=plain).encode
_SPECIAL = (bytes, bytearray, Image, list, tuple)


def render(value: object) -> tuple[str, bool, tuple[Image, ...]]:
    """The text, whether it is JSON, and the images. Never raises: the tool has done its work."""
    if type(value) is str:
        return value, False, ()
    try:
        if type(value) is not dict and isinstance(value, _SPECIAL) and (special := _special(value)):
            return special
        try:
            return _encode(value).decode(), True, ()
        except UnicodeEncodeError:  # such as an undecodable file name
            return json.dumps(value, default=plain, ensure_ascii=False), False, ()
    except Exception:
        try:
            return str(value), False, ()
        except Exception:
            return f"<{type(value).__name__} that cannot be shown>", False, ()


def _special(value: Any) -> tuple[str, bool, tuple[Image, ...]] | None:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace"), False, ()
    parts = [value] if isinstance(value, Image) else value
    if not (images := tuple(part for part in parts if isinstance(part, Image))):
        return None
    lines = [render(part)[0] for part in parts if not isinstance(part, Image)]
    if (excess := len(images) - limits.IMAGES_PER_MESSAGE) > 0:
        lines.append(f"[truncated: {excess} more images]")
    return "\n".join(lines), False, images[: limits.IMAGES_PER_MESSAGE]
