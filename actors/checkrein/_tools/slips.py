"""Two slips of a model that can mean only one thing, and so are mended instead of sent back.

They are `null` for what may be left out but may not be null, and an object or an array that was
written as a string of JSON where no string is allowed.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec

from checkrein._tools.schemas import Place, Schema, kind_of
from checkrein._vocabulary import limits

suspected = re.compile(r'null|"(?: |\\[nrt])*+[\[{]').search
"""Finds nothing in most JSON text, which then needs no closer look."""


def mended(value: Any, schema: Schema) -> Any:
    """The value without its slips, or that very value if it has none."""
    try:
        better = _mend(value, Place(schema), 1, count(1))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return value  # it is too deep or too large, or a given schema is malformed
    return value if better == value else better


def mended_call(schema: Schema, validate: Callable[[str], object], given: dict[str, Any]) -> Any:
    """What a tool's own checks accept is no slip, so it keeps its form and its fingerprint."""
    if (better := mended(given, schema)) is not given:
        with suppress(Exception, SystemExit):
            validate(msgspec.json.encode(given).decode())
            return given
    return better


def _mend(value: Any, place: Place, depth: int, parts: Iterator[int]) -> Any:
    if type(value) is str and "string" not in place.kinds:
        with suppress(ValueError):
            if kind_of(inside := msgspec.json.decode(value)) in place.kinds & {"object", "array"}:
                value = inside
    if type(value) not in (dict, list):
        return value
    if depth > limits.ARGUMENT_DEPTH or next(parts) > limits.MENDED_PARTS:
        raise ValueError("too much")
    if type(value) is list:
        return [
            _mend(item, place.item(index), depth + 1, parts) if _may_slip(item) else item
            for index, item in enumerate(value)
        ]
    member, kept = place.narrowed(value).member, {}
    for key, item in value.items():
        if item is not None:
            kept[key] = _mend(item, member(key), depth + 1, parts) if _may_slip(item) else item
        elif "null" in (inner := member(key)).kinds or not inner.may_be_left_out:
            kept[key] = None
    return kept


def _may_slip(item: object) -> bool:
    return item.lstrip()[:1] in ("{", "[") if type(item) is str else type(item) in (dict, list)
