"""Reading the arguments that a model wrote."""

from collections.abc import Callable
from typing import Any

import msgspec

from checkrein._vocabulary import limits

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
as_dict: Callable[[str], dict[str, Any]] = _decode
"""A fresh copy of arguments that were parsed before."""
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
_TOO_DEEP = f"the arguments nest more than {limits.ARGUMENT_DEPTH} deep"


def parse(text: str) -> dict[str, Any]:
    """Blank and null mean no arguments. Broken JSON raises `ValueError`, and is not repaired."""
    if len(text) > limits.ARGUMENT_CHARS:
        raise ValueError(f"the arguments are over {limits.ARGUMENT_CHARS} characters long")
    try:
        value = _decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeError):
        if not text.strip():
            return {}
        raise ValueError("the arguments were cut off or are not valid JSON") from None
    if type(value) is not dict:
        if value is None:
            return {}
        if type(value) is str and value.lstrip().startswith("{"):  # they were encoded twice
            return parse(value)
        raise ValueError("the arguments must be a JSON object")
    depth = limits.ARGUMENT_DEPTH
    if len(text) > 2 * depth and text.count("[") + text.count("{") > depth and _too_deep(text):
        raise ValueError(_TOO_DEEP)
    return value


def as_text(arguments: dict[str, Any]) -> str:
    return _encode(arguments).decode()


def same(first: str, second: str) -> bool:
    """Whether two argument texts differ at most in the order of their keys."""
    return first == second or _sorted(first) == _sorted(second)


def _sorted(arguments: str) -> bytes:
    return msgspec.json.encode(_decode(arguments), order="sorted")


def _too_deep(json: str) -> bool:
    """Keep the brackets outside strings, and peel off the innermost pairs once for each level."""
    marks = json.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = marks.translate(_AS_SQUARE, _NOT_BRACKETS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(limits.ARGUMENT_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)
