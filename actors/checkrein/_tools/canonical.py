"""One spelling for equal arguments, so that `10`, `10.0` and `"10.00"` cannot pay three times."""

import dataclasses
import datetime
import enum
import re
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

import msgspec

_encode = msgspec.json.Encoder(enc_hook=repr).encode
encode_sorted = msgspec.json.Encoder(enc_hook=repr, order="sorted").encode
_AS_THEY_ARE = (str, int, bool, type(None))


def canonical(arguments: dict[str, Any], *, whole_patterns: bool = False) -> bytes:
    """It uses up `arguments`. Journals hold hashes of what it gives, so that must never change."""
    for name, value in arguments.items():
        if type(value) not in _AS_THEY_ARE:
            arguments[name] = _normal(value)
    if whole_patterns:
        return msgspec.json.encode(arguments, enc_hook=_in_full, order="sorted")
    return encode_sorted(arguments)


def _in_full(value: object) -> object:
    """The `repr` of a pattern stops after 200 characters."""
    return value.pattern if isinstance(value, re.Pattern) else repr(value)


def _normal(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, enum.Enum):
        return _normal(value.value)
    if isinstance(value, float | Decimal):
        return _number(value)
    if isinstance(value, list | tuple):
        return [_normal(item) for item in value]
    if isinstance(value, Mapping):
        return {"": sorted((_normal(pair) for pair in value.items()), key=_encode)}
    if isinstance(value, Set):
        return sorted(map(_normal, value), key=_encode)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if callable(reveal := getattr(value, "get_secret_value", None)):
        return _normal(reveal())
    if (fields := _fields(value)) is not None:
        return [type(value).__name__, _normal(fields)]
    return value


def _number(value: float | Decimal) -> Any:
    number = Decimal(str(value))
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return str(number)
    if number == number.to_integral_value():
        return int(number)
    return msgspec.Raw(f"{number:f}".rstrip("0").encode())


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(value, "model_fields_set"):
        return {**vars(value), **(value.model_extra or {})}
    return None
