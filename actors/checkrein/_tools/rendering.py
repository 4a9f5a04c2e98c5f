"""What a tool returned, as text for a model."""

import json
from collections.abc import Mapping, Sequence, Set

import msgspec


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


def render(value: object) -> tuple[str, bool]:
    """The text, and whether it is JSON. Never raises: the tool has already done its work."""
    if type(value) is str:
        return value, False
    try:
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="replace"), False
        try:
            return _encode(value).decode(), True
        except UnicodeEncodeError:  # such as an undecodable file name
            return json.dumps(value, default=plain, ensure_ascii=False), False
    except Exception:
        try:
            return str(value), False
        except Exception:
            return f"<{type(value).__name__} that cannot be shown>", False
