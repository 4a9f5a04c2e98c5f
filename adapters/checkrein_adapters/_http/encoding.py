"""JSON for requests."""

import json

import msgspec


def encode(value: object) -> bytes:
    """Encode a value. Lone surrogates, as in undecodable file names, become question marks."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, default=msgspec.to_builtins)
        return text.encode(errors="replace")
