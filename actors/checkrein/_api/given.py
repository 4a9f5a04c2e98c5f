"""Arguments that a caller, and not a model, has written."""

import json
from typing import Any

import msgspec


def as_json(arguments: dict[str, Any]) -> str:
    """Raises `ValueError` for NaN or infinity, which msgspec would turn into `null`."""
    plain = msgspec.to_builtins(arguments, str_keys=True)
    return json.dumps(plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
